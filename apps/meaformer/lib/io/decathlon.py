"""A Medical Segmentation Decathlon or nnU-Net folder: `dataset.json`, images and label maps."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from meaformer.lib.core.clicks import click_in
from meaformer.lib.core.errors import InputError
from meaformer.lib.core.pieces import blocks, separate_lesions
from meaformer.lib.io.files import read_json
from meaformer.lib.io.images import is_voxel_file, read_image
from meaformer.lib.io.labels import names_lesion
from meaformer.lib.io.lesion_table import BadCase, Case
from meaformer.lib.io.masks import read_mask
from meaformer.lib.io.voxel_headers import SUFFIXES

INDEX_FILE = "dataset.json"
# CT, CTA and CBCT, but not SPECT or "structural".
_CT = re.compile(r"(?i)(?<![a-z])(cb|ce|ld|nc)?ct")


class Decathlon:
    """Each connected part of the lesion labels is a lesion, and each scan is a patient."""

    def __init__(self, index: Path, split: str) -> None:
        self._folder = index.parent
        self._values, self._highest, self._channel = _read_index(index)
        endings = {"train": ["Tr"], "test": ["Ts"], "all": ["Tr", "Ts"]}.get(split, [])
        self._labels = [
            path
            for ending in endings
            for path in sorted(self._folder.glob(f"labels{ending}/[!.]*"))
            if is_voxel_file(path)
        ]

    def __len__(self) -> int:
        """The number of scans, since their lesions are not known before they are read."""
        return len(self._labels)

    def __iter__(self) -> Iterator[Case | BadCase]:
        for path in self._labels:
            suffix = next(suffix for suffix in SUFFIXES if path.name.lower().endswith(suffix))
            name = path.name[: -len(suffix)]
            try:
                yield from self._cases(name, path)
            except (InputError, OSError) as error:
                yield BadCase(name, 0, str(error))

    def _cases(self, name: str, path: Path) -> Iterator[Case]:
        images = self._folder / path.parent.name.replace("labels", "images")
        by_channel = images / f"{name}_{self._channel:04d}{path.name[len(name) :]}"
        volume = read_image(by_channel if by_channel.exists() else images / path.name)
        labels = read_mask(path, volume.geometry)
        if (highest := labels.max()) > self._highest:
            raise InputError(
                f"Its label has the value {highest}, which {INDEX_FILE} does not list."
            )
        mask = np.isin(labels, self._values, kind="sort")
        lesions = (x for block in blocks(mask, volume.geometry) for x in separate_lesions(block))
        source = self._folder.resolve().name
        for n, region in enumerate(lesions, 1):
            yield Case(
                f"{name}-{n}", name, volume, click_in(region), masks=(region,), source=source
            )


def _read_index(index: Path) -> tuple[list[int], int, int]:
    """The label values of lesions, the highest of any label, and the CT's channel."""
    described = read_json(index)
    try:
        labels = _values_by_name(described["labels"])
        channels = described.get("channel_names") or described.get("modality") or {"0": "CT"}
        ct = [int(key) for key, kind in channels.items() if _CT.search(kind)]
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
        raise InputError(f"{index} does not list the data set's labels. Copy it again.") from error
    if not ct:
        kinds = ", ".join(channels.values())
        raise InputError(f"{index} describes {kinds}, and MeaFormer reads CT. Name a CT data set.")
    lesions = [values for name, values in labels.items() if names_lesion(name)]
    if not lesions:
        raise InputError(
            f"None of the labels in {index} ({', '.join(labels)}) is named as a lesion. Put "
            '"lesion" or "tumour" in the name of each that is one.'
        )
    return sorted(set().union(*lesions) - {0}), max(set().union(*labels.values())), ct[0]


def _values_by_name(labels: dict[str, Any]) -> dict[str, set[int]]:
    """The Decathlon maps values to names, and nnU-Net names to a value or a region of several."""
    by_value = all(map(str.isdigit, labels))
    values = defaultdict[str, set[int]](set)
    for key, given in labels.items():
        name, numbers = (given, key) if by_value else (key, given)
        values[str(name)].update(map(int, np.ravel(numbers)))
    # A region such as "kidney and masses" holds a smaller one, and an organ with it.
    return {
        name: own
        for name, own in values.items()
        if not any(other < own for other in values.values()) or " and " not in name
    }
