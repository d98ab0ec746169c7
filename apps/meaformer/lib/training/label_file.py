"""A run's pseudo masks on disk, so that it resumes with them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from meaformer.lib.io.files import atomic_write
from meaformer.lib.training.samples import Sample


def save_pseudo_masks(path: Path, samples: Sequence[Sample]) -> None:
    weak = [np.stack([sample.label, sample.trust]) for sample in samples if sample.is_weak]
    with atomic_write(path) as draft:
        np.savez_compressed(draft, *weak)


def with_pseudo_masks(path: Path, samples: Sequence[Sample]) -> list[Sample]:
    with np.load(path) as stored:
        weak = iter(stored.values())
        return [
            replace(sample, **dict(zip(("label", "trust"), next(weak), strict=True)))
            if sample.is_weak
            else sample
            for sample in samples
        ]
