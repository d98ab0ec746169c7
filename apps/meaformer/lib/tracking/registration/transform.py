"""The map from baseline positions to follow-up positions."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from meaformer.lib.core.geometry import Floats
from meaformer.lib.tracking.registration.grid import Grid, linear_weights, separable

INVERSE_STEPS = 60
INVERSE_TOLERANCE_MM = 0.01


@dataclass(frozen=True, eq=False)
class Transform:
    """`x -> linear @ x + offset + field(x)`, with the field interpolated between its nodes."""

    linear: Floats
    offset_mm: Floats
    nodes: Grid
    field_mm: Tensor
    """`[3, z, y, x]`."""

    @classmethod
    def shift(cls, offset_mm: Floats, nodes: Grid, device: torch.device) -> Self:
        return cls(
            np.eye(3), offset_mm, nodes, torch.zeros(3, *nodes.size_xyz[::-1], device=device)
        )

    def on_nodes(self, nodes: Grid) -> "Transform":
        field_mm = separable(self.field_mm, linear_weights(nodes, self.nodes))
        return Transform(self.linear, self.offset_mm, nodes, field_mm)

    def then(self, later: "Transform") -> "Transform":
        """This map followed by `later`, exact at this one's nodes."""
        points = self.nodes.points_mm()
        linear, offset_mm = (
            later.linear @ self.linear,
            later.linear @ self.offset_mm + later.offset_mm,
        )
        field_mm = later.to_followup(self.to_followup(points)) - points @ linear.T - offset_mm
        field_mm = np.ascontiguousarray(np.moveaxis(field_mm, -1, 0))
        return Transform(linear, offset_mm, self.nodes, self.field_mm.new_tensor(field_mm))

    def move_grid(self, grid: Grid) -> Tensor:
        """`[z, y, x, 3]`: where each point of `grid` goes."""
        affine = self.nodes.points_mm() @ self.linear.T + self.offset_mm
        moved = self.field_mm + self.field_mm.new_tensor(np.moveaxis(affine, -1, 0))
        return separable(moved, linear_weights(grid, self.nodes)).movedim(0, -1)

    def to_followup(self, points_mm: ArrayLike) -> Floats:
        """`[..., 3]` LPS positions in the baseline to their positions in the follow-up."""
        points = np.asarray(points_mm, float)
        field = self.nodes.sample(self.field_mm, self.field_mm.new_tensor(points))
        return points @ self.linear.T + self.offset_mm + field.movedim(0, -1).cpu().numpy()

    def to_baseline(self, points_mm: ArrayLike) -> Floats:
        """The inverse of `to_followup`."""
        goal, inverse = np.asarray(points_mm, float), np.linalg.inv(self.linear)
        points = (goal - self.offset_mm) @ inverse.T
        for _ in range(INVERSE_STEPS):
            miss = goal - self.to_followup(points)
            if np.abs(miss).max(initial=0) < INVERSE_TOLERANCE_MM:
                break
            # A short step converges even where tissue stretches to more than twice its length.
            points = points + 0.6 * miss @ inverse.T
        return points

    def jacobian(self, points_mm: ArrayLike) -> Floats:
        """The factor by which volume changes at baseline points; 0 or less is a fold."""
        points, steps = np.asarray(points_mm, float)[..., None, :], np.eye(3) * self.nodes.step_mm
        ahead, behind = self.to_followup(points + steps / 2), self.to_followup(points - steps / 2)
        return np.linalg.det((ahead - behind) / self.nodes.step_mm)
