"""MONAI Label's datastore interface over a site. A label has its image's id."""

import dataclasses
import hashlib
import re
import threading
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from monailabel.interfaces.datastore import Datastore
from pydantic import BaseModel, Field

from meaformer.infers.task import Answer, describe, parse
from meaformer.lib.core.errors import InputError, MeaFormerError
from meaformer.lib.io.spellings import date_readings
from meaformer.lib.io.voxel_files import encode_voxels
from meaformer.lib.store.reads import FINAL, ConflictError, SavedRead
from meaformer.server.counting import Status
from meaformer.server.errors import NotFoundError
from meaformer.server.label_maps import read_label_map
from meaformer.server.pinning import check_one_model
from meaformer.server.regridding import CHANGED
from meaformer.server.site import Site
from meaformer.server.stock_reads import read_from_labels
from meaformer.server.studies.files import suffix_of
from meaformer.server.studies.images import ImageInfo
from meaformer.server.studies.uploads import check_same, read_upload
from meaformer.trainers.plans import SCORE_NOTES

# Decoding a label takes a byte for each voxel of its image.
MAX_DECODES_AT_ONCE = 4


class LabelName(BaseModel):
    name: str = Field(max_length=200)
    idx: int


class LabelParams(BaseModel):
    label_info: list[LabelName] | None = None
    baseline: str | None = None
    reader: str | None = Field(None, max_length=200)


class SiteDatastore(Datastore):
    def __init__(self, site: Site) -> None:
        self._site, self._store, self._library = site, site.store, site.library
        self._decode_turns = threading.Semaphore(MAX_DECODES_AT_ONCE)
        self._status = Status(self.count, self._store.revision)

    def name(self) -> str:
        return self._store.note("datastore").get("name", "MeaFormer")

    def set_name(self, name: str) -> None:
        self._store.update_note("datastore", {"name": name})

    def description(self) -> str:
        return self._store.note("datastore").get("description", "CT studies and their lesions")

    def set_description(self, description: str) -> None:
        self._store.update_note("datastore", {"description": description})

    def refresh(self) -> None:
        """Listings renew themselves."""

    def list_images(self) -> list[str]:
        return list(self._library.images())

    def get_labeled_images(self, label_tag: str | None = None, labels: Any = None) -> list[str]:
        labelled = self._labelled(label_tag or FINAL)
        return [image for image in self._library.images() if image in labelled]

    def get_unlabeled_images(self, label_tag: str | None = None, labels: Any = None) -> list[str]:
        """Without those that have turned out to be scouts, or unreadable."""
        labelled, images = self._labelled(label_tag or FINAL), self._library.images()
        return [x for x, info in images.items() if x not in labelled and self._library.may_do(info)]

    def datalist(self) -> list[dict[str, Any]]:
        return [
            {"image": self.get_image_uri(image), "label": self.get_label_uri(image, FINAL)}
            for image in self.get_labeled_images()
        ]

    def count(self) -> dict[str, Any]:
        images = self._library.images().keys()
        tags = {x: len(self._labelled(x) & images) for x in {FINAL, *self._store.labelled_by_tag()}}
        return {
            "total": len(images),
            "completed": tags[FINAL],
            "label_tags": {tag: count for tag, count in tags.items() if count},
            "waiting_for_archive": len(self._store.outbox()),
        }

    def status(self) -> dict[str, Any]:
        return self._status()

    def json(self) -> dict[str, Any]:
        notes, labelled = self._store.notes("image:"), self._labelled(FINAL)
        objects: dict[str, Any] = {
            image: {
                "image": {"ext": _suffix(info), "info": notes.get(image, {}) | _described(info)},
                "labels": {FINAL: {"ext": ".nii.gz", "info": {}}} if image in labelled else {},
            }
            for image, info in self._library.images().items()
        }
        for version in self._store.current():
            if version.image in objects:
                label = {"ext": ".nii.gz", "info": vars(version)}
                objects[version.image]["labels"][version.tag] = label
        return {"name": self.name(), "description": self.description(), "objects": objects}

    def get_image(self, image_id: str, params: Any = None) -> bytes:
        info = self._site.image(image_id)
        if info.file and info.file.name.lower().endswith(_suffix(info)):
            return info.file.read_bytes()
        volume = self._site.volume(image_id)
        return b"".join(encode_voxels(".nrrd", volume.hu, volume.geometry))

    def get_image_uri(self, image_id: str) -> str:
        return f"/datastore/image?{urlencode({'image': image_id})}"

    def get_image_info(self, image_id: str) -> dict[str, Any]:
        info = self._site.image(image_id)
        return self._store.note(f"image:{image_id}") | _described(info)

    def update_image_info(self, image_id: str, info: dict[str, Any]) -> None:
        now, saved = self._site.image(image_id), self._store.latest(image_id)
        patient = str(info.get("PatientID", now.patient) or "")
        if now.file and saved and patient not in (now.patient, saved.scan.patient):
            raise ConflictError(
                "The image was saved under another patient, whose model and visits it keeps. "
                "Fetch its label and withdraw it, set PatientID, and save the label again."
            )
        self._store.update_note(f"image:{image_id}", _checked_info(info))
        if "clicks" in info and self._store.note(SCORE_NOTES + image_id):
            self._store.update_note(SCORE_NOTES + image_id, {"model": None})

    def add_image(self, image_id: str, image_filename: str, image_info: dict[str, Any]) -> str:
        volume, info = read_upload(Path(image_filename)), _checked_info(image_info)
        try:
            check_same(image_id, self._site.volume(image_id), volume)
        except NotFoundError:
            self._library.uploads.add(image_id, volume)
        self.update_image_info(image_id, info)
        return image_id

    def remove_image(self, image_id: str) -> None:
        self._site.image(image_id)
        if not self._library.uploads.image(image_id):
            raise InputError(
                "Only an uploaded image can be removed. The studies are never changed."
            )
        self._library.uploads.remove(image_id)

    def get_labels_by_image_id(self, image_id: str) -> dict[str, str]:
        tags = {version.tag for version in self._store.versions(image_id)} | {FINAL}
        return {tag: image_id for tag in sorted(tags) if image_id in self._labelled(tag)}

    def get_label_by_image_id(self, image_id: str, tag: str) -> str:
        return image_id if image_id in self._labelled(tag) else ""

    def get_label_uri(self, label_id: str, label_tag: str) -> str:
        return f"/datastore/label?{urlencode({'label': label_id, 'tag': label_tag})}"

    def get_label(self, label_id: str, label_tag: str, params: Any = None) -> bytes:
        """As `.nii.gz`. `params` may name an earlier `version`."""
        return self._label(label_id, label_tag, (params or {}).get("version")).label_map(".nii.gz")

    def get_label_info(
        self, label_id: str, label_tag: str, version: int | None = None
    ) -> dict[str, Any]:
        params = self._label(label_id, label_tag, version).params
        versions = [dataclasses.asdict(one) for one in self._store.versions(label_id)]
        return self._store.note(f"label:{label_tag}:{label_id}") | params | {"versions": versions}

    def update_label_info(self, label_id: str, label_tag: str, info: dict[str, Any]) -> None:
        self._label(label_id, label_tag)
        self._store.update_note(f"label:{label_tag}:{label_id}", info)

    def save_label(
        self, image_id: str, label_filename: str, label_tag: str, label_info: dict[str, Any]
    ) -> str:
        self.save(image_id, Path(label_filename), label_tag, label_info)
        return image_id

    def save(self, image: str, file: Path, tag: str, params: dict[str, Any]) -> SavedRead:
        site, given = self._site, parse(LabelParams, params)
        if not re.fullmatch(r"\w[\w\-]{0,63}", tag):
            raise InputError("A tag is up to 64 letters, digits, _ and -, such as final.")
        geometry = site.volume(image).geometry
        with self._decode_turns:
            regions = read_label_map(file, geometry)
        offered, last = site.offers.on(image, geometry), site.latest(image)
        proposed, saved = offered.follow_up, last.read if last else None
        if proposed and not site.history(proposed.prior):  # Its baseline has been withdrawn.
            proposed = None
        own = [read for read in (proposed, saved) if read]
        read = read_from_labels(
            site.blank_visit(image),
            regions,
            {label.idx: label.name for label in given.label_info or []},
            own=own,
            earlier=site.baseline_history(image, given.baseline or (own[0].prior if own else None)),
            offers=offered.lesions,
        )
        if tag == FINAL:
            check_one_model(site, read)
        return site.save(dataclasses.replace(read, reader=given.reader or ""), tag=tag)

    def remove_label(self, label_id: str, label_tag: str, reader: str = "") -> None:
        if self._store.latest(label_id, label_tag):
            self._store.withdraw(label_id, reader, label_tag)
        elif label_id in self._labelled(label_tag):
            self._site.withdraw_imported(label_id, reader)
        else:
            raise _no_label(label_tag)

    def get_dataset_archive(self, limit_cases: int | None) -> str:
        raise InputError("The server does not copy out all its scans at once. Fetch them by id.")

    def _label(self, image: str, tag: str, version: int | None = None) -> Answer:
        saved = self._store.get(image, version) if version else self._store.latest(image, tag)
        if saved and saved.version.tag == tag and not saved.version.withdrawn:
            try:
                now = self._site.on_image(saved)
            except MeaFormerError:  # The label outlives its archive.
                now = saved
            if len(now.read.measured) < len(saved.read.measured):
                raise ConflictError(CHANGED)
            if tag == FINAL and not version:
                now = dataclasses.replace(now, response=self._site.response(now.read, now.version))
            answer = Answer.of(now.read, now.scan.geometry)
            return dataclasses.replace(answer, params=summary(now))
        self._site.image(image)
        skipped: list[str] = []
        if tag == FINAL and not version and (read := self._site.imported(image, skipped)):
            answer = Answer.of(read, self._site.volume(image).geometry)
            return dataclasses.replace(answer, params=answer.params | {"skipped": skipped})
        raise _no_label(tag, *skipped)

    def _labelled(self, tag: str) -> set[str]:
        marked = self._library.marked() if tag == FINAL else ()
        stands = dict.fromkeys(marked, True) | self._store.labelled(tag)
        return {image for image, standing in stands.items() if standing}


def summary(saved: SavedRead) -> dict[str, Any]:
    version = saved.version
    return describe(saved.read) | {
        "version": version.number,
        "reader": version.reader,
        "saved_at": version.saved_at,
        "archived": version.archived,
        "archive_error": version.archive_error,
        "response": saved.response,
    }


def _no_label(tag: str, *reasons: str) -> NotFoundError:
    return NotFoundError(" ".join([f"The image has no such label tagged {tag[:64]!r}.", *reasons]))


def _checked_info(info: dict[str, Any]) -> dict[str, Any]:
    if "StudyDate" in info and "any" not in date_readings(str(info["StudyDate"])):
        raise InputError("StudyDate is not a plain date. Write it as 2024-03-31.")
    return info


def _suffix(info: ImageInfo) -> str:
    """NRRD holds a tilt, and unlike .mhd and .nhdr it is one file."""
    suffix = suffix_of(info.file.name) if info.file else ""
    return ".nrrd" if suffix in ("", ".mhd", ".nhdr") else suffix


def _described(info: ImageInfo) -> dict[str, Any]:
    # Slicer caches downloads by name, so no two images may share one.
    digest = hashlib.sha256(f"{info.id}/{info.stamp}".encode(errors="replace")).hexdigest()[:12]
    described = {"name": f"{re.sub(r'[^A-Za-z0-9_-]', '_', info.id)[:64]}-{digest}{_suffix(info)}"}
    if not info.file:
        described |= {
            "Modality": "CT",
            "PatientID": info.patient,
            "StudyInstanceUID": info.study_uid,
            "SeriesInstanceUID": info.series_uid,
            "SeriesDescription": info.description,
            "StudyDate": f"{info.date:%Y%m%d}" if info.date else "",
            "StudyTime": info.time,
        }
    return described
