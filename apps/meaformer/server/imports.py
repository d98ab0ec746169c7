"""What other tools outlined or measured on an image, as a read."""

import dataclasses
from collections.abc import Callable

import numpy as np

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.evolution import Description, Finding, Status, Visit
from meaformer.lib.core.lesion import Lesion
from meaformer.lib.core.volume import Volume
from meaformer.lib.io.labels import MarkedAxes, Outline
from meaformer.lib.measuring.masks import measure_region
from meaformer.lib.measuring.measurer import Measurer
from meaformer.lib.store.reads import MAX_LABEL_VALUE, Origin, Provenance, Read
from meaformer.server.studies.images import Marks

OTHER_TOOL = "another tool"


def read_from_marks(
    visit: Visit, volume: Volume, marks: Marks, measurer: Callable[[], Measurer]
) -> Read | None:
    """Calipers stay as drawn. Where they have no outline, the model proposes one between them."""
    spare, outlines = list(marks.axes), marks.outlines
    found: list[tuple[Lesion, Outline | MarkedAxes, Origin]] = []
    # Smallest first, so that an organ's outline does not take the calipers of a lesion inside it.
    by_size = sorted(outlines, key=lambda outline: outline.region.volume_mm3)
    lesions = {}
    for outline in by_size:
        if axes := _axes_of(outline, spare, outlines):
            spare.remove(axes)
        lesions[outline] = (
            Lesion(outline.region, axes.measurement) if axes else measure_region(outline.region)
        )
    found += [(lesions[outline], outline, outline.origin) for outline in outlines]
    for axes in spare:
        line = np.rint(volume.geometry.mm_to_ijk(axes.measurement.long_axis.ends_mm)).astype(int)
        try:
            lesion = measurer().measure(volume, line=tuple(map(tuple, line.tolist())))
        except InputError as error:
            marks.skipped.append(f"{axes.name}: {error}")
            continue
        lesion = dataclasses.replace(lesion, measurement=axes.measurement)
        found.append((lesion, axes, Origin.PROPOSED))
    if len(found) > MAX_LABEL_VALUE:
        raise InputError(f"The image has {len(found)} labels, over the limit of {MAX_LABEL_VALUE}.")

    findings, provenance = [], {}
    wanted = [mark.label_value if isinstance(mark, Outline) else 0 for _, mark, _ in found]
    free = (value for value in range(1, MAX_LABEL_VALUE + 1) if value not in wanted)
    for (lesion, mark, origin), value in zip(found, wanted, strict=True):
        if f"L{value}" in provenance or not 0 < value <= MAX_LABEL_VALUE:
            value = next(free)
        said = Description(mark.name or None, organ=mark.organ)
        findings.append(Finding(f"L{value}", Status.MEASURED, lesion.center_mm, lesion, said))
        provenance[f"L{value}"] = Provenance(origin, value, mark.tracking_uid or "")
    visit = dataclasses.replace(visit, findings=tuple(findings))
    return Read(visit, provenance, reader=OTHER_TOOL) if findings else None


def _axes_of(
    outline: Outline, spare: list[MarkedAxes], outlines: list[Outline]
) -> MarkedAxes | None:
    """The calipers with the outline's tracking UID, or else unclaimed ones that lie across it."""
    for axes in spare:
        if axes.tracking_uid and axes.tracking_uid == outline.tracking_uid:
            return axes
    claimed = {other.tracking_uid for other in outlines} - {None}
    for axes in spare:
        center_mm = axes.measurement.long_axis.ends_mm.mean(axis=0)
        inside = outline.region.contains_ijk(outline.region.geometry.mm_to_ijk(center_mm))
        off_center_mm = np.linalg.norm(center_mm - outline.region.center_mm)
        central = off_center_mm < axes.measurement.long_axis.length_mm / 2
        if inside and central and axes.tracking_uid not in claimed:
            return axes
    return None
