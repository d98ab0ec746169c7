"""The few attributes that place a DICOM file's pixels, read without building a dataset.

Parsing every element with pydicom takes several times as long as reading a slice's pixels, so
the usual file (one frame, little endian) is skimmed here. pydicom reads all others.
"""

import io
import os
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from meaformer.lib.core.errors import InputError
from meaformer.lib.io.compression import Inflated
from meaformer.lib.io.limits import damaged, refusing_damage

if TYPE_CHECKING:
    from pydicom import Dataset

IMPLICIT, EXPLICIT = "1.2.840.10008.1.2", "1.2.840.10008.1.2.1"
BIG_ENDIAN, DEFLATED = "1.2.840.10008.1.2.2", "1.2.840.10008.1.2.1.99"
MAX_FILES = 200_000
# At the top of a disk, and closed to its users.
_SYSTEM_FOLDERS = ("lost+found", "System Volume Information", "$RECYCLE.BIN")
MAX_INFLATED_BYTES = 2**29

_TEXTS = {
    0x00020002: "MediaStorageSOPClassUID", 0x00020010: "TransferSyntaxUID",
    0x00080008: "ImageType", 0x00080016: "SOPClassUID", 0x00080018: "SOPInstanceUID",
    0x00080020: "StudyDate", 0x00080021: "SeriesDate", 0x00080022: "AcquisitionDate",
    0x00080032: "AcquisitionTime", 0x00080060: "Modality", 0x0008103E: "SeriesDescription",
    0x00100020: "PatientID", 0x00180050: "SliceThickness", 0x00181060: "TriggerTime",
    0x00181210: "ConvolutionKernel", 0x0020000D: "StudyInstanceUID",
    0x0020000E: "SeriesInstanceUID", 0x00200012: "AcquisitionNumber",
    0x00200013: "InstanceNumber", 0x00200032: "ImagePositionPatient",
    0x00200037: "ImageOrientationPatient", 0x00200100: "TemporalPositionIdentifier",
    0x00280008: "NumberOfFrames", 0x00280030: "PixelSpacing", 0x00281052: "RescaleIntercept",
    0x00281053: "RescaleSlope", 0x00281054: "RescaleType",
}  # fmt: skip
_SHORTS = {
    0x00280002: "SamplesPerPixel", 0x00280010: "Rows", 0x00280011: "Columns",
    0x00280100: "BitsAllocated", 0x00280101: "BitsStored", 0x00280103: "PixelRepresentation",
    0x00280120: "PixelPaddingValue", 0x00280121: "PixelPaddingRangeLimit",
}  # fmt: skip
_PIXEL_DATA, _PER_FRAME_GROUPS, _UNDEFINED = 0x7FE00010, 0x52009230, 0xFFFFFFFF
_LONG_VRS = frozenset(b"OB OD OF OL OV OW SQ SV UC UN UR UT UV".split())
_IMPLICIT_ELEMENT = struct.Struct("<HHI").unpack_from
_EXPLICIT_ELEMENT = struct.Struct("<HH2sH").unpack_from


@dataclass(frozen=True, eq=False, repr=False)
class Instance:
    """One DICOM object, in a file or in memory."""

    tags: Any
    """A dict or a pydicom dataset: either way, `.get(keyword)` gives an attribute."""
    syntax: str
    path: Path | None = None
    pixels_at: int | None = None
    """Where the pixel data starts in the file. None if `tags` holds it, or there is none."""
    is_damaged: bool = False

    @classmethod
    def from_dataset(cls, dataset: "Dataset", path: Path | None = None) -> "Instance":
        syntax = getattr(dataset, "file_meta", {}).get("TransferSyntaxUID")
        return cls(dataset, str(syntax or IMPLICIT), path)

    @property
    def name(self) -> str:
        return str(self.path or f"Image {self.text('SOPInstanceUID')}")

    @property
    def has_pixels(self) -> bool:
        return self.pixels_at is not None or "PixelData" in self.tags

    def text(self, keyword: str) -> str:
        return str(self.tags.get(keyword) or "")

    def header(self) -> "Dataset":
        """Every attribute but the pixels."""
        import pydicom

        if self.path:
            with refusing_damage(self.path):
                return pydicom.dcmread(self.path, stop_before_pixels=True, force=True)
        header = self.tags[:_PIXEL_DATA]
        header.file_meta = getattr(self.tags, "file_meta", pydicom.dataset.FileMetaDataset())
        return header


def files_under(path: Path) -> list[Path]:
    """The file itself, or those in a folder and its subfolders, but for hidden ones."""
    found = [path]
    for parent, folders, names in os.walk(path, onerror=_refuse_unreadable):
        folders[:] = [x for x in folders if not x.startswith(".") and x not in _SYSTEM_FOLDERS]
        found += (Path(parent, name) for name in names if not name.startswith("."))
        if len(found) > MAX_FILES:
            raise InputError(f"{path} holds over {MAX_FILES:,} files. Give one series' folder.")
    return sorted(filter(Path.is_file, found), key=str)


def _refuse_unreadable(error: OSError) -> None:
    """Without a folder's slices, a click's index would name another place."""
    if not isinstance(error, NotADirectoryError | FileNotFoundError):
        raise InputError(
            f"{error.filename} cannot be read ({error.strerror}), and may hold some of the slices. "
            "Make it readable, or give the series' own folder."
        )


def read_instance(path: Path) -> Instance | None:
    """A file's header, or None if it is not DICOM."""
    tags: dict[str, Any] = {}
    with path.open("rb") as file:
        data = file.read(2**14)
        meta_at = 132 if data[128:132] == b"DICM" else 0
        # A file without a preamble opens with an element of group 2 or 8.
        if not meta_at and data[:2] != b"\2\0":
            return _parsed(path, tags) if data[:2] == b"\x08\0" else None
        while True:
            try:
                return _skimmed(path, data, meta_at, tags) or _parsed(path, tags)
            except (struct.error, RecursionError):
                more = file.read(3 * len(data)) if len(data) < 2**24 else b""
                if not more:
                    return _parsed(path, tags)
                data += more


def _skimmed(path: Path, data: bytes, meta_at: int, tags: dict[str, Any]) -> Instance | None:
    """Fill `tags` up to the pixel data. None if the file needs pydicom."""
    for tag, start, length in _elements(data, meta_at, explicit=True):
        if tag in _TEXTS:
            tags[_TEXTS[tag]] = data[start : start + length].decode("latin-1").strip("\0 ")
        if data[start + length : start + length + 2] != b"\2\0":
            break
    syntax, body = tags.get("TransferSyntaxUID"), start + length
    if syntax == DEFLATED:
        _check_inflated_size(path, body)
    explicit = data[body + 4 : body + 6].isalpha()
    if syntax in (None, BIG_ENDIAN, DEFLATED) or explicit == (syntax == IMPLICIT):
        return None
    for tag, start, length in _elements(data, body, explicit):
        if tag in _TEXTS:
            tags[_TEXTS[tag]] = data[start : start + length].decode("latin-1").strip("\0 ")
        elif tag in _SHORTS and length:
            tags[_SHORTS[tag]] = int.from_bytes(data[start : start + 2], "little")
        elif tag == _PER_FRAME_GROUPS and tags.get("Modality", "CT") == "CT":
            break
        elif tag == _PIXEL_DATA:
            # Other alphabets need the character set that the file names.
            if not (tags.get("PatientID", "") + tags.get("SeriesDescription", "")).isascii():
                break
            return Instance(tags, str(syntax), path, start) if length else None
        if tag == 0x0020000E and tags.get("Modality") in ("RTSTRUCT", "SR", "SEG"):
            return Instance(tags, str(syntax), path)
    return None


def _elements(data: bytes, at: int, explicit: bool) -> Iterator[tuple[int, int, int]]:
    """Each top-level element's tag, value offset and length. Runs until `struct.error`."""
    depth, implicit_from = 0, None if explicit else 0
    while True:
        group, element, vr, length = _EXPLICIT_ELEMENT(data, at)
        if implicit_from is not None or group == 0xFFFE:
            length = _IMPLICIT_ELEMENT(data, at)[2]
        elif vr in _LONG_VRS:
            at += 4
            length = _IMPLICIT_ELEMENT(data, at)[2]
        at += 8
        if depth == 0:
            yield group << 16 | element, at, length
        if length == _UNDEFINED:
            depth += 1
            if vr == b"UN" and implicit_from is None:
                implicit_from = depth
        elif group == 0xFFFE and element != 0xE000:
            implicit_from = None if implicit_from == depth else implicit_from
            depth -= 1
        else:
            at += length


def _parsed(path: Path, skimmed: dict[str, Any]) -> Instance | None:
    import pydicom

    try:
        with refusing_damage(path):
            dataset = pydicom.dcmread(path, defer_size=2**16, force=True)
            instance = Instance.from_dataset(dataset, path)
            if not instance.text("SOPClassUID") or not instance.text("SeriesInstanceUID"):
                raise damaged(path)
            pixels = dataset.get_item(_PIXEL_DATA, keep_deferred=True)
    except InputError:
        return Instance(skimmed, "", path, is_damaged=True) if _has_preamble(path) else None
    if pixels is None or pixels.value is not None or instance.syntax == DEFLATED:
        return instance
    return Instance(dataset, instance.syntax, path, getattr(pixels, "value_tell", None))


def _has_preamble(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def _check_inflated_size(path: Path, start: int) -> None:
    """pydicom inflates a whole file at once, however large it turns out."""
    with refusing_damage(path), path.open("rb") as file:
        file.seek(start)
        stream, size = io.BufferedReader(Inflated(file, -zlib.MAX_WBITS)), 0
        while chunk := stream.read(2**20):
            if (size := size + len(chunk)) > MAX_INFLATED_BYTES:
                raise InputError(
                    f"{path} inflates to over the limit of {MAX_INFLATED_BYTES >> 20} MiB. "
                    "Export it in another transfer syntax."
                )
