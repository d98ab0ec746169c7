"""Labelled lesions, from a lesion table or from a public data set as it is distributed."""

from collections.abc import Callable
from pathlib import Path

from meaformer.lib.core.errors import InputError
from meaformer.lib.io import decathlon, deeplesion
from meaformer.lib.io.lesion_table import LesionTable
from meaformer.lib.io.tables import read_table

Lesions = LesionTable | deeplesion.DeepLesion | decathlon.Decathlon
_READERS: dict[str, Callable[[Path, str], Lesions]] = {
    deeplesion.INDEX_FILE: deeplesion.DeepLesion,
    decathlon.INDEX_FILE: decathlon.Decathlon,
}


def open_lesions(path: Path, *splits: str) -> tuple[Lesions, str | None]:
    """The lesions in the first of `splits` that has any, and its name. A table has no splits."""
    for name, reader in _READERS.items():
        index = path / name if path.is_dir() else path
        if index.name.lower() == name.lower() and index.exists():
            for split in splits:
                if len(lesions := reader(index, split)):
                    return lesions, split
            raise InputError(f"{index.parent} has no labelled scans in a {splits[-1]} split.")
    if path.is_dir():
        raise InputError(
            f"{path} holds neither {' nor '.join(_READERS)}. Name a lesion table, or the folder "
            "of DeepLesion or of a Decathlon or nnU-Net data set."
        )
    return LesionTable(path, with_truth=True), None


def read_pairs(path: Path, lesions: Lesions) -> list[tuple[str, str]]:
    """The names of two cases for each lesion that was seen twice, the earlier first."""
    if isinstance(lesions, deeplesion.DeepLesion) and path.suffix.lower() == ".json":
        return lesions.pairs(path)
    table = read_table(path, ("before", "after"))
    frame = table.frame
    for line in frame.index[(frame == "").any(axis=1)][:1]:
        raise table.error(line, "a case is missing. Name one under before, and one under after.")
    return list(zip(frame["before"], frame["after"], strict=True))
