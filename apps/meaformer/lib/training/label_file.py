"""A run's pseudo masks on disk, so that it resumes with them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np

from meaformer.lib.io.files import atomic_write
from meaformer.lib.training.samples import Sample
from meaformer.lib.training.shelf import Shelf


def save_pseudo_masks(path: Path, samples: Sequence[Sample]) -> None:
    """As `.npz`, but one sample at a time."""
    with atomic_write(path) as draft, ZipFile(draft, "w", ZIP_DEFLATED, compresslevel=1) as stored:
        for index, sample in enumerate(samples):
            if sample.is_weak:
                with stored.open(f"{index}.npy", "w") as file:
                    np.save(file, np.stack([sample.label, sample.trust]))


def with_pseudo_masks(path: Path, samples: Sequence[Sample], shelf: Shelf) -> list[Sample]:
    updated = list(samples)
    with ZipFile(path) as stored:
        for index, sample in enumerate(samples):
            if sample.is_weak:
                with stored.open(f"{index}.npy") as file:
                    label, trust = np.load(file)
                updated[index] = shelf.relabelled(sample, replace(sample, label=label, trust=trust))
    return updated
