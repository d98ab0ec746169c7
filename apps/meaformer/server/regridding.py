"""A saved read, on an image that may have changed since it was saved."""

import dataclasses

import numpy as np

from meaformer.lib.core.evolution import Finding, Status
from meaformer.lib.core.geometry import POSITION_TOLERANCE_MM, Geometry
from meaformer.lib.core.lesion import Lesion
from meaformer.lib.core.region import Region
from meaformer.lib.core.volume import Volume
from meaformer.lib.io.limits import AIR_HU
from meaformer.lib.store.reads import SavedRead, Scan

CHANGED = "The image has changed since this lesion was saved. Measure it again."


def on_scan(saved: SavedRead, scan: Scan) -> SavedRead:
    """A lesion whose slices are all still there moves with them. Any other loses its outline."""
    same_scan = saved.scan.fingerprint == scan.fingerprint
    if same_scan and saved.scan.geometry.same_grid(scan.geometry):
        return saved

    def moved(finding: Finding) -> Finding:
        if not finding.lesion:
            return finding
        if same_scan and (lesion := _on_grid(finding.lesion, scan.geometry)):
            return dataclasses.replace(finding, lesion=lesion)
        return dataclasses.replace(finding, status=Status.NOT_ASSESSED, lesion=None, note=CHANGED)

    visit = saved.read.visit
    visit = dataclasses.replace(visit, findings=tuple(map(moved, visit.findings)))
    return dataclasses.replace(saved, read=dataclasses.replace(saved.read, visit=visit), scan=scan)


def as_saved(volume: Volume, scan: Scan, saved: Scan) -> Volume:
    """`volume`, which is `scan`, on the grid of an older save. What it has lost since is air."""
    now, then, same_scan = scan.geometry, saved.geometry, saved.fingerprint == scan.fingerprint
    if same_scan and then.same_grid(now):
        return volume
    hu = np.full(then.shape_kji, AIR_HU, np.int16)
    same_pixels = np.allclose([now.i_step_mm, now.j_step_mm], [then.i_step_mm, then.j_step_mm])
    if same_scan and same_pixels and now.shape_kji[1:] == then.shape_kji[1:]:
        places_mm = then.slice_origins_mm
        k = np.rint(now.mm_to_ijk(places_mm)[:, 2]).astype(int).clip(0, len(volume.hu) - 1)
        kept = np.abs(now.slice_origins_mm[k] - places_mm).max(axis=1) <= POSITION_TOLERANCE_MM
        hu[kept] = volume.hu[k[kept]]
    return Volume(hu, then)


def _on_grid(lesion: Lesion, geometry: Geometry) -> Lesion | None:
    region = lesion.region
    k, j, i = region.corner_kji
    slices, rows, columns = region.voxels.shape
    corners = np.meshgrid([i, i + columns - 1], [j, j + rows - 1], np.arange(k, k + slices))
    before = np.stack(corners, axis=-1).reshape(-1, 3)
    places_mm = region.geometry.ijk_to_mm(before)
    shift = round(geometry.mm_to_ijk(places_mm[0])[2]) - k
    after = before + np.array([0, 0, shift])
    apart_mm = np.abs(geometry.ijk_to_mm(after) - places_mm).max()
    if apart_mm > POSITION_TOLERANCE_MM or not geometry.contains_ijk(after).all():
        return None
    return Lesion(
        Region(geometry, (k + shift, j, i), region.voxels),
        dataclasses.replace(lesion.measurement, slice=lesion.slice + shift),
        lesion.model_version,
    )
