"""Lesions to and from DICOM files."""

from collections.abc import Sequence
from pathlib import Path

import pydicom

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.volume import Volume
from meaformer.lib.io.dicom_files import read_instance
from meaformer.lib.io.files import atomic_write
from meaformer.lib.io.labels import Identity, LabelledLesion, Outline
from meaformer.lib.io.limits import damaged, refusing_damage
from meaformer.lib.io.rtstruct import read_rtstruct
from meaformer.lib.io.seg import read_seg


def write_dicom_results(
    folder: Path, volume: Volume, lesions: Sequence[LabelledLesion], prefix: str = ""
) -> list[Path]:
    """Write `{prefix}seg.dcm` and `{prefix}sr.dcm`, both or neither. No lesions give no files."""
    from meaformer.lib.io.seg_writer import build_seg
    from meaformer.lib.io.sr_writer import build_sr

    if not lesions:
        return []
    seg = build_seg(volume, lesions, Identity(description="MeaFormer outlines"))
    sr = build_sr(volume, lesions, Identity(series_number=901, description="MeaFormer axes"))
    paths = [folder / f"{prefix}seg.dcm", folder / f"{prefix}sr.dcm"]
    with atomic_write(paths[0]) as seg_draft, atomic_write(paths[1]) as sr_draft:
        seg.save_as(seg_draft, enforce_file_format=True)
        sr.save_as(sr_draft, enforce_file_format=True)
    return paths


def read_outlines(path: Path, volume: Volume) -> list[Outline]:
    """The segments of a SEG file, or the structures of an RTSTRUCT file, on the volume's grid."""
    instance = read_instance(path) if path.is_file() else None
    if instance and instance.is_damaged:
        raise damaged(path)
    with refusing_damage(path):
        readers = {"SEG": read_seg, "RTSTRUCT": read_rtstruct}
        if not (read := readers.get(instance.text("Modality") if instance else "")):
            raise InputError(f"{path} is not a DICOM SEG or RTSTRUCT file. Give one that is.")
        dataset = pydicom.dcmread(path, force=True)
    try:
        return read(dataset, volume)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
