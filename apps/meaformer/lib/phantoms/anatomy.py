"""A chest and upper abdomen in the portal venous phase, as a function of position.

Positions are LPS millimetres in the body's own frame, whose origin is near the heart. A *depth*
is roughly the distance inside a shape, and is negative outside it.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Field = NDArray[np.float32]
Triple = tuple[float, float, float]

AIR, LUNG, FAT, FLUID, MUSCLE, CARTILAGE = -1000, -850, -100, 15, 50, 95
LIVER, SPLEEN, KIDNEY, BLOOD, MARROW, CORTEX = 112, 125, 175, 185, 190, 720
VERTEBRA_PITCH_MM = 26
_TUBE = 1e4
_HEART = ((20, -30, -18), (58, 46, 52))

# Ellipsoids as (centre, radii, HU), each painted over those before it.
_ORGANS: tuple[tuple[Triple, Triple, int], ...] = (
    ((86, 38, -118), (27, 38, 46), SPLEEN),
    ((56, -22, -116), (33, 34, 42), MUSCLE + 20),  # stomach
    ((56, -22, -116), (28, 29, 37), FLUID),
    ((56, -38, -114), (19, 11, 22), AIR),
    ((52, 50, -200), (22, 23, 48), KIDNEY),
    ((-52, 56, -212), (22, 21, 48), KIDNEY),
    ((18, 4, -160), (44, 10, 13), 95),  # pancreas
    ((72, -34, -185), (17, 19, 24), MUSCLE),  # colon
    ((72, -37, -185), (13, 13, 20), -800),
    (*_HEART, 85),
    ((40, -28, -26), (25, 25, 31), BLOOD),  # left ventricle
    ((6, -52, -24), (22, 15, 30), BLOOD - 30),  # right ventricle
    ((-18, -24, -18), (17, 21, 28), BLOOD - 30),  # right atrium
    ((8, 0, 4), (26, 14, 19), BLOOD),  # left atrium
    ((-5, -36, 36), (15, 15, 46), BLOOD),  # ascending aorta
    ((14, -8, 72), (13, 42, 13), BLOOD),  # aortic arch
    ((24, -28, 34), (12, 17, 20), BLOOD - 15),  # pulmonary trunk
    ((2, -4, 30), (52, 9, 9), BLOOD - 15),  # pulmonary arteries
    ((-27, -34, 44), (8, 9, 62), BLOOD - 20),  # superior vena cava
    ((-22, 16, -150), (12, 10, 120), BLOOD - 35),  # inferior vena cava
    ((21, 29, -140), (11, 11, 190), BLOOD),  # descending aorta
    ((21, 28, 5), (13, 13, 78), BLOOD),
    ((13, -16, 115), (5, 5, 50), BLOOD),  # the arch's branches
    ((20, 4, 115), (5, 5, 50), BLOOD),
    ((1, 26, 40), (7, 5, 135), MUSCLE - 10),  # oesophagus
    ((-4, 8, 130), (11, 11, 88), MUSCLE),  # trachea
    ((-4, 8, 130), (9, 9, 85), AIR),
    ((-3, 11, 46), (36, 5, 6), AIR),  # main bronchi
    ((0, -95, 30), (16, 6, 85), CORTEX - 150),  # sternum
    ((0, -95, 30), (13, 3.5, 80), MARROW),
)


def _ellipsoid_depth(x: Field, y: Field, z: Field, center: Triple, radii: Triple) -> Field:
    u, v, w = ((axis - at) / size for axis, at, size in zip((x, y, z), center, radii, strict=True))
    return (1 - np.sqrt(u * u + v * v + w * w)) * min(radii)


def _rounded_depth(*walls: Field) -> Field:
    """The depth inside all the walls, by a soft minimum that rounds the corners between them."""
    return -4 * np.log(sum(np.exp(np.clip(wall / -4, -20, 20)) for wall in walls))


def _body_depth(x: Field, y: Field, z: Field) -> Field:
    waist = 1 - 4e-7 * (z - 20) ** 2
    u, v = (x / 166) ** 2, (y / 117) ** 2
    return (waist - np.sqrt(u + v - 0.3 * u * v / (1 + 0.1 * (u + v)))) * 138


def _cavity_depth(body: Field, z: Field) -> Field:
    return body - 31 - 0.0042 * np.maximum(z - 25, 0) ** 2


def _diaphragm_height(x: Field, y: Field, z: Field) -> Field:
    """Height above the two domes, of which the right is the higher."""
    return z + 44 + 0.11 * x + 0.0055 * ((np.abs(x) - 48) ** 2 + (y + 12) ** 2)


def _lung_depth(x: Field, y: Field, z: Field, cavity: Field, height: Field) -> Field:
    mediastinum = (
        np.abs(x - 0.12 * np.maximum(y, 0))
        - 37
        + 0.005 * (y + 8) ** 2 / (1 + 0.6 * np.clip(y, 0, 1))
    )
    around_heart = -4 - _ellipsoid_depth(x, y, z, *_HEART)
    return _rounded_depth(cavity, height, mediastinum, around_heart, 128 - z)


def _liver_depth(x: Field, y: Field, z: Field, cavity: Field, height: Field) -> Field:
    underside = 0.55 * (z + 122) - 0.62 * x - 0.42 * y + 5 * np.sin((y - 0.6 * x + 0.5 * z) / 19)
    beside_spine = np.sqrt(x * x + (y - 52) ** 2) - 36
    return _rounded_depth(cavity - 2, -height - 1, underside, beside_spine, z + 186)


def organ_depth(organ: str, x: Field, y: Field, z: Field) -> Field:
    """How deep each point lies in the "lung" or the "liver"."""
    depth = {"lung": _lung_depth, "liver": _liver_depth}[organ]
    return depth(x, y, z, _cavity_depth(_body_depth(x, y, z), z), _diaphragm_height(x, y, z))


class _Slice:
    """Paints shapes with soft edges on the pixels at `x`, `y`, `z`."""

    def __init__(self, x: Field, y: Field, z: Field, edge_mm: float) -> None:
        self.x, self.y, self.z, self.edge_mm = x, y, z, edge_mm
        self.hu = np.full_like(x, AIR)
        self._x_range, self._y_range = (x.min(0), x.max(0)), (y.min(1), y.max(1))
        self.lowest_mm, self.highest_mm = float(z.min()), float(z.max())

    def paint(self, depth: Field, hu: float | Field, box: tuple[slice, ...] = ()) -> None:
        self.hu[box] += np.clip(depth / self.edge_mm + 0.5, 0, 1) * (hu - self.hu[box])

    def box_around(self, center: Triple, radii: Triple) -> tuple[slice, ...] | None:
        reach = np.add(radii, self.edge_mm * np.divide(radii, min(radii)))
        low, high = center - reach, center + reach
        if high[2] < self.lowest_mm or low[2] > self.highest_mm:
            return None
        return tuple(
            slice(np.searchsorted(most, low[axis]), np.searchsorted(least, high[axis]))
            for axis, (least, most) in ((1, self._y_range), (0, self._x_range))
        )

    def paint_ellipsoid(self, center: Triple, radii: Triple, hu: float) -> None:
        if box := self.box_around(center, radii):
            depth = _ellipsoid_depth(self.x[box], self.y[box], self.z[box], center, radii)
            self.paint(depth, hu, box)


def _from_nearest_level(z: NDArray[Any]) -> Field:
    levels = z / VERTEBRA_PITCH_MM
    return np.abs(levels - np.rint(levels)) * VERTEBRA_PITCH_MM


def _paint_ribs(canvas: _Slice, cavity: Field) -> None:
    x, y, z = canvas.x, canvas.y, canvas.z
    level = z - 0.4 * y + 30  # each rib falls towards the front
    rib = 4.2 - np.sqrt((cavity + 5) ** 2 + (0.62 * _from_nearest_level(level)) ** 2)
    # The cage opens downwards at the front, where cartilage joins it to the sternum.
    from_sternum = np.abs(x) + np.maximum(y + 30, 0) * 3
    from_spine = np.abs(x) - 24 + np.maximum(-y, 0)
    rib = np.minimum(rib, np.minimum(from_sternum + 1.1 * (z + 55), from_spine))
    bone = np.minimum(rib, from_sternum - 52)
    canvas.paint(rib, CARTILAGE)
    canvas.paint(bone, CORTEX)
    canvas.paint(bone - 2, MARROW + 60)


def _paint_spine(canvas: _Slice) -> None:
    box = canvas.box_around((0, 70, 0), (42, 46, _TUBE)) or ()
    x, y, z = canvas.x[box], canvas.y[box] - 1.2e-4 * canvas.z[box] ** 2, canvas.z[box]
    from_middle = _from_nearest_level(z)
    column = 17.5 - 0.008 * z - np.sqrt((0.88 * x) ** 2 + (y - 54) ** 2)
    canal = 8 - np.sqrt(x * x + (y - 79) ** 2)
    spinous = np.minimum(3 - np.abs(x), 10 - np.abs(y - 96))
    transverse = np.minimum(3.5 - np.abs(y - 82 - 0.25 * np.abs(x)), 30 - np.abs(x))
    arch = np.minimum(np.maximum.reduce([canal + 5, spinous, transverse]), 8 - from_middle)
    vertebra = np.maximum(np.minimum(column, 10.5 - from_middle), arch)
    canvas.paint(column, CARTILAGE - 15, box)
    canvas.paint(vertebra, CORTEX - 120, box)
    canvas.paint(vertebra - 1.8, MARROW, box)
    canvas.paint(canal, FLUID + 15, box)


def draw_slice(x: Field, y: Field, z: Field, edge_mm: float) -> Field:
    """HU at the `[j, i]` pixels of a roughly axial slice, without vessels, lesions or noise."""
    canvas = _Slice(x, y, z, edge_mm)
    body = _body_depth(x, y, z)
    cavity, height = _cavity_depth(body, z), _diaphragm_height(x, y, z)
    ripple = np.sin(x / 17 + z / 41) * np.sin(y / 13 - z / 29)
    canvas.paint(body, MUSCLE - 20)
    canvas.paint(body - 2, FAT)
    canvas.paint(body - 12 - 2 * ripple, MUSCLE)
    between_muscles = 0.22 * (body - cavity - 27) * (0.6 + ripple)
    canvas.paint(between_muscles - np.abs(cavity + 0.42 * (body - cavity)), FAT + 20)
    shoulder = np.minimum(y - 35, np.minimum(np.abs(x), z) - 58)
    canvas.paint(np.minimum(3 - np.abs(body - 19), 0.2 * shoulder), CORTEX - 200)
    canvas.paint(cavity, FAT)
    if height.max() > -edge_mm:
        # Lung is denser towards the back, where blood pools.
        canvas.paint(_lung_depth(x, y, z, cavity, height), LUNG + 0.35 * y + 12 * ripple)
    if height.min() < edge_mm:
        canvas.paint(np.minimum(cavity, 2 - np.abs(height + 2)), MUSCLE)
        canvas.paint(_liver_depth(x, y, z, cavity, height), LIVER + 2 * ripple)
    for center, radii, hu in _ORGANS:
        canvas.paint_ellipsoid(center, radii, hu)
    _paint_ribs(canvas, cavity)
    _paint_spine(canvas)
    return canvas.hu
