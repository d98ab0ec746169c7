"""Random numbers and fields, one for each sample of a batch.

Nothing in a batch's making waits for the device or branches on a value, so that a whole training
step can be captured in one CUDA graph.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class Draws:
    """Scalars come as `[B, 1, 1]`, so that they broadcast over `[B, S, S]` pictures."""

    count: int
    size: int
    device: torch.device

    def uniform(self, low: float | Tensor = 0.0, high: float | Tensor = 1.0) -> Tensor:
        return low + (high - low) * torch.rand(self.count, 1, 1, device=self.device)

    def log_uniform(self, low: float, high: float) -> Tensor:
        return self.uniform(math.log(low), math.log(high)).exp()

    def chance(self, probability: float | Tensor) -> Tensor:
        return self.uniform() < probability

    def sign(self) -> Tensor:
        return self.chance(0.5) * 2.0 - 1

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(self.count, *shape, device=self.device)

    def field(self, cells: int) -> Tensor:
        """`[B, S, S]` smooth noise of about unit spread, with `cells` features a side."""
        nodes = torch.linspace(0, 1, cells, device=self.device)
        bumps = bell(((pixel_centers(self.size, self.device)[:, None] - nodes) * cells * 1.3) ** 2)
        bumps = functional.normalize(bumps, dim=1) * 0.93
        return bumps @ self.normal(cells, cells) @ bumps.T

    def pixel(self, odds: Tensor) -> Tensor:
        """`[B, 2]`: the centre of a random pixel, from among those with high `odds`."""
        return pixel_center((odds * torch.rand_like(odds)).flatten(1).argmax(1), self.size)


def bell(squared: Tensor) -> Tensor:
    """exp(-squared), kept clear of the denormal numbers that slow a CPU tenfold."""
    return (-squared).clamp(min=-20).exp()


def pixel_centers(size: int, device: torch.device) -> Tensor:
    return (torch.arange(size, device=device) + 0.5) / size


def pixel_grid(size: int, device: torch.device) -> Tensor:
    """`[S, S, 2]`: each pixel's (x, y)."""
    centers = pixel_centers(size, device)
    return torch.stack(torch.meshgrid(centers, centers, indexing="xy"), -1)


def pixel_center(flat_index: Tensor, size: int) -> Tensor:
    return (torch.stack([flat_index % size, flat_index // size], -1) + 0.5) / size


def length(vectors: Tensor) -> Tensor:
    return torch.hypot(*vectors.unbind(-1))


def rotated(points: Tensor, angle: Tensor) -> Tensor:
    x, y = points.unbind(-1)
    turned = [x * angle.cos() - y * angle.sin(), x * angle.sin() + y * angle.cos()]
    # Each coordinate stays contiguous in memory, which makes all that follows faster.
    return torch.stack(turned).movedim(0, -1)


def blur(pictures: Tensor, sigma_px: Tensor | float, sigma_y_px: Tensor | None = None) -> Tensor:
    """A Gaussian blur of `[B, S, S]`, which may differ by sample and by direction."""
    steps = torch.arange(pictures.shape[-1], device=pictures.device)
    squared = (steps[:, None] - steps).square()

    def kernel(sigma: Tensor | float) -> Tensor:
        weights = bell(squared / (2 * sigma**2 + 1e-3))
        return weights / weights.sum(-1, True)

    across = kernel(sigma_px)
    return (across if sigma_y_px is None else kernel(sigma_y_px)) @ pictures @ across.mT
