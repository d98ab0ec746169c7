"""Gauss-Newton fits of a transform to two textures.

The objective is a robust (Cauchy) sum of squared texture differences, plus `stiffness` times the
field's squared gradient. Its derivatives are gathered on the field's nodes, where the affine and
the deformable step are both solved. There is no autograd, and a few steps converge.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from meaformer.lib.tracking.registration.grid import linear_weights, separable
from meaformer.lib.tracking.registration.texture import Texture
from meaformer.lib.tracking.registration.transform import Transform

# A difference beyond this is more likely a change in the patient than a misalignment.
OUTLIER = 0.7
# Holds the affine part to a pure shift where a thin overlap cannot tell its scale or tilt.
AFFINE_RESTRAINT = 0.01
SOLVER_STEPS = 15


def fit_affine(fixed: Texture, moving: Texture, transform: Transform, steps: int) -> Transform:
    points = transform.nodes.points_mm().reshape(-1, 3)
    center, reach = points.mean(axis=0), 100.0
    basis = np.column_stack([(points - center) / reach, np.ones(len(points))])
    for _ in range(steps):
        on_nodes = _derivatives(fixed, moving, transform)
        hessian, gradient = (part.flatten(-3).double().cpu().numpy() for part in on_nodes)
        system = np.einsum("abn,ni,nj->aibj", hessian, basis, basis, optimize=True).reshape(12, 12)
        restraint = AFFINE_RESTRAINT * np.trace(system) / 12 + 1e-9
        strain = np.column_stack([(transform.linear - np.eye(3)) * reach, np.zeros(3)])
        pull = gradient @ basis + restraint * strain
        change = np.linalg.solve(system + restraint * np.eye(12), -pull.ravel()).reshape(3, 4)
        linear = change[:, :3] / reach
        offset_mm = transform.offset_mm + change[:, 3] - linear @ center
        transform = replace(transform, linear=transform.linear + linear, offset_mm=offset_mm)
    return transform


def fit_field(
    fixed: Texture, moving: Texture, transform: Transform, steps: int, stiffness: float
) -> Transform:
    weight = stiffness / transform.nodes.step_mm**2
    for _ in range(steps):
        hessian, gradient = _derivatives(fixed, moving, transform)
        pull = gradient + weight * _roughness(transform.field_mm)
        transform = replace(transform, field_mm=transform.field_mm - _solve(hessian, weight, pull))
    return transform


def _derivatives(fixed: Texture, moving: Texture, transform: Transform) -> tuple[Tensor, Tensor]:
    """The data term's Hessian `[3, 3, z, y, x]` and gradient `[3, z, y, x]` at each node."""
    warped = moving.at(transform.move_grid(fixed.grid))
    difference = (warped - fixed.values)[1:-1, 1:-1, 1:-1]
    both = warped + fixed.values
    slope = torch.stack(
        [
            both[1:-1, 1:-1, 2:] - both[1:-1, 1:-1, :-2],
            both[1:-1, 2:, 1:-1] - both[1:-1, :-2, 1:-1],
            both[2:, 1:-1, 1:-1] - both[:-2, 1:-1, 1:-1],
        ]
    )
    slope = slope.mul_(0.25 / fixed.grid.step_mm).nan_to_num_()
    weighted = slope * (1 + (difference / OUTLIER) ** 2).reciprocal_().nan_to_num_()
    share = fixed.grid.step_mm / transform.nodes.step_mm
    gather = [weights[1:-1].T * share for weights in linear_weights(fixed.grid, transform.nodes)]
    hessian = slope.new_empty((3, *transform.field_mm.shape))
    for row in range(3):
        for column in range(row + 1):
            entry = separable(weighted[row] * slope[column], gather)
            hessian[row, column] = hessian[column, row] = entry
    return hessian, separable(weighted.mul_(difference.nan_to_num_()), gather)


def _roughness(field: Tensor) -> Tensor:
    """The gradient of half the sum of squared differences between neighbouring nodes."""
    result = torch.zeros_like(field)
    for axis in (1, 2, 3):
        step = field.diff(dim=axis)
        result.narrow(axis, 1, step.shape[axis]).add_(step)
        result.narrow(axis, 0, step.shape[axis]).sub_(step)
    return result


def _solve(hessian: Tensor, weight: float, pull: Tensor) -> Tensor:
    """Conjugate gradients on `(hessian + weight * roughness) x = pull`."""
    diagonal = hessian.diagonal().movedim(-1, 0).contiguous() + 6 * weight
    solution, residual = torch.zeros_like(pull), pull.clone()
    direction = residual / diagonal
    size = (residual * direction).sum()
    for _ in range(SOLVER_STEPS):
        effect = (hessian * direction).sum(dim=1) + weight * _roughness(direction)
        length = size / (direction * effect).sum().clamp(min=1e-20)
        solution += length * direction
        residual -= length * effect
        scaled = residual / diagonal
        size, previous = (residual * scaled).sum(), size
        direction = scaled + size / previous.clamp(min=1e-20) * direction
    return solution
