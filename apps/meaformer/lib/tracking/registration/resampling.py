"""From a scan's own voxels to a grid, without aliasing and without a second copy of the scan."""

import itertools

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from meaformer.lib.core.geometry import Floats, Geometry
from meaformer.lib.core.volume import Volume
from meaformer.lib.tracking.registration.grid import (
    Grid,
    bands,
    gaussian_weights,
    linear_weights,
    sample,
    separable,
)

AIR_HU = -1024
# Scanners fill the corners outside the field of view with -2000 or less.
PADDING_BELOW_HU = -1500
TISSUE_ABOVE_HU = -500
PLANES_AT_ONCE = 8


def corners(low: ArrayLike, high: ArrayLike) -> Floats:
    """`[8, 3]`: the corners of a box."""
    return np.array(list(itertools.product(*np.column_stack([low, high]))), float)


def _voxel_size_mm(geometry: Geometry) -> Floats:
    """How far one voxel reaches along x, y and z."""
    depth_mm = max(geometry.spacing_ijk_mm[2], geometry.slice_thickness_mm)
    edges = [geometry.i_step_mm, geometry.j_step_mm, geometry.normal * depth_mm]
    return np.linalg.norm(edges, axis=0)


def shared_voxel_mm(first: Volume, second: Volume) -> Floats:
    """The finest detail, along x, y and z, that both scans can show."""
    return np.maximum(_voxel_size_mm(first.geometry), _voxel_size_mm(second.geometry))


def tissue_box_mm(volume: Volume) -> tuple[Floats, Floats] | None:
    """The low and high corners of the box around everything denser than lung."""
    strides_ijk = np.maximum(4 // volume.geometry.spacing_ijk_mm, 1).astype(int)
    i, j, k = strides_ijk
    tissue = volume.hu[::k, ::j, ::i] > TISSUE_ABOVE_HU
    if not tissue.any():
        return None
    used = [np.flatnonzero(tissue.any(axis=others)) for others in ((0, 1), (0, 2), (1, 2))]
    low, high = np.array([(axis[0] - 2, axis[-1] + 2) for axis in used]).T * strides_ijk
    last = np.array(volume.geometry.size_ijk) - 1
    points = volume.geometry.ijk_to_mm(corners(np.maximum(low, 0), np.minimum(high, last)))
    return points.min(axis=0), points.max(axis=0)


def resample(volume: Volume, grid: Grid, voxel_mm: Floats, device: torch.device) -> Tensor:
    """HU on `grid`, blurred as if acquired with voxels of `voxel_mm`; NaN outside the scan."""
    geometry = volume.geometry
    lattice = grid.with_step(4 * grid.step_mm)
    lattice_ijk = geometry.mm_to_ijk(lattice.points_mm()).reshape(-1, 3)
    size = np.array(geometry.size_ijk)
    low = np.clip(np.floor(lattice_ijk.min(axis=0)) - 2, 0, size - 1).astype(int)
    high = np.clip(np.ceil(lattice_ijk.max(axis=0)) + 2, 0, size - 1).astype(int)
    reduced = _reduce(volume, low, high, np.maximum(voxel_mm, grid.step_mm), device)

    nodes = reduced.new_tensor(lattice_ijk.T).view(3, *lattice.size_xyz[::-1])
    ijk = separable(nodes, linear_weights(grid, lattice)).movedim(0, -1)
    outside = ((ijk < -0.5) | (ijk > ijk.new_tensor(size - 0.5))).any(dim=-1)
    scale = ijk.new_tensor(2 / np.maximum(high - low, 1))
    hu = sample(reduced[None], (ijk - ijk.new_tensor(low)) * scale - 1)[0]
    return hu.masked_fill_(outside, torch.nan)


def _reduce(
    volume: Volume,
    low_ijk: np.ndarray,
    high_ijk: np.ndarray,
    voxel_mm: Floats,
    device: torch.device,
) -> Tensor:
    """A box of the scan, blurred and thinned out along its own axes, with the same corners."""
    geometry = volume.geometry
    spacing = geometry.spacing_ijk_mm
    directions = [geometry.i_step_mm / spacing[0], geometry.j_step_mm / spacing[1], geometry.normal]
    own_mm = _voxel_size_mm(geometry)
    weights, nearest = [], []
    for axis, (low, high) in enumerate(zip(low_ijk, high_ijk, strict=True)):
        own, wanted = np.linalg.norm(directions[axis] * np.array([own_mm, voxel_mm]), axis=1)
        sigma_mm = np.sqrt(max(wanted**2 - own**2, 0) / 8)
        index = np.arange(high - low + 1)
        from_mm = geometry.slice_depths_mm[low + index] if axis == 2 else index * spacing[axis]
        count = min(len(index), int((from_mm[-1] - from_mm[0]) / max(1.5 * sigma_mm, 0.01)) + 2)
        kept = np.linspace(0, index[-1], count)
        weights.append(gaussian_weights(np.interp(kept, index, from_mm), from_mm, sigma_mm))
        nearest.append(np.rint(kept).astype(int))

    box = volume.hu[*map(slice, low_ijk[::-1], high_ijk[::-1] + 1)]
    along_i, along_j, along_k = (torch.tensor(part, device=device).float() for part in weights)
    reduced = along_i.new_empty((len(along_k), len(along_j), len(along_i)))
    for planes, slices in bands(weights[2], PLANES_AT_ONCE):
        # Thinning out the slices first saves most of the work.
        slab = torch.from_numpy(np.array(box[slices], np.int16, order="C")).to(device)
        thinned = along_k[planes, slices] @ slab.clamp_(min=AIR_HU).flatten(1).float()
        reduced[planes] = along_j @ (thinned.unflatten(1, slab.shape[1:]) @ along_i.T)
        hu = box[nearest[2][planes]].take(nearest[1], 1).take(nearest[0], 2)
        reduced[planes].masked_fill_(torch.from_numpy(hu < PADDING_BELOW_HU).to(device), torch.nan)
    return reduced
