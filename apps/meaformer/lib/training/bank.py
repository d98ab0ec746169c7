"""All samples in a few tensors on the training device, where whole batches are cut from them."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from meaformer.lib.training.generated import organ_spots
from meaformer.lib.training.samples import Sample

CLICKS_OF_A_SAMPLE = 32
EDGE_CLICK_ODDS = 0.15
BYTES_OF_A_PIXEL = 4


class Bank:
    """Lengths are millimetres from the middle of a sample's lesion, along its own i and j.

    The first `background_rows` of each draw are `backgrounds`, which have no share of the rest.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        device: torch.device,
        backgrounds: Sequence[Sample] = (),
        background_rows: int = 0,
    ) -> None:
        self.device = device
        self._backgrounds, self._background_rows = backgrounds, background_rows
        columns = _columns([*samples, *backgrounds])
        self._tensors = {name: values.to(device) for name, values in columns.items()}

    def load(self, samples: Sequence[Sample]) -> None:
        """Take as many samples, with no more pixels, in place, as a captured CUDA graph needs."""
        for name, values in _columns([*samples, *self._backgrounds]).items():
            self._tensors[name][: len(values)].copy_(values)

    def draw(self, count: int) -> dict[str, Tensor]:
        """Random samples' rows, each as often as its share asks."""
        shares = self._tensors["summed_share"]
        chosen = torch.searchsorted(shares, torch.rand(count, device=self.device) * shares[-1])
        if self._background_rows:
            chosen[: self._background_rows].random_(
                len(shares) - len(self._backgrounds), len(shares)
            )
        return {name: values[chosen] for name, values in self._tensors.items() if name != "pixels"}

    def look_up(self, rows: dict[str, Tensor], positions_mm: Tensor) -> Tensor:
        """HU, label and trust as `[B, 3, H, W]` at `[B, H, W, 2]` positions, sampled bilinearly.

        Beyond its edges a picture is mirrored, which hides its size. The label is not.
        """
        corners, fractions = [], []
        in_picture: Tensor | bool = True
        for axis, along_mm in enumerate(positions_mm.unbind(-1)):
            size, center, spacing = (
                rows[name][:, axis, None, None] for name in ("size_ij", "center_ij", "spacing_mm")
            )
            # From 0 at the first pixel to 1 at the last; then a triangle wave mirrors it.
            share = torch.addcmul(center / (size - 1), along_mm, 1 / (spacing * (size - 1)))
            in_picture = in_picture & ((share - 0.5).abs() < 0.5 * size / (size - 1))
            index = (share - 2 * (share / 2).round()).abs() * (size - 1.001)
            corners.append(index.long())
            fractions.append(index.frac())
        width = rows["size_ij"][:, 0, None, None].long()
        first = rows["start"][:, None, None] + corners[1] * width + corners[0]

        packed = [self._tensors["pixels"].take(first + step) for step in (0, 1, width, width + 1)]

        def blend(values: list[Tensor]) -> Tensor:
            a, b, c, d = (value.float() for value in values)
            return a.lerp_(b, fractions[0]).lerp_(c.lerp_(d, fractions[0]), fractions[1])

        hu = blend([value >> 16 for value in packed])
        label = blend([value & 0xFF00 for value in packed]).mul_(in_picture).div_(0xFF00)
        return torch.stack([hu, label, (packed[0] & 0xFF) / 0xFF], 1)


def _columns(samples: Sequence[Sample]) -> dict[str, Tensor]:
    rows = [_row(sample) for sample in samples]
    columns = {name: np.array([row[name] for row in rows], np.float32) for name in rows[0]}
    sizes = np.array([sample.hu.size for sample in samples])
    starts, pixels = np.cumsum(sizes) - sizes, np.empty(sizes.sum(), np.int32)
    for start, sample in zip(starts, samples, strict=True):
        packed = sample.hu.astype(np.int32) << 16 | sample.label.astype(np.int32) << 8
        pixels[start : start + packed.size] = (packed | sample.trust).ravel()
    shares = np.cumsum([sample.share for sample in samples]).astype(np.float32)
    arrays: dict[str, NDArray] = {"start": starts, "pixels": pixels, "summed_share": shares}
    return {name: torch.from_numpy(values) for name, values in (columns | arrays).items()}


def _row(sample: Sample) -> dict[str, NDArray | float]:
    inside = (sample.label > 127).astype(np.uint8)
    left, top, width, height = cv2.boundingRect(inside)
    center = np.array([left + (width - 1) / 2, top + (height - 1) / 2])
    # Readers mostly click well inside a lesion, and now and then near its edge.
    box = np.pad(inside[top : top + height, left : left + width], 1)
    depths = cv2.distanceTransform(box, cv2.DIST_L2, 3)[1:-1, 1:-1].ravel()
    inward = depths / depths.max()
    odds = np.clip((inward - 0.35) / 0.2, 0, 1) + EDGE_CLICK_ODDS * inward.clip(max=0.5)
    summed = np.cumsum(odds)
    spread = (np.arange(CLICKS_OF_A_SAMPLE) + 0.5) / CLICKS_OF_A_SAMPLE * summed[-1]
    j, i = np.divmod(np.searchsorted(summed, spread), width)
    recist = np.zeros((2, 2, 2)) if sample.recist_ij is None else sample.recist_ij
    return {
        "size_ij": np.array(sample.hu.shape[::-1]),
        "spacing_mm": sample.spacing_mm,
        "center_ij": center,
        "extent_mm": (np.array([width, height]) * sample.spacing_mm).max(),
        "clicks_mm": (np.column_stack([i + left, j + top]) - center) * sample.spacing_mm,
        "recist_mm": (recist.reshape(4, 2) - center) * sample.spacing_mm,
        "has_recist": sample.recist_ij is not None,
        "has_box": sample.box_ij is not None,
        "absent": sample.absent,
        "organ_spots_ij": organ_spots(
            sample.hu, sample.spacing_mm, sample.label if sample.share else None
        ),
        "clipped": sample.hu.min() >= 0 and sample.hu.max() <= 255,
    }
