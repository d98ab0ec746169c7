"""Ways to change a scan whose effect on every position is known."""

import numpy as np

from meaformer import Geometry, Volume
from meaformer.lib.core.evolution import Finding, Status
from meaformer.lib.measuring.masks import measure_region


def slices_of(volume, kept):
    """`kept` indexes the slices, and may leave gaps."""
    old, hu = volume.geometry, volume.hu[kept]
    origins = old.slice_origins_mm[kept]
    return Volume(
        hu, Geometry(hu.shape, old.i_step_mm, old.j_step_mm, origins, old.slice_thickness_mm)
    )


def stored_sagittally(volume):
    """The same voxels at the same places, with the axes swapped and one reversed."""
    hu = volume.hu[::-1].transpose(2, 0, 1)
    affine = volume.geometry.affine[:, [1, 2, 0, 3]] * (1, -1, 1, 1)
    affine[:3, 3] = volume.geometry.ijk_to_mm((0, 0, len(volume.hu) - 1))
    return Volume(hu, Geometry.from_affine(hu.shape, affine))


def with_ball(volume, center_mm, radius_mm, hu):
    geometry = volume.geometry
    low = (
        (geometry.mm_to_ijk(center_mm) - radius_mm / geometry.spacing_ijk_mm - 2)
        .clip(0)
        .astype(int)
    )
    high = low + (2 * radius_mm / geometry.spacing_ijk_mm + 5).astype(int)
    box = tuple(map(slice, low[::-1], np.minimum(high, geometry.size_ijk)[::-1]))
    points = geometry.ijk_to_mm(np.moveaxis(np.mgrid[box][::-1], 0, -1))
    changed = volume.hu.copy()
    changed[box][np.linalg.norm(points - center_mm, axis=-1) <= radius_mm] = hu
    return Volume(changed, geometry)


def true_findings(visit, names=None):
    """The visit's true outlines, under their names."""
    return [
        Finding(name, Status.MEASURED, lesion.center_mm, measure_region(lesion.region))
        for name, lesion in visit.lesions.items()
        if names is None or name in names
    ]


def events(links):
    return {(link.source, link.target, link.event.value) for link in links}
