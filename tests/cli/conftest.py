import pytest

from meaformer import generate_patient
from meaformer.lib.io.images import write_image
from meaformer.lib.io.masks import write_mask
from meaformer.lib.io.tables import write_table
from meaformer.lib.measuring.masks import measure_region
from meaformer.lib.phantoms.dicom import write_series


@pytest.fixture(scope="session")
def scan(tmp_path_factory):
    """A generated visit, and a folder with it as `dicom/` and `scan.nii`, and `lesions.csv`."""
    folder, visit = tmp_path_factory.mktemp("scan"), generate_patient(seed=5).visits[0]
    write_series(visit.volume, folder / "dicom", patient_id="GENERATED", date=visit.date)
    write_image(visit.volume, folder / "scan.nii")
    write_mask(folder / "labels.nii.gz", visit.label_map(), visit.volume.geometry)

    def cell(numbers):
        return " ".join(f"{number:g}" for number in numbers)

    rows = []
    for index, (name, lesion) in enumerate(list(visit.lesions.items())[:4]):
        found = measure_region(lesion.region).measurement
        ends_mm = [*found.long_axis.ends_mm, *found.short_axis.ends_mm]
        ends = visit.volume.geometry.mm_to_ijk(ends_mm)[:, :2]
        box = [*ends.min(axis=0), *ends.max(axis=0)]
        truth = [("mask", "labels.nii.gz"), ("recist", cell(ends.flat)), ("box", cell(box))]
        click = cell([*lesion.click_ijk[:2], found.slice])
        row = {"case": name, "patient": f"p{index}", "image": "scan.nii", "click": click}
        rows.append(dict.fromkeys(("mask", "recist", "box")) | row | dict([truth[index % 3]]))
    write_table(folder / "lesions.csv", list(rows[0]), rows)
    return visit, folder
