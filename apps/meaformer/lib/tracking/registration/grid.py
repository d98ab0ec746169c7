"""Cubic grids along the patient's axes, on which scans of any geometry are compared."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from meaformer.lib.core.geometry import Floats

# Whole matrices along the body would cost the square of its length.
PLANES_AT_ONCE = 48


@dataclass(frozen=True, eq=False)
class Grid:
    """Values on it are `[..., z, y, x]`; points and vectors are LPS `(x, y, z)` millimetres."""

    origin_mm: Floats
    step_mm: float
    size_xyz: tuple[int, ...]

    @classmethod
    def covering(cls, low_mm: ArrayLike, high_mm: ArrayLike, step_mm: float) -> Self:
        low, high = np.asarray(low_mm, float), np.asarray(high_mm, float)
        steps = np.maximum(np.ceil((high - low) / step_mm - 1e-6), 2).astype(int)
        return cls((low + high - steps * step_mm) / 2, float(step_mm), tuple((steps + 1).tolist()))

    @property
    def end_mm(self) -> Floats:
        return self.origin_mm + (np.array(self.size_xyz) - 1) * self.step_mm

    @property
    def axes_mm(self) -> list[Floats]:
        """The positions along x, y and z."""
        starts = zip(self.origin_mm, self.size_xyz, strict=True)
        return [start + np.arange(size) * self.step_mm for start, size in starts]

    def with_step(self, step_mm: float) -> "Grid":
        return Grid.covering(self.origin_mm, self.end_mm, step_mm)

    def points_mm(self) -> Floats:
        """`[z, y, x, 3]`."""
        return np.stack(np.meshgrid(*self.axes_mm[::-1], indexing="ij")[::-1], axis=-1)

    def sample(self, values: Tensor, points_mm: Tensor) -> Tensor:
        """`[channel, z, y, x]` at `[..., 3]` points; beyond the grid, its edge goes on."""
        low, high = points_mm.new_tensor(self.origin_mm), points_mm.new_tensor(self.end_mm)
        return sample(values, (points_mm - (low + high) / 2) * (2 / (high - low)))


def sample(values: Tensor, points: Tensor) -> Tensor:
    """Interpolate `[channel, z, y, x]` at `[..., 3]` points that run from -1 to 1 over it."""
    # In 3D, torch shares only the batch among its threads.
    flat = points.reshape(-1, 3)
    batch = torch.get_num_threads()
    chunks = functional.pad(flat, (0, 0, 0, -len(flat) % batch)).view(batch, 1, 1, -1, 3)
    read = functional.grid_sample(
        values.expand(batch, *values.shape), chunks, padding_mode="border", align_corners=True
    )
    read = read.transpose(0, 1).flatten(1)[:, : len(flat)]
    return read.reshape(len(values), *points.shape[:-1])


def separable(values: Tensor, weights_xyz: list[Floats]) -> Tensor:
    """Multiply each axis of `[..., z, y, x]` by its `[new size, old size]` matrix."""
    along_x, along_y, along_z = (values.new_tensor(weights) for weights in weights_xyz)
    planes = along_y @ (values @ along_x.T)
    flat = planes.flatten(-2)
    result = flat.new_empty((*flat.shape[:-2], len(along_z), flat.shape[-1]))
    for new, old in bands(weights_xyz[2], PLANES_AT_ONCE):
        result[..., new, :] = along_z[new, old] @ flat[..., old, :]
    return result.unflatten(-1, planes.shape[-2:])


def bands(weights: Floats, rows: int) -> Iterator[tuple[slice, slice]]:
    """Each run of `rows` rows, with the columns that it draws on. The rest is zero."""
    for start in range(0, len(weights), rows):
        used = weights[start : start + rows].any(axis=0)
        yield slice(start, start + rows), slice(used.argmax(), len(used) - used[::-1].argmax())


def gaussian_weights(to_mm: Floats, from_mm: Floats, sigma_mm: float) -> Floats:
    exponent = -0.5 * ((to_mm[:, None] - from_mm) / max(sigma_mm, 1e-3)) ** 2
    exponent -= exponent.max(axis=1, keepdims=True)
    # Far tails would be denormal numbers, which slow a matrix product many times over.
    weights = np.where(exponent > -8, np.exp(exponent), 0)
    return weights / weights.sum(axis=1, keepdims=True)


def linear_weights(to: Grid, source: Grid) -> list[Floats]:
    """The matrices that interpolate from `source` to `to`."""
    return [
        np.maximum(1 - np.abs(np.clip(new, old[0], old[-1])[:, None] - old) / source.step_mm, 0)
        for new, old in zip(to.axes_mm, source.axes_mm, strict=True)
    ]


def blurring(
    values: Tensor, grid: Grid, sigma_mm: float, to: Grid | None = None
) -> Callable[[Tensor], Tensor]:
    """A Gaussian mean that leaves out where `values` is NaN, and is NaN where little is left."""
    axes = zip((to or grid).axes_mm, grid.axes_mm, strict=True)
    weights = [gaussian_weights(new, old, sigma_mm) for new, old in axes]
    known = separable((~values.isnan()).to(values.dtype), weights)
    known.masked_fill_(known < 0.3, torch.nan)
    return lambda image: separable(image.nan_to_num(), weights).div_(known)
