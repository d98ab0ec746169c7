"""From a site where a lesion seems to be, to a measured outline on the follow-up's own grid."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import ndimage

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Floats, Geometry
from meaformer.lib.core.lesion import Flag, Lesion
from meaformer.lib.core.region import Region
from meaformer.lib.core.volume import Volume
from meaformer.lib.measuring.masks import measure_region
from meaformer.lib.tracking.presence import Site
from meaformer.lib.tracking.regions import shared_fraction
from meaformer.lib.tracking.registration.grid import Grid
from meaformer.lib.tracking.registration.resampling import corners
from meaformer.lib.tracking.surroundings import Surroundings

if TYPE_CHECKING:
    from meaformer.lib.measuring.measurer import Measurer

GOOD_DICE = 0.8
LEAST_DICE = 0.5
# As shares of the site's long axis, but never under `LEAST_TOLERANCE_MM`.
SIZE_TOLERANCE, PLACE_TOLERANCE = 0.2, 0.04
LEAST_TOLERANCE_MM = 2.0
DOUBTFUL_CONFIDENCE = 0.5


def outline_site(
    site: Site, around: Surroundings, volume: Volume, measurer: "Measurer", node: bool
) -> Lesion | None:
    """The model's outline of the site, or the site itself where the model outlines something else.

    A model that leaks at one visit and not at the next would otherwise make a false response.
    """
    geometry = volume.geometry
    region = _region_of(site, around, geometry)
    if region is None:
        return None
    rough = measure_region(region, node)
    click = np.rint(geometry.mm_to_ijk(around.moved_mm[site.seed_zyx])).astype(int)
    prompts: list[dict[str, Any]] = [
        {"click": tuple(click.tolist()), "expected_mm": rough.long_axis_mm},
        {"line": geometry.mm_to_ijk(rough.measurement.long_axis.ends_mm).round(3).tolist()},
    ]
    best, best_dice = _doubted(replace(rough, model_version=measurer.version)), LEAST_DICE
    for prompt in prompts:
        with suppress(InputError):
            lesion = measurer.measure(volume, node=node, **prompt)
            if _is_close(lesion, rough) and (dice := _dice(lesion.region, region)) > best_dice:
                best, best_dice = lesion, dice
        if best_dice >= GOOD_DICE:
            break
    return _doubted(best) if site.doubtful else best


def _is_close(lesion: Lesion, rough: Lesion) -> bool:
    size_mm, place_mm = (
        max(share * rough.long_axis_mm, LEAST_TOLERANCE_MM)
        for share in (SIZE_TOLERANCE, PLACE_TOLERANCE)
    )
    apart_mm = float(np.linalg.norm(lesion.center_mm - rough.center_mm))
    return abs(lesion.long_axis_mm - rough.long_axis_mm) <= size_mm and apart_mm <= place_mm


def _doubted(lesion: Lesion) -> Lesion:
    flags = tuple(dict.fromkeys((Flag.NEEDS_REVIEW, *lesion.flags)))
    confidence = min(lesion.confidence, DOUBTFUL_CONFIDENCE)
    measurement = replace(lesion.measurement, flags=flags, confidence=confidence)
    return replace(lesion, measurement=measurement)


def _dice(first: Region, second: Region) -> float:
    volumes = first.volume_mm3, second.volume_mm3
    return 2 * shared_fraction(first, second) * min(volumes) / sum(volumes)


def _region_of(site: Site, around: Surroundings, geometry: Geometry) -> Region | None:
    """The site on the follow-up's voxels. The transform is inverted on a small grid between."""
    moved, step_mm = around.moved_mm[site.mask], around.grid.step_mm
    grid = Grid.covering(moved.min(axis=0) - step_mm, moved.max(axis=0) + step_mm, step_mm)
    share = _read(site.mask, around.grid, around.transform.to_baseline(grid.points_mm()))
    ijk = geometry.mm_to_ijk(corners(grid.origin_mm, grid.end_mm))
    low = np.maximum(np.floor(ijk.min(axis=0)), 0).astype(int)
    high = np.minimum(np.ceil(ijk.max(axis=0)) + 1, geometry.size_ijk).astype(int)
    if (high <= low).any():
        return None
    planes = []
    for k in range(low[2], high[2]):
        plane_ijk = np.stack(np.meshgrid(*map(np.arange, low[:2], high[:2]), k), axis=-1)[:, :, 0]
        planes.append(_read(share, grid, geometry.ijk_to_mm(plane_ijk)) >= 0.5)
    voxels = np.array(planes)
    if not voxels.any():  # The site is thinner than a slice, and lies between two.
        nearest = np.rint(geometry.mm_to_ijk(moved)).astype(int).clip(low, high - 1) - low
        voxels[*nearest.T[::-1]] = True
    return Region.from_mask(geometry, voxels, low[::-1])


def _read(values: np.ndarray, grid: Grid, points_mm: Floats) -> Floats:
    zyx = np.moveaxis((points_mm - grid.origin_mm)[..., ::-1] / grid.step_mm, -1, 0)
    return ndimage.map_coordinates(values, zyx, np.float32, order=1)
