"""A folder of NIfTI, NRRD or MetaImage files, laid out as MONAI Label's own datastore is."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.volume import Volume
from meaformer.lib.io.images import read_image
from meaformer.lib.io.labels import Outline
from meaformer.lib.io.masks import read_mask
from meaformer.lib.io.voxel_headers import SUFFIXES
from meaformer.server.cache import Listing
from meaformer.server.label_maps import regions_by_value
from meaformer.server.studies.images import ImageInfo, Marks, unknown_image

LABEL_FOLDERS = ("labels", "labelsTr", "labelsTs")


def suffix_of(name: str) -> str:
    """The image format's suffix that a name ends with, or nothing."""
    return next((suffix for suffix in SUFFIXES if name.lower().endswith(suffix)), "")


def visible_files(root: Path, skip: tuple[Path, ...] = ()) -> Iterator[Path]:
    for parent, folders, names in os.walk(root):
        folders[:] = sorted(
            name for name in folders if not name.startswith(".") and Path(parent, name) not in skip
        )
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


def file_info(image: str, file: Path) -> ImageInfo:
    found = file.stat()
    return ImageInfo(image, f"{file}/{found.st_size}/{found.st_mtime_ns}", file=file)


class FileStudies:
    """An image's id is its path under the folder, without the suffix. Nothing is written there."""

    def __init__(self, folder: Path, workspace: Path) -> None:
        skip = (workspace, *(folder / name for name in LABEL_FOLDERS))
        self._list = Listing(lambda: _by_id(folder, skip))
        self._labels = Listing(lambda: _by_id(folder / "labels/final"))
        self._infos = Listing(self._described)
        self._files: dict[str, list[Path]] = {}

    def images(self) -> dict[str, ImageInfo]:
        return self._infos()

    def image(self, image: str) -> ImageInfo:
        files = self._files.get(image)
        if not files or not all(file.exists() for file in files):
            self._files = self._list()
            files = [file for file in self._files.get(image, ()) if file.exists()]
        if not files:
            raise unknown_image(image)
        if len(files) > 1:
            names = " and ".join(file.name for file in files)
            raise InputError(f"{names} share the id {image}. Rename or remove one.")
        return file_info(image, files[0])

    def load(self, info: ImageInfo) -> Volume:
        assert info.file
        return read_image(info.file)

    def marked(self, calipers: bool) -> set[str]:
        return set(self._labels())

    def marks(self, info: ImageInfo, volume: Volume) -> Marks:
        marks = Marks()
        for file in self._labels().get(info.id, [])[:1]:
            try:
                regions = regions_by_value(read_mask(file, volume.geometry), volume.geometry)
                marks.outlines.extend(Outline(x, "", value) for value, x in regions.items())
            except InputError as error:
                marks.skipped.append(str(error))
        return marks

    def _described(self) -> dict[str, ImageInfo]:
        self._files, images = self._list(), {}
        for image, files in self._files.items():
            with suppress(FileNotFoundError):
                images[image] = file_info(image, files[0])
        return images


def _by_id(root: Path, skip: tuple[Path, ...] = ()) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for file in visible_files(root, skip):
        if suffix := suffix_of(file.name):
            name = file.relative_to(root).as_posix().encode(errors="replace").decode()
            found.setdefault(name[: -len(suffix)], []).append(file)
    return found
