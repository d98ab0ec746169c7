"""DeepLesion (Yan et al., 2018) as it is distributed: `DL_info.csv`, and 16-bit PNG slices."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL.PngImagePlugin import PngImageFile

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Floats, Geometry
from meaformer.lib.core.prompt import parse_numbers
from meaformer.lib.core.volume import Volume
from meaformer.lib.io.files import read_json
from meaformer.lib.io.lesion_table import BadCase, Case
from meaformer.lib.io.limits import check_pixel_size, check_size, refusing_damage
from meaformer.lib.io.tables import read_table

INDEX_FILE = "DL_info.csv"
SPLITS = {"train": 1, "validation": 2, "test": 3}
HU_OFFSET = 32768
SAME_MARK_PX = 2
_SITE_NAMES = ("bone", "abdomen", "mediastinum", "liver", "lung", "kidney", "soft tissue", "pelvis")
_SITES = dict(enumerate(_SITE_NAMES, 1))
_REQUIRED = (
    "File_name",
    "Patient_index",
    "Measurement_coordinates",
    "Spacing_mm_px_",
    "Train_Val_Test",
)


class DeepLesion:
    """One split's lesions, each on its key slice. Those marked as possibly noisy are left out."""

    def __init__(self, index: Path, split: str) -> None:
        optional = ("Possibly_noisy", "Coarse_lesion_type")
        self._table = read_table(index, _REQUIRED, optional, keep_bad_rows=True)
        self._images = index.parent / "Images_png"
        if not self._images.is_dir():
            raise InputError(
                f"There is no {self._images}. Unpack the image archives beside {index}."
            )
        sound = replace(self._table, frame=self._table.frame.drop(index=list(self._table.faults)))
        splits, noisy = sound.numbers("Train_Val_Test"), sound.numbers("Possibly_noisy") == 1
        for line in splits.index[~splits.isin(SPLITS.values())][:1]:
            raise sound.error(line, "Train_Val_Test must be 1, 2 or 3.")
        wanted = ~noisy & ((splits == SPLITS[split]) if split in SPLITS else True)
        lines = {*splits.index[wanted], *self._table.faults}
        self._sites = sound.numbers("Coarse_lesion_type").map(_SITES).dropna().to_dict()
        rows, seen = self._table.frame, Counter[str]()
        self._rows: dict[str, tuple[int, dict[str, str]]] = {}
        for line, cells in rows.to_dict("index").items():
            stem = cells["File_name"].removesuffix(".png")
            seen[stem] += 1
            if line in lines:
                self._rows[f"{stem}-{seen[stem]}"] = line, cells
        self._lesions_on = seen

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Case | BadCase]:
        for name, (line, cells) in self._rows.items():
            try:
                yield self._case(name, line, cells)
            except (InputError, OSError) as error:
                yield BadCase(name, line, str(error))

    def pairs(self, path: Path) -> list[tuple[str, str]]:
        """The case names of each pair in a file of the Deep Longitudinal Study; "" if not here."""
        records = read_json(path)
        try:
            return [(self._named(x, "source"), self._named(x, "target")) for x in records.values()]
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
            raise InputError(
                f"{path} does not list lesion pairs. Give the Deep Longitudinal Study's test.json."
            ) from error

    def _named(self, pair: dict[str, Any], side: str) -> str:
        stem = pair[f"{side} recist slice"].removesuffix(".png").replace("/", "_")
        middle = np.reshape(pair[f"{side} recist coordinate"], (4, 2)).mean(axis=0)
        for name in (f"{stem}-{n + 1}" for n in range(self._lesions_on[stem])):
            own = (
                _endpoints(self._rows[name][1]).mean(axis=(0, 1)) if name in self._rows else np.inf
            )
            if np.abs(own - middle).max() < SAME_MARK_PX:
                return name
        return ""

    def _case(self, name: str, line: int, cells: dict[str, str]) -> Case:
        if line in self._table.faults:
            raise InputError(self._table.faults[line])
        folder, _, file = cells["File_name"].rpartition("_")
        path = self._images / folder / file
        # Image.open would take any format, and warn of a huge picture before we could refuse it.
        with refusing_damage(path), PngImageFile(path) as picture:
            check_size(path, (1, picture.height, picture.width))
            if not picture.mode.startswith("I"):
                raise InputError(f"{path} is not a 16-bit picture. Use the files as distributed.")
            hu = (np.asarray(picture).astype(np.int32) - HU_OFFSET).astype(np.int16)[None]
        spacing = parse_numbers(cells["Spacing_mm_px_"], 3, "spacing")
        check_pixel_size(path, spacing)
        recist = _endpoints(cells)
        return Case(
            name,
            f"DL-{cells['Patient_index']}",
            Volume(hu, Geometry.from_spacing(hu.shape, spacing)),
            np.append(np.rint(recist.mean(axis=(0, 1))), 0),
            recist_ij=recist,
            source="deeplesion",
            site=self._sites.get(line, ""),
            line=line,
        )


def _endpoints(cells: dict[str, str]) -> Floats:
    """The file counts from the first pixel's corner, and we from its centre."""
    return parse_numbers(cells["Measurement_coordinates"], 8, "measurement").reshape(2, 2, 2) - 0.5
