"""The last step of registration: align the tissue around one lesion, at a finer scale.

The lesion itself is hidden from the fit, which would otherwise squeeze it to its new size, or drag
a vessel into its place when it has gone.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage

from meaformer.lib.core.geometry import Floats
from meaformer.lib.core.region import Mask, Region
from meaformer.lib.core.volume import Volume
from meaformer.lib.tracking.regions import box_mm, covers, points_in
from meaformer.lib.tracking.registration.fitting import fit_field
from meaformer.lib.tracking.registration.grid import Grid
from meaformer.lib.tracking.registration.resampling import corners, resample, shared_voxel_mm
from meaformer.lib.tracking.registration.texture import Texture, agreement, read
from meaformer.lib.tracking.registration.transform import Transform

MARGIN_MM = 18
FINEST_MM = 1.1
MOST_STEPS = 56
FIT_STEP_RATIO = 1.6
STIFFNESS = 0.4
FIT_STEPS = 6


@dataclass(frozen=True, eq=False)
class Surroundings:
    """Both scans around one baseline lesion, on one grid in the baseline's frame."""

    transform: Transform
    grid: Grid
    voxel_mm: Floats
    """Both scans are blurred to this voxel size."""
    before_hu: Floats
    after_hu: Floats
    """NaN outside the follow-up."""
    lesion: Mask
    others: Mask
    """The baseline's other lesions."""
    moved_mm: Floats
    """`[z, y, x, 3]`: each point of the grid in the follow-up."""
    agreement: float
    """From 0 to 1: how alike the tissue around the lesion is in the two scans."""


def align_around(
    region: Region, lesions: Sequence[Region], baseline: Volume, followup: Volume, start: Transform
) -> Surroundings:
    """Refine `start` around `region`. `lesions` are all the baseline's, and are all hidden."""
    device, voxel_mm = start.field_mm.device, shared_voxel_mm(baseline, followup)
    low, high = box_mm(region)
    margin_mm = MARGIN_MM + (high - low).max() / 4
    step_mm = max(((high - low).max() + 2 * margin_mm) / MOST_STEPS, FINEST_MM)
    grid = Grid.covering(low - margin_mm, high + margin_mm, step_mm)
    lesion = _drawn_on(grid, [region])
    if not lesion.any():  # It is so thin that it slipped between the grid's points.
        xyz = np.rint((points_in(region) - grid.origin_mm) / step_mm).astype(int)
        lesion[*xyz.T[::-1]] = True
    neighbours = _drawn_on(grid, [other for other in lesions if other is not region])
    clearance_mm = ndimage.distance_transform_edt(~(lesion | neighbours), step_mm)
    hidden = torch.from_numpy(clearance_mm < 2 + voxel_mm.max() / 2).to(device)

    # The same grid, shifted, with room for the fit to move.
    shift_mm, room = start.to_followup(region.center_mm) - region.center_mm, 6
    wider = Grid(
        grid.origin_mm + shift_mm - room * step_mm,
        step_mm,
        tuple(size + 2 * room for size in grid.size_xyz),
    )
    before = resample(baseline, grid, voxel_mm, device)
    after = resample(followup, wider, voxel_mm, device)
    fit_mm = FIT_STEP_RATIO * step_mm
    fixed = Texture.of(before.masked_fill(hidden, torch.nan), grid, fit_mm)
    hidden = torch.nn.functional.pad(hidden, (room,) * 6)
    moving = Texture.of(after.masked_fill(hidden, torch.nan), wider, fit_mm)
    transform = start.on_nodes(fixed.grid.with_step(4 * fit_mm))
    transform = fit_field(fixed, moving, transform, FIT_STEPS, STIFFNESS)

    moved_mm = transform.move_grid(grid)
    return Surroundings(
        transform,
        grid,
        np.maximum(voxel_mm, step_mm),
        before.cpu().numpy(),
        read(after, wider, moved_mm).cpu().numpy(),
        lesion,
        neighbours & ~lesion,
        moved_mm.cpu().numpy(),
        agreement(fixed.values, moving.at(transform.move_grid(fixed.grid))),
    )


def _drawn_on(grid: Grid, regions: Sequence[Region]) -> Mask:
    drawn, points_mm = np.zeros(grid.size_xyz[::-1], bool), grid.points_mm()
    if not regions:
        return drawn
    grid_kji = regions[0].geometry.mm_to_ijk(corners(grid.origin_mm, grid.end_mm))[:, ::-1]
    starts = np.array([region.corner_kji for region in regions])
    stops = starts + [region.voxels.shape for region in regions]
    near = (starts - 1 < grid_kji.max(axis=0)) & (stops > grid_kji.min(axis=0))
    for index in np.flatnonzero(near.all(axis=1)):
        drawn |= covers(regions[index], points_mm)
    return drawn
