"""One patient's work, as a worker in another process or on another machine does it."""

import hashlib
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from meaformer.lib.cohort.patients import DESCRIBE_BASELINE, Patient
from meaformer.lib.cohort.receipts import write_receipt
from meaformer.lib.core.errors import InputError, MeaFormerError
from meaformer.lib.io.dicom_files import files_under
from meaformer.lib.report.folder import track_to_folder
from meaformer.lib.response import Criteria, Protocol
from meaformer.lib.tracking.studies import Timeline

if TYPE_CHECKING:
    from meaformer.lib.measuring.measurer import Measurer

_DETACHED_VOXELS = re.compile(r"^(?:ElementDataFile *=|data ?file *:) *(.+?)\s*$", re.I | re.M)


@dataclass(frozen=True)
class Settings:
    model: Path | None
    """None for the shipped model, wherever each machine has it."""
    model_version: str
    criteria: Criteria
    protocol: Protocol
    weights_sha256: str = ""
    release: str = version("meaformer")


@dataclass(frozen=True, eq=False, repr=False)
class Job:
    patient: Patient
    folder: Path
    settings: Settings
    fingerprint: str


def fingerprint(patient: Patient, settings: Settings) -> str:
    """Changes with anything that could change the patient's results. No image is read."""
    said = (
        patient.id,
        patient.studies,
        patient.descriptions,
        patient.described,
        patient.same_patient,
    )
    digest = hashlib.sha256(repr((said, replace(settings, model=None))).encode())
    for path in _input_files(patient):
        # The time of the last change catches a file replaced by one of the same size and date.
        found = path.stat()
        digest.update(repr((path, found.st_size, found.st_mtime_ns, found.st_ctime_ns)).encode())
    return digest.hexdigest()


def _input_files(patient: Patient) -> Iterator[Path]:
    named = (path for study in patient.studies for path in (study.image, study.mask))
    for path in (path for path in named if isinstance(path, Path)):
        yield from files_under(path)
        if path.suffix.lower() in (".mhd", ".nhdr") and path.is_file():
            for name in _DETACHED_VOXELS.findall(path.read_text("latin-1")):
                yield from filter(Path.is_file, [path.parent / name])


def run_job(job: Job) -> str:
    """Write the patient's folder. Returns why that failed, or nothing."""
    settings = job.settings
    try:
        _check_baseline_is_described(job.patient)
        measurer = _measurer(settings)
        for draft in job.folder.glob(".draft-*"):  # Left by a worker that was killed.
            shutil.rmtree(draft, ignore_errors=True)
        tracked = track_to_folder(
            job.patient.studies,
            job.folder,
            measurer,
            job.patient.descriptions,
            criteria=settings.criteria,
            protocol=settings.protocol,
            patient=job.patient.id,
            allow_different_patients=job.patient.same_patient,
        )
        write_receipt(job.folder, job.fingerprint, tracked)
    except (MeaFormerError, OSError) as error:
        return str(error).replace("--allow-different-patients", "yes in a column same_patient")
    except Exception as error:  # Whatever one patient's data sets off, the others go on.
        return f"Unexpected {type(error).__name__}: {error}. `meaformer track` shows where."
    return ""


def _check_baseline_is_described(patient: Patient) -> None:
    if patient.described:
        baseline = Timeline(patient.studies, patient.same_patient).studies[0]
        if baseline not in patient.described:
            raise InputError(f"{DESCRIBE_BASELINE} The baseline is {baseline.image}.")


@lru_cache(maxsize=1)
def _measurer(settings: Settings) -> "Measurer":
    from meaformer.lib.measuring.measurer import Measurer

    measurer = Measurer(settings.model)
    here = measurer.version, version("meaformer")
    if here != (settings.model_version, settings.release):
        raise InputError(
            f"The worker has model {here[0]} and MeaFormer {here[1]}, but the cohort was started "
            f"with {settings.model_version} and {settings.release}. Install the same everywhere."
        )
    return measurer
