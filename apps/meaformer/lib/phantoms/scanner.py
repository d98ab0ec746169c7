"""Turns a posed body into CT voxels, with partial volume, blur and noise."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import correlate1d

from meaformer.lib.core.geometry import Floats, Geometry, Shape
from meaformer.lib.core.region import Region
from meaformer.lib.phantoms.anatomy import draw_slice
from meaformer.lib.phantoms.deformation import Pose
from meaformer.lib.phantoms.vessels import Vessel

FIELD_OF_VIEW_MM = 360
SCAN_LENGTH_MM = 320
_KNOTS = 33
_BLUR = (0.17, 0.66, 0.17)
_NOISE_GAIN = sum(weight**2 for weight in _BLUR)


def scan_geometry(shape_kji: Shape, center_mm: Floats, tilt_degrees: float) -> Geometry:
    slices, rows, columns = shape_kji
    tilt = np.radians(tilt_degrees)
    affine = np.eye(4)
    affine[0, 0] = FIELD_OF_VIEW_MM / columns
    affine[1:3, 1] = np.array([np.cos(tilt), -np.sin(tilt)]) * FIELD_OF_VIEW_MM / rows
    affine[2, 2] = SCAN_LENGTH_MM / slices
    affine[:3, 3] = np.round(center_mm - affine[:3, :3] @ (np.array(shape_kji[::-1]) - 1) / 2, 1)
    return Geometry.from_affine(shape_kji, affine)


class Scanner:
    """One acquisition: the body first, then what lies in it, then `finish`."""

    def __init__(self, geometry: Geometry, pose: Pose) -> None:
        self._geometry, self._pose = geometry, pose
        self._spacing_mm = geometry.spacing_ijk_mm
        self._pixel_mm = float(self._spacing_mm[:2].max())
        self._mm_to_ijk = np.linalg.inv(geometry.affine)[:3]
        self._hu = np.empty(geometry.shape_kji, np.int16)
        # A slice averages its whole thickness, which is sampled about as finely as a pixel.
        layers = int(np.ceil(self._spacing_mm[2] / self._pixel_mm))
        self._layers_k = (np.arange(layers) + 0.5) / layers - 0.5
        self._draw_body()

    def _draw_body(self) -> None:
        # The pose is smooth, so it is worked out at a few knots and interpolated between them.
        slices, rows, columns = self._geometry.shape_kji
        knots_j, knots_i = (np.linspace(0, size - 1, _KNOTS) for size in (rows, columns))
        spread_j, spread_i = (
            np.maximum(1 - np.abs(np.arange(size)[:, None] - knots) / knots[1], 0).astype("f4")
            for size, knots in ((rows, knots_j), (columns, knots_i))
        )
        for k in range(slices):
            knots_ijk = np.stack(np.broadcast_arrays(knots_i, knots_j[:, None], k), axis=-1)
            body_mm = self._pose.scan_to_body(self._geometry.ijk_to_mm(knots_ijk)).astype("f4")
            x, y, z = (spread_j @ body_mm[..., axis].copy() @ spread_i.T for axis in range(3))
            self._hu[k] = np.rint(draw_slice(x, y, z, self._pixel_mm))

    def _to_ijk(self, points_mm: Floats) -> Floats:
        return points_mm @ self._mm_to_ijk[:, :3].T + self._mm_to_ijk[:, 3]

    def _around(
        self, points_ijk: Floats, reach_mm: float
    ) -> tuple[tuple[slice, ...], Floats, Floats, Floats]:
        """A box round the points, and millimetres from the first along i, j and k.

        The last three broadcast to `[layer, k, j, i]`.
        """
        reach = (reach_mm + self._pixel_mm) / self._spacing_mm
        size = self._geometry.size_ijk
        low = np.clip(np.rint(points_ijk.min(axis=0) - reach), 0, size).astype(int)
        high = np.clip(np.rint(points_ijk.max(axis=0) + reach) + 1, 0, size).astype(int)
        i, j, k = (np.arange(low[axis], high[axis]) - points_ijk[0, axis] for axis in range(3))
        k = (k + self._layers_k[:, None])[..., None, None]
        box = tuple(slice(low[axis], high[axis]) for axis in (2, 1, 0))
        step_i, step_j, step_k = self._spacing_mm
        return box, i * step_i, j[:, None] * step_j, k * step_k

    def _fill(self, box: tuple[slice, ...], depth_mm: Floats, hu: int, most: float = 1) -> Floats:
        share = np.clip(depth_mm / self._pixel_mm + 0.5, 0, most).mean(axis=0)
        self._hu[box] += np.rint(share * (hu - self._hu[box])).astype(np.int16)
        return share

    def draw_vessels(self, vessels: Sequence[Vessel]) -> None:
        ends_mm = self._pose.body_to_scan([vessel.ends_mm for vessel in vessels])
        for vessel, ends_ijk in zip(vessels, self._to_ijk(ends_mm), strict=True):
            box, u, v, w = self._around(ends_ijk, vessel.radius_mm)
            run = (ends_ijk[1] - ends_ijk[0]) * self._spacing_mm
            along = np.clip((u * run[0] + v * run[1] + w * run[2]) / (run @ run), 0, 1)
            squared = sum((axis - along * run[n]) ** 2 for n, axis in enumerate((u, v, w)))
            fills_pixel = min(1, np.pi * (vessel.radius_mm / self._pixel_mm) ** 2)
            self._fill(box, vessel.radius_mm - np.sqrt(squared), vessel.hu, fills_pixel)

    def draw_lesion(
        self, center_mm: Floats, long_mm: float, short_mm: float, angle_degrees: float, hu: int
    ) -> Region:
        """Draw an ellipsoid, and return the voxels that it fills at least half of."""
        box, u, v, w = self._around(self._to_ijk(center_mm[None]), long_mm / 2)
        cos, sin = np.cos(np.radians(angle_degrees)), np.sin(np.radians(angle_degrees))
        axes = (u * cos + v * sin, v * cos - u * sin, w)
        radii = (long_mm / 2, short_mm / 2, short_mm / 2)
        level = np.sqrt(sum((axis / r) ** 2 for axis, r in zip(axes, radii, strict=True))) + 1e-9
        slope = (
            np.sqrt(sum((axis / r**2) ** 2 for axis, r in zip(axes, radii, strict=True))) + 1e-10
        )
        share = self._fill(box, (1 - level) * level / slope, hu)
        corner_kji = [axis.start for axis in box]
        return Region.from_mask(self._geometry, share >= min(0.5, share.max()), corner_kji)

    def finish(self, random: np.random.Generator, noise_hu: float) -> NDArray[np.int16]:
        """Noise goes in before the blur, so that it has a scanner's grain."""
        for image in self._hu:
            noisy = image + random.standard_normal(image.shape, "f4") * (noise_hu / _NOISE_GAIN)
            blurred = correlate1d(correlate1d(noisy, _BLUR, axis=0), _BLUR, axis=1)
            image[:] = np.maximum(np.rint(blurred), -1024)
        return self._hu
