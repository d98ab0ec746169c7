"""Visits with known truth, made from a real CT: lesions are inserted, then the scan is changed.

A follow-up is the same CT bent by a smooth field and a breath, turned, moved up to a metre, cut
short, re-sliced to 5 mm, and given other noise and contrast.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

from meaformer import Geometry, Volume
from meaformer.lib.core.region import Region
from meaformer.lib.tracking.registration.grid import sample

SLICE_MM = 5.0
SITE_STRIDE = 4


@dataclass(frozen=True)
class Blob:
    """A lobulated ellipsoid. `center_mm` is in the frame of the real CT."""

    organ: str
    center_mm: np.ndarray
    radius_mm: float
    axes: np.ndarray
    hu: float

    def scaled(self, factor):
        return replace(self, radius_mm=self.radius_mm * factor)


@dataclass(frozen=True)
class Motion:
    """Says where in the real CT each follow-up point comes from."""

    pivot_mm: np.ndarray
    shift_mm: np.ndarray
    linear: np.ndarray
    waves: np.ndarray
    """`[wave, 7]`: a wave vector, a phase and an amplitude vector."""
    breath_mm: float

    @classmethod
    def draw(cls, rng, pivot_mm):
        turn = Rotation.from_rotvec(rng.normal(0, np.radians(2.5), 3)).as_matrix()
        waves = np.column_stack(
            [rng.normal(0, 1 / 55, (6, 3)), rng.uniform(0, 7, 6), rng.normal(0, 2.2, (6, 3))]
        )
        shift_mm = rng.uniform(-1, 1, 3) * (40, 40, 1000)
        linear = turn * rng.uniform(0.96, 1.04, 3)
        return cls(pivot_mm, shift_mm, linear, waves, rng.uniform(-20, 20))

    def source_mm(self, points_mm):
        local = (points_mm - self.shift_mm - self.pivot_mm) @ self.linear.T
        bent = local + np.sin(local @ self.waves[:, :3].T + self.waves[:, 3]) @ self.waves[:, 4:]
        bent[..., 2] += self.breath_mm * np.exp(-((local / (130, 100, 90)) ** 2).sum(axis=-1))
        return bent + self.pivot_mm

    def move_mm(self, points_mm):
        moved = np.asarray(points_mm) + self.shift_mm
        for _ in range(100):
            moved = moved + 0.5 * (points_mm - self.source_mm(moved))
        return moved


def cropped_to_body(volume):
    rows, columns = np.nonzero(ndimage.binary_opening((volume.hu > -300).any(axis=0), iterations=5))
    j, i = max(rows.min() - 12, 0), max(columns.min() - 12, 0)
    hu = volume.hu[:, j : rows.max() + 12, i : columns.max() + 12]
    affine = volume.geometry.affine.copy()
    affine[:3, 3] = volume.geometry.ijk_to_mm((i, j, 0))
    return Volume(np.ascontiguousarray(hu), Geometry.from_affine(hu.shape, affine))


def organ_depths_mm(volume):
    """How deep each point of a thinned grid lies in the lungs and in the liver."""
    smooth = ndimage.uniform_filter(volume.hu.astype(np.float32), (1, 5, 5))
    smooth = smooth[:, ::SITE_STRIDE, ::SITE_STRIDE]
    spacing = volume.geometry.spacing_ijk_mm[::-1] * (1, SITE_STRIDE, SITE_STRIDE)
    body = np.array([ndimage.binary_fill_holes(plane) for plane in smooth > -400])
    # Closing takes the vessels into the lung, so that some lesions lie on one.
    lung = ndimage.binary_closing(body & (smooth < -600), iterations=2)
    solid = ndimage.binary_opening((smooth > 20) & (smooth < 170), iterations=3)
    solid[..., solid.shape[2] * 2 // 5 :] = False
    parts, _ = ndimage.label(solid)
    liver = parts == np.bincount(parts[parts > 0]).argmax()
    return {
        organ: ndimage.distance_transform_edt(np.pad(mask, 1), spacing)[1:-1, 1:-1, 1:-1]
        for organ, mask in (("lung", lung), ("liver", liver))
    }


def draw_blobs(rng, volume, depths_mm, count, keep_clear_mm=()):
    """Lesions 8 to 30 mm across: solid in the lung, 30 to 60 HU darker than the liver."""
    blobs, taken = [], list(keep_clear_mm)
    for _ in range(50 * count):
        organ, radius_mm = rng.choice(list(depths_mm)), np.exp(rng.uniform(np.log(4), np.log(15)))
        sites = np.argwhere(depths_mm[organ] > radius_mm + (1 if organ == "lung" else 5))
        if not len(sites) or len(blobs) == count:
            continue
        k, j, i = rng.choice(sites) * (1, SITE_STRIDE, SITE_STRIDE)
        center_mm = volume.geometry.ijk_to_mm((i, j, k))
        if all(np.linalg.norm(center_mm - other) > 2 * radius_mm + 25 for other in taken):
            around_hu = np.median(volume.hu[k, j - 8 : j + 9, i - 8 : i + 9])
            hu = rng.uniform(0, 50) if organ == "lung" else around_hu - rng.uniform(30, 60)
            axes = Rotation.random(random_state=rng).as_matrix() / rng.uniform(0.8, 1.2, (3, 1))
            blobs.append(Blob(str(organ), center_mm, radius_mm, axes, hu))
            taken.append(center_mm)
    return blobs


def _share_of_voxels(blob, geometry):
    """A box around the blob, and how much of each voxel in it the blob fills."""
    center = geometry.mm_to_ijk(blob.center_mm)
    reach = (1.5 * blob.radius_mm + 4) / geometry.spacing_ijk_mm
    low = np.maximum(center - reach, 0).astype(int)
    high = np.minimum(center + reach + 1, geometry.size_ijk).astype(int)
    box = tuple(map(slice, low[::-1], high[::-1]))
    ijk = np.moveaxis(np.mgrid[box][::-1], 0, -1)
    shares = [_inside(blob, geometry.ijk_to_mm(ijk + offset)) for offset in _SUBSLICES]
    return box, np.mean(shares, axis=0)


def true_region(blob, geometry):
    box, share = _share_of_voxels(blob, geometry)
    return Region.from_mask(geometry, share >= 0.5, [side.start for side in box])


def with_blobs(volume, blobs):
    """The lesions keep the fine noise of the tissue that they replace."""
    hu, geometry = volume.hu.copy(), volume.geometry
    for blob in blobs:
        box, share = _share_of_voxels(blob, geometry)
        old = hu[box].astype(float)
        grain = np.clip(old - ndimage.median_filter(old, (1, 5, 5)), -40, 40)
        hu[box] = np.rint(old + share * (blob.hu + grain - old))
    return Volume(hu, geometry)


_SUBSLICES = np.outer([-1 / 3, 0, 1 / 3], [0, 0, 1])


def _inside(blob, points_mm):
    local = (points_mm - blob.center_mm) @ blob.axes.T
    distance = np.linalg.norm(local, axis=-1) + 1e-6
    lobes = 1 + 0.08 * np.cos(4 * local / distance[..., None]).sum(axis=-1)
    return np.clip(0.5 + (blob.radius_mm * lobes - distance) / 1.5, 0, 1)


def follow_up_of(rng, volume, kept=(0.6, 0.95)):
    """A follow-up of `volume` over a share of its length, and the motion between them."""
    geometry = volume.geometry
    low, high = geometry.ijk_to_mm([(0, 0, 0), np.array(geometry.size_ijk) - 1])
    motion = Motion.draw(rng, (low + high) / 2)
    length_mm = (high[2] - low[2]) * rng.uniform(*kept)
    start_mm = low + np.array([0, 0, rng.uniform(0, high[2] - low[2] - length_mm)])
    pixel_mm = geometry.spacing_ijk_mm[0] * rng.uniform(0.95, 1.2)
    columns, rows = ((high - low)[:2] / pixel_mm).astype(int)
    shape = (int(length_mm / SLICE_MM), rows, columns)
    scanned = Geometry.from_spacing(
        shape, (pixel_mm, pixel_mm, SLICE_MM), start_mm + motion.shift_mm
    )

    source = torch.from_numpy(volume.hu).clamp(min=-1024).float()[None]
    lattice = [np.linspace(0, size - 1, size // 6) for size in (columns, rows)]
    planes = []
    for k in range(shape[0]):
        ijk = np.stack(np.meshgrid(*lattice, [k - 0.25, k + 0.25]), axis=-1)
        read_ijk = geometry.mm_to_ijk(motion.source_mm(scanned.ijk_to_mm(ijk)))
        read = torch.tensor(read_ijk / (np.array(geometry.size_ijk) - 1) * 2 - 1).float()
        read = torch.nn.functional.interpolate(
            read.permute(2, 3, 0, 1), shape[1:], mode="bilinear", align_corners=True
        )
        planes.append(sample(source, read.movedim(1, -1))[0].mean(dim=0).numpy())
    hu = np.array(planes)
    hu += rng.uniform(-0.3, 0.4) * np.clip(hu, 0, 200) + rng.uniform(-10, 10)
    hu += rng.uniform(5, 20) * rng.standard_normal(shape, np.float32)
    return Volume(np.rint(hu).astype(np.int16), scanned), motion
