"""A saved read, on an image that may have changed since it was saved."""

import dataclasses

import numpy as np

from meaformer.lib.core.evolution import Finding, Status
from meaformer.lib.core.geometry import POSITION_TOLERANCE_MM, Geometry
from meaformer.lib.core.lesion import Lesion
from meaformer.lib.core.region import Region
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
