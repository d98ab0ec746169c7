"""Measuring a lesion whose mask is given."""

import numpy as np

from meaformer.lib.core.axial import AxialView
from meaformer.lib.core.geometry import Floats, Geometry
from meaformer.lib.core.lesion import Caliper, Flag, Lesion, Measurement
from meaformer.lib.core.region import Region
from meaformer.lib.measuring.diameters import lengths, mask_axes

MEASURABLE_MM = 10


def measure_region(region: Region, node: bool = False) -> Lesion:
    """Measure on the axial slice with the longest diameter, or a node's largest short axis."""
    view = AxialView(region.geometry)
    axial = view.from_source_region(region)
    k, axes_ij = widest_slice(axial, node)
    long_axis, short_axis = (Caliper(ends) for ends in axes_to_mm(view.geometry, axes_ij, k))
    flags = extent_flags(axial, (short_axis if node else long_axis).length_mm)
    return Lesion(region, Measurement(long_axis, short_axis, view.source_slice(k), flags=flags))


def widest_slice(axial: Region, node: bool) -> tuple[int, Floats]:
    """The slice that RECIST measures, and the axes on it as `[2, 2, 2]` (axis, end, ij)."""
    spacing = axial.geometry.spacing_ijk_mm[:2]
    areas = axial.voxels.sum(axis=(1, 2))
    axes = {int(k): mask_axes(axial.voxels[k], spacing) for k in np.flatnonzero(areas)}
    best = max(axes, key=lambda k: (lengths(axes[k] * spacing)[int(node)].round(6), areas[k]))
    return best + axial.corner_kji[0], axes[best] + axial.corner_kji[:0:-1]


def axes_to_mm(geometry: Geometry, axes_ij: Floats, k: int) -> Floats:
    return geometry.ijk_to_mm(np.insert(axes_ij, 2, k, axis=-1))


def extent_flags(axial: Region, diameter_mm: float, one_slice: bool = False) -> tuple[Flag, ...]:
    """What the lesion's size and its place in the scan say of the measurement."""
    geometry, slices = axial.geometry, axial.box[0]
    one_slice = one_slice or geometry.shape_kji[0] == 1
    at_edge = [
        side.start == 0 or side.stop == size
        for side, size in zip(axial.box, geometry.shape_kji, strict=True)
    ]
    raised = {
        Flag.TOUCHES_EDGE: any(at_edge[1:] if one_slice else at_edge),
        Flag.MISSING_SLICES: geometry.gap_after[max(slices.start - 1, 0) : slices.stop].any(),
        Flag.SINGLE_SLICE: one_slice,
        Flag.UNDER_10_MM: diameter_mm < MEASURABLE_MM,
    }
    return tuple(flag for flag, holds in raised.items() if holds)
