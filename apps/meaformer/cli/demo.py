"""`meaformer demo`"""

import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from meaformer.cli import measure, serve, track

VISITS = 3


def command(
    out: Annotated[Path, typer.Option(metavar="DIR", help="For scans and results.")] = Path("demo"),
    serving: Annotated[bool, typer.Option("--serve", help="Open the patient in OHIF.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="With --serve.")] = 8000,
) -> None:
    """Measure, track and assess a generated patient."""
    from meaformer.lib.io.files import check_folder_target
    from meaformer.lib.phantoms.dicom import write_patient
    from meaformer.lib.phantoms.patient import generate_patient

    check_folder_target(out)
    print(f"Generating a patient with {VISITS} visits in {out / 'patient'}", flush=True)
    patient = generate_patient(visits=VISITS)
    folders = write_patient(patient, out / "patient")
    if serving:
        serve.command(str(out / "patient"), port, out / "workspace")
        return

    lesions = dict(enumerate(patient.visits[0].lesions.values(), 1))
    clicks = [",".join(map(str, lesion.click_ijk)) for lesion in lesions.values()]
    nodes = [number for number, lesion in lesions.items() if lesion.node]
    print(f"\nOne click on each lesion, as in: meaformer measure {folders[0]} --click {clicks[0]}")
    measure.command(folders[0], clicks, node=nodes, out=out / "measured")
    true_sizes = ", ".join(f"{lesion.long_axis_mm:.1f}" for lesion in lesions.values())
    print(f"The true long axes are {true_sizes} mm.")

    print("\nThe same clicks, followed through the later visits by meaformer track:")
    organs = [f"L{number}={lesion.organ}" for number, lesion in lesions.items()]
    track.track(folders, out / "tracked", clicks, organ=organs, node=[f"L{n}" for n in nodes])
    program = (
        "meaformer" if shutil.which("meaformer") else Path(sys.executable).parent / "meaformer"
    )
    again = shlex.join([str(program), "demo", "--serve", "--out", str(out)])
    print(f"\nTo read this patient yourself in OHIF, run: {again}")
