"""A lesion on its axial slice, as a radiologist sees it: the patient's right is on the left."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from meaformer.lib.core.axial import AxialView
from meaformer.lib.core.geometry import Floats
from meaformer.lib.core.lesion import Flag, Lesion
from meaformer.lib.core.volume import Volume
from meaformer.lib.measuring.diameters import outlines

SMALLEST_SIDE_MM = 60
OUTLINE, LONG_AXIS, SHORT_AXIS, WARNING = "#ff5a5f", "#ffd23f", "#4dd8ff", "#b3261e"

_AIR_HU = -1024
_SHADE = (0, 0, 0, 170)
# Pillow draws lines with hard edges, so they are drawn larger and then reduced.
_OVERSAMPLING = 2


class Window(NamedTuple):
    name: str
    level_hu: int
    width_hu: int


LUNG = Window("lung", -600, 1500)
SOFT_TISSUE = Window("soft tissue", 50, 400)
BONE = Window("bone", 400, 1800)


def lesion_png(volume: Volume, lesion: Lesion, side_mm: float | None = None) -> bytes:
    """The measured slice with the outline, both axes and a scale bar, `side_mm` across."""
    file = io.BytesIO()
    draw_lesion(volume, lesion, side_mm or fitting_side_mm(lesion)).save(
        file, "PNG", compress_level=3
    )
    return file.getvalue()


def fitting_side_mm(lesion: Lesion) -> float:
    return max(SMALLEST_SIDE_MM, 1.7 * lesion.long_axis_mm)


def fitting_window(volume: Volume, lesion: Lesion) -> Window:
    inside_hu = np.median(volume.hu[lesion.region.box][lesion.region.voxels])
    if inside_hu > 300:
        return BONE
    center_mm = lesion.measurement.long_axis.ends_mm.mean(axis=0)
    around_hu = _Plane(volume, center_mm, 1.3 * lesion.long_axis_mm + 6, 32).hu()
    return LUNG if inside_hu < -200 or np.mean(around_hu < -500) > 0.2 else SOFT_TISSUE


def draw_lesion(
    volume: Volume, lesion: Lesion, side_mm: float, pixels: int = 512, window: Window | None = None
) -> Image.Image:
    long_axis, short_axis = lesion.measurement.long_axis, lesion.measurement.short_axis
    plane = _Plane(volume, long_axis.ends_mm.mean(axis=0), side_mm, pixels * _OVERSAMPLING)
    canvas = _Canvas(plane, window or fitting_window(volume, lesion))
    for line_mm in plane.outlines_mm(lesion):
        canvas.line(plane.mm_to_pixels(line_mm), OUTLINE)
    for row, (axis, colour) in enumerate([(long_axis, LONG_AXIS), (short_axis, SHORT_AXIS)]):
        canvas.line(plane.mm_to_pixels(axis.ends_mm), colour)
        # Rounded twice, as the stored number is in the text beside the picture.
        canvas.text((0.03, 0.03 + 0.085 * row), f"{round(axis.length_mm, 2):.1f} mm", colour, "lt")
    if Flag.NEEDS_REVIEW in lesion.flags:
        canvas.badge("CHECK")
    return canvas.finish()


def draw_site(
    volume: Volume, center_mm: Floats, side_mm: float, pixels: int, window: Window
) -> Image.Image:
    """Where a lesion was looked for, with a cross that leaves the spot itself clear."""
    plane = _Plane(volume, center_mm, side_mm, pixels * _OVERSAMPLING)
    canvas = _Canvas(plane, window)
    for direction in ((1, 0), (-1, 0), (0, 1), (0, -1)):
        canvas.line(np.outer([0.1, 0.17], direction) * plane.pixels + plane.pixels / 2, LONG_AXIS)
    return canvas.finish()


class _Plane:
    """A square of the axial slice through `center_mm`, upright however the file's rows run."""

    def __init__(self, volume: Volume, center_mm: Floats, side_mm: float, pixels: int) -> None:
        self.side_mm, self.pixels = side_mm, pixels
        self._view = AxialView(volume.geometry)
        geometry = self._view.geometry
        center_ijk = geometry.mm_to_ijk(center_mm)
        self._center_ij = center_ijk[:2]
        self._k = int(np.clip(np.rint(center_ijk[2]), 0, geometry.shape_kji[0] - 1))
        self._slice_hu = self._view.from_source(volume.hu)[self._k]
        self._center_mm = geometry.ijk_to_mm([*self._center_ij, self._k])
        right = np.array([1.0, 0, 0]) - geometry.normal[0] * geometry.normal
        right /= np.linalg.norm(right)
        self._pixels_per_mm = np.array([right, np.cross(geometry.normal, right)]) * pixels / side_mm

    def mm_to_pixels(self, points_mm: Floats) -> Floats:
        return (points_mm - self._center_mm) @ self._pixels_per_mm.T + self.pixels / 2

    def hu(self, reduced_by: int = 1) -> Floats:
        geometry, size = self._view.geometry, self.pixels // reduced_by
        steps_mm = np.column_stack([geometry.i_step_mm, geometry.j_step_mm])
        to_ij = np.linalg.inv(self._pixels_per_mm @ steps_mm) * reduced_by
        # Pillow counts from a pixel's corner, and a geometry from its centre.
        corner_ij = self._center_ij + 0.5 - to_ij @ [size / 2, size / 2]
        source = Image.fromarray(np.maximum(self._slice_hu, _AIR_HU).astype(np.float32, order="C"))
        return np.asarray(
            source.transform(
                (size, size),
                Image.Transform.AFFINE,
                np.column_stack([to_ij, corner_ij]).ravel().tolist(),
                Image.Resampling.BICUBIC,
                fillcolor=_AIR_HU,
            )
        )

    def outlines_mm(self, lesion: Lesion) -> list[Floats]:
        region = self._view.from_source_region(lesion.region)
        k, j, i = region.corner_kji
        if not k <= self._k < k + len(region.voxels):
            return []
        lines = outlines(region.voxels[self._k - k].astype(np.float32) - 0.5)
        to_mm = self._view.geometry.ijk_to_mm
        return [to_mm(np.insert(line + np.array([i, j]), 2, self._k, axis=1)) for line in lines]


class _Canvas:
    def __init__(self, plane: _Plane, window: Window) -> None:
        self._plane, self._size = plane, plane.pixels
        grey = (plane.hu(_OVERSAMPLING) - window.level_hu) / window.width_hu + 0.5
        slice_ = Image.fromarray((grey.clip(0, 1) * 255).round().astype(np.uint8))
        self._image = slice_.resize((self._size,) * 2, Image.Resampling.NEAREST).convert("RGB")
        self._pen = ImageDraw.Draw(self._image, "RGBA")
        self._stroke = max(4, self._size // 220)
        self._font = ImageFont.load_default(self._size // 14)
        self._small_font = ImageFont.load_default(self._size // 18)
        self.text((0.03, 0.5), "R", "white", "lm", small=True)
        self.text((0.5, 0.03), "A", "white", "mt", small=True)
        self.text((0.03, 0.96), f"{window.name} window", "white", "ls", small=True)

    def line(self, points: Floats, colour: str) -> None:
        for ink, width in ((_SHADE, self._stroke + 2), (colour, self._stroke)):
            self._pen.line(points.ravel().tolist(), ink, width, joint="curve")

    def text(
        self, at: tuple[float, float], text: str, colour: str, anchor: str, small: bool = False
    ) -> None:
        font = self._small_font if small else self._font
        place = (at[0] * self._size, at[1] * self._size)
        left, top, right, bottom = self._pen.textbbox(place, text, font, anchor)
        margin = self._stroke * 1.5
        self._pen.rectangle([left - margin, top - margin, right + margin, bottom + margin], _SHADE)
        self._pen.text(place, text, colour, font, anchor)

    def badge(self, text: str) -> None:
        self._pen.rectangle([0.72 * self._size, 0, self._size, 0.1 * self._size], WARNING)
        self._pen.text((0.86 * self._size, 0.05 * self._size), text, "white", self._font, "mm")

    def finish(self) -> Image.Image:
        side_mm = self._plane.side_mm
        bar_mm = max([1, *(mm for mm in (5, 10, 20, 50, 100) if mm <= side_mm / 4)])
        box = np.array([0.96 - bar_mm / side_mm, 0.95, 0.96, 0.96]) * self._size
        self._pen.rectangle((box + np.array([-2, -2, 2, 2])).tolist(), "black")
        self._pen.rectangle(box.tolist(), "white")
        self.text((0.96, 0.93), f"{bar_mm} mm", "white", "rs", small=True)
        return self._image.reduce(_OVERSAMPLING)
