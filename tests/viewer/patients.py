"""Generated patients as DICOM, for the tests of the reading panel."""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import pydicom

from meaformer.lib.core.region import Region
from meaformer.lib.io.images import read_image
from meaformer.lib.phantoms.courses import EVERY_EVENT
from meaformer.lib.phantoms.dicom import write_series
from meaformer.lib.phantoms.patient import generate_patient

SHAPE_KJI = (64, 192, 192)
PLAIN = EVERY_EVENT[:3]
"""Three lesions that persist: in the lung, in the liver, and a node."""

_generated = cache(generate_patient)


@dataclass(eq=False)
class Study:
    folder: Path
    uid: str
    image: str
    truth: object

    def __getitem__(self, name):
        return self.truth.lesions[name]

    def point(self, name):
        return self.truth.volume.geometry.ijk_to_mm(self[name].click_ijk).tolist()

    @cached_property
    def geometry(self):
        """As the server reads it, which for a turned series is not the generated grid."""
        return read_image(self.folder).geometry

    def region(self, name):
        """The true lesion on the server's grid."""
        true, mask = self[name].region, np.zeros(self.geometry.shape_kji, bool)
        places_mm = true.geometry.ijk_to_mm(np.argwhere(true.mask())[:, ::-1])
        mask[*np.rint(self.geometry.mm_to_ijk(places_mm)).astype(int).T[::-1]] = True
        return Region.from_mask(self.geometry, mask)

    def dice(self, name, region):
        true, found = self.region(name).mask(), region.mask()
        return 2 * (true & found).sum() / (true.sum() + found.sum())


def write_studies(folder, patient_id, *, visits=2, descending=False, feet_first=False, **story):
    """`story` is passed to `generate_patient`."""
    patient = _generated(visits=visits, **{"shape_kji": SHAPE_KJI, "courses": PLAIN, **story})
    order = {"descending": descending, "feet_first": feet_first}
    studies = []
    for number, visit in enumerate(patient.visits):
        place = folder / patient_id / str(number)
        write_series(visit.volume, place, patient_id=patient_id, date=visit.date, **order)
        header = pydicom.dcmread(next(place.iterdir()), stop_before_pixels=True)
        studies.append(Study(place, header.StudyInstanceUID, header.SeriesInstanceUID, visit))
    return studies
