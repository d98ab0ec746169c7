"""A folder of DICOM files as a DICOMweb archive. What is stored goes to the workspace."""

import hashlib
import io
import json
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

import pydicom
from pydicom import Dataset
from pydicom.pixels import iter_pixels, pack_bits
from pydicom.uid import ExplicitVRLittleEndian

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.volume import Volume
from meaformer.lib.io.dicom_files import IMPLICIT, Instance, read_instance
from meaformer.lib.io.dicom_pixels import stored_frames
from meaformer.lib.io.dicom_series import volume_from_files
from meaformer.lib.io.files import atomic_write
from meaformer.lib.io.limits import refusing_damage
from meaformer.lib.store.reads import ConflictError
from meaformer.server.errors import NotFoundError
from meaformer.server.studies import qido
from meaformer.server.studies.archive import (
    DICOM_JSON,
    UID,
    Attributes,
    Reply,
    join_parts,
    split_parts,
    text,
)
from meaformer.server.studies.folder_index import FolderIndex

_RESOURCE = re.compile(
    rf"(?:studies/({UID})/?)?(?:series/({UID})/?)?(?:instances/({UID})/?)?"
    r"(studies|series|instances|metadata|frames/\d{1,6}(?:,\d{1,6})*|)"
)
_STUDY_KEYS = ("StudyInstanceUID", "PatientID")


class FolderArchive:
    def __init__(self, folder: Path, workspace: Path) -> None:
        self._stored, self._scratch = workspace / "dicom", workspace / "scratch"
        self._stored.mkdir(exist_ok=True)
        self._index = FolderIndex((self._stored, folder), workspace)

    def series(self, filters: Mapping[str, str], quick: bool = False) -> list[Attributes]:
        return self._series(list(filters.items()))

    def count(self, study: str, series: str) -> int:
        return len(self._index.files(study, series))

    def volume(self, study: str, image: str) -> Volume:
        return volume_from_files(self._index.files(study, image.partition(":")[0]).values(), image)

    def datasets(self, study: str, series: str) -> list[Dataset]:
        return [_dataset(file) for file in self._index.files(study, series).values()]

    def metadata(self, study: str, series: str) -> list[Attributes]:
        return _metadata(list(self._index.files(study, series).values()))

    def store(self, files: list[bytes]) -> None:
        self._store(files, None)

    def get(self, path: str, query: str, accept: str, own_url: str) -> Reply:
        if not (match := _RESOURCE.fullmatch(path)):
            raise NotFoundError("A DICOM folder offers searches, metadata, instances and frames.")
        study, series, instance, wanted = match.groups()
        filters = parse_qsl(query)
        if wanted == "studies":
            members = self._index.series(*qido.narrowest(filters, _STUDY_KEYS))
            return _json(qido.search(qido.studies_of(members), filters))
        if wanted == "series":
            return _json(self._series([("StudyInstanceUID", study or ""), *filters]))
        files = self._files(study, series, instance)
        if wanted == "instances":
            return _json(qido.search(_metadata(files), filters))
        if not files:
            raise NotFoundError("The folder holds no such study, series or instance.")
        if wanted == "metadata":
            return _json(_metadata(files))
        if not wanted:
            return join_parts(map(_part_10, files), "application/dicom")
        frames = _frames(files[0], [int(n) - 1 for n in wanted.removeprefix("frames/").split(",")])
        part_type = f"application/octet-stream; transfer-syntax={ExplicitVRLittleEndian}"
        reply = join_parts(frames, part_type)
        return Reply(reply.content_type, [b"".join(reply.body)])

    def post(self, path: str, content_type: str, body: bytes, own_url: str) -> Reply:
        with refusing_damage("The upload"):
            files = list(split_parts(content_type, [body]))
        reply = Dataset()
        reply.ReferencedSOPSequence = self._store(files, path.partition("/")[2])
        return _json(reply.to_json_dict())

    def _series(self, query: Sequence[tuple[str, str]]) -> list[Attributes]:
        exact = qido.narrowest(query, ("SeriesInstanceUID", *_STUDY_KEYS, "Modality"))
        return qido.search(self._index.series(*exact), query)

    def _files(self, study: str | None, series: str | None, instance: str | None) -> list[Path]:
        if not study:
            raise InputError("Name a study: a search of every instance in the folder is too slow.")
        uids = [series] if series else []
        uids = uids or [text(x, "SeriesInstanceUID") for x in self.series({"0020000D": study})]
        return [file for x in uids for file in self._index.files(study, x, instance).values()]

    def _store(self, files: list[bytes], only_study: str | None) -> list[Dataset]:
        """Keep all or none. An instance that is already held is left as it is."""
        if not files:
            raise InputError("The upload holds no instance. Send multipart/related DICOM.")
        uids = [self._uids(file) for file in files]
        if only_study and any(study != only_study for study, *_ in uids):
            raise ConflictError("An instance belongs to another study than the address names.")
        folders = set()
        for file, (study, series, instance, _) in zip(files, uids, strict=True):
            folder, name = (hashlib.sha1(x.encode()).hexdigest() for x in (series, instance))
            if not self._index.files(study, series, instance):
                folders.add(self._stored / folder)
                with atomic_write(self._stored / folder / f"{name}.dcm") as draft:
                    draft.write_bytes(file)
        self._index.take_in(folders)
        return [_reference(instance, kind) for *_, instance, kind in uids]

    def _uids(self, file: bytes) -> list[str]:
        """As the index will read them, and within the reader's limits."""
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            (path := Path(folder, "instance")).write_bytes(file)
            with suppress(InputError):
                found = read_instance(path)
                keywords = ("StudyInstance", "SeriesInstance", "SOPInstance", "SOPClass")
                uids = [found.text(f"{x}UID") for x in keywords] if found else [""]
                if found and not found.is_damaged and all(re.fullmatch(UID, x) for x in uids):
                    return uids
        raise InputError("An uploaded instance is damaged, lacks its UIDs or is past the limits.")


def _reference(instance: str, kind: str) -> Dataset:
    reference = Dataset()
    reference.ReferencedSOPClassUID, reference.ReferencedSOPInstanceUID = kind, instance
    return reference


def _json(value: Any) -> Reply:
    return Reply(DICOM_JSON, [json.dumps(value, separators=(",", ":")).encode()])


def _dataset(file: Path) -> Dataset:
    with refusing_damage(file):
        dataset = pydicom.dcmread(file, force=True)
        dataset.file_meta.setdefault("TransferSyntaxUID", IMPLICIT)
        return dataset


def _part_10(file: Path) -> bytes:
    """A file's bytes, with the preamble and header that some old files lack."""
    data = file.read_bytes()
    if data[128:132] == b"DICM":
        return data
    _dataset(file).save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


def _metadata(files: list[Path]) -> list[Attributes]:
    """Public attributes. Most are the same in every slice, and are converted once."""
    converted: dict[Any, Any] = {}

    def attributes(header: Dataset) -> Iterator[tuple[str, Any]]:
        character_set = str(header.get("SpecificCharacterSet"))
        for tag, raw in list(header.items()):
            if not tag.is_private:
                same = isinstance(raw.value, bytes)
                key = (int(tag), raw.value, character_set) if same else object()
                # One value that breaks the standard must not hide the whole series.
                with suppress(Exception):
                    if key not in converted:
                        converted[key] = header[tag].to_json_dict(None, 0)
                    yield f"{tag:08X}", converted[key]

    return [dict(attributes(Instance({}, "", file).header())) for file in files]


def _frames(file: Path, indices: list[int]) -> list[bytes]:
    """Frames as uncompressed little-endian pixels, which every viewer reads."""
    instance = read_instance(file)
    if not instance or not instance.has_pixels:
        instance = Instance.from_dataset(_dataset(file))
    with refusing_damage(file):
        count = int(instance.text("NumberOfFrames") or 1) if instance.has_pixels else 0
        if len(indices) > count or not all(0 <= index < count for index in indices):
            raise NotFoundError(f"The instance has {count} frames, counted from 1.")
        if instance.tags.get("SamplesPerPixel", 1) != 1:
            return [x.tobytes() for x in iter_pixels(_dataset(file), indices=indices, raw=True)]
        wanted, frames = set(indices), {}
        for index, frame in enumerate(islice(stored_frames(instance), max(indices) + 1)):
            if index in wanted and instance.tags.get("BitsAllocated") == 1:
                frames[index] = pack_bits(frame.ravel(), pad=False)
            elif index in wanted:
                frames[index] = frame.astype(frame.dtype.newbyteorder("<")).tobytes()
        return [frames[index] for index in indices]
