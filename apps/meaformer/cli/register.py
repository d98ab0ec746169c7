"""`meaformer register`: carry points from one scan of a patient into another."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from meaformer.cli._options import DeviceOption
from meaformer.cli._studies import DifferentPatientsOption, SeriesOption, one_each
from meaformer.lib.core.errors import InputError

AXES = ("x", "y", "z")
# Points a little outside a scan can be carried, but far outside they are in some other frame.
MOST_OUTSIDE_MM = 100


def command(
    baseline: Annotated[Path, typer.Argument(metavar="BASELINE", help="The scan of the points.")],
    followup: Annotated[Path, typer.Argument(metavar="FOLLOWUP")],
    points: Annotated[
        Path, typer.Option(metavar="POINTS.csv", help="Columns x, y and z, in LPS millimetres.")
    ],
    out: Annotated[Path, typer.Option(metavar="MOVED.csv", help="Where to write the points.")],
    device: DeviceOption = None,
    series: SeriesOption = None,
    allow_different_patients: DifferentPatientsOption = False,
) -> None:
    """Align two scans of a patient, and write where each baseline point lies in the follow-up."""
    import numpy as np

    from meaformer.lib.io.files import check_file_target
    from meaformer.lib.io.images import read_image
    from meaformer.lib.io.tables import read_table, write_table
    from meaformer.lib.tracking.studies import have_one_patient_id

    check_file_target(out)
    table = read_table(points, AXES)
    points_mm = np.column_stack([table.numbers(axis, allow_empty=False) for axis in AXES])
    if out.exists() and any(
        out.samefile(path) for path in (points, baseline, followup) if path.exists()
    ):
        raise InputError(f"--out would overwrite the input {out}. Name another file.")
    images = [baseline, followup]
    before, after = map(read_image, images, one_each("--series", images, series))
    ids = [scan.dicom.patient_id if scan.dicom else None for scan in (before, after)]
    is_one_patient = allow_different_patients or have_one_patient_id(
        list(zip(map(str, images), ids, strict=True))
    )
    geometry = before.geometry
    ijk = geometry.mm_to_ijk(points_mm)
    nearest_mm = geometry.ijk_to_mm(ijk.clip(0, np.array(geometry.size_ijk) - 1))
    outside_mm = np.linalg.norm(points_mm - nearest_mm, axis=1)
    for row in np.flatnonzero(outside_mm > MOST_OUTSIDE_MM)[:1]:
        raise table.error(
            table.frame.index[row],
            f"the point lies {outside_mm[row]:.0f} mm outside the baseline. Give LPS millimetres, "
            "not voxels or RAS",
        )

    from meaformer.lib.tracking.registration import register

    registration = register(before, after, device)
    if not is_one_patient:
        registration.check_one_patient()
    moved_mm = registration.to_followup(points_mm)
    in_both = geometry.contains_ijk(ijk) & after.geometry.contains_ijk(
        after.geometry.mm_to_ijk(moved_mm)
    )
    rows = zip(*moved_mm.round(3).T.tolist(), np.where(in_both, "yes", "no").tolist(), strict=True)
    write_table(out, (*AXES, "in_both_scans"), list(rows))
    print(f"Wrote {len(moved_mm)} points to {out}. Similarity: {registration.similarity:.2f}.")
    if outside := int((~in_both).sum()):
        print(f"Outside one of the scans, and so only extrapolated: {outside}.", file=sys.stderr)
    if registration.warning:
        print(registration.warning, file=sys.stderr)
