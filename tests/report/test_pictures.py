import io
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageColor

from meaformer import Geometry, Volume
from meaformer.lib.core.region import Region
from meaformer.lib.measuring.masks import measure_region
from meaformer.lib.report import pictures

SIDE_MM, PIXELS = 80, 512
GRIDS = {
    "axial": ((20, 120, 100), np.diag([1, 0.8, 2])),
    "flipped": ((20, 120, 100), np.diag([-1, -0.8, -2])),
    "rows and columns swapped": ((20, 100, 120), [[0, 1, 0], [0.8, 0, 0], [0, 0, 2]]),
    "sagittal": ((100, 20, 120), [[0, 0, 1], [0.8, 0, 0], [0, -2, 0]]),
    "turned in its plane": ((20, 130, 130), [[0.8, -0.6, 0], [0.6, 0.8, 0], [0, 0, 2]]),
}


def scan(shape_kji, steps_mm, around_hu=-50, lesion_hu=100):
    """A lesion 30 mm wide at the origin, and a bright rod to its left and back."""
    affine = np.eye(4)
    affine[:3, :3] = steps_mm
    affine[:3, 3] = -affine[:3, :3] @ (np.array(shape_kji[::-1]) - 1) / 2
    geometry = Geometry.from_affine(shape_kji, affine)
    x, y, z = np.moveaxis(geometry.ijk_to_mm(np.stack(np.indices(shape_kji)[::-1], -1)), -1, 0)
    inside = (x / 15) ** 2 + (y / 8) ** 2 + (z / 9) ** 2 < 1
    hu = np.where(np.hypot(x - 25, y - 15) < 4, 1000, np.where(inside, lesion_hu, around_hu))
    return Volume(hu.astype(np.int16), geometry), measure_region(Region.from_mask(geometry, inside))


def places_mm(chosen):
    """Where the chosen pixels lie, to the right of and below the picture's centre."""
    middle = chosen[90:-90, 60:-40]
    return (np.argwhere(middle)[:, ::-1] + [60.5, 90.5] - PIXELS / 2) * SIDE_MM / PIXELS


@pytest.mark.parametrize("grid", GRIDS.values(), ids=GRIDS)
def test_the_picture_is_upright_and_to_scale_whatever_the_files_axes(grid):
    volume, lesion = scan(*grid)
    rgb = np.array(Image.open(io.BytesIO(pictures.lesion_png(volume, lesion, SIDE_MM))), int)
    center_mm = lesion.measurement.long_axis.ends_mm.mean(axis=0)[:2]
    rod_mm = places_mm(rgb.min(axis=-1) > 250) + center_mm
    assert rod_mm.mean(axis=0) == pytest.approx([25, 15], abs=0.3)
    for colour, half_mm in ((pictures.OUTLINE, [15, 8]), (pictures.LONG_AXIS, [15])):
        drawn_mm = places_mm(abs(rgb - ImageColor.getrgb(colour)).max(axis=-1) < 40) + center_mm
        assert drawn_mm.max(axis=0)[: len(half_mm)] == pytest.approx(half_mm, abs=0.9)
        assert -drawn_mm.min(axis=0)[: len(half_mm)] == pytest.approx(half_mm, abs=0.9)
    bar_pixels = (rgb[int(0.955 * PIXELS), PIXELS // 2 :].min(axis=-1) > 200).sum()
    assert bar_pixels * SIDE_MM / PIXELS == pytest.approx(20, abs=0.3)


@pytest.mark.parametrize(
    ("around_hu", "lesion_hu", "name"),
    [(-850, 30, "lung"), (-850, -500, "lung"), (110, 50, "soft tissue"), (150, 700, "bone")],
)
def test_the_window_fits_the_lesion(around_hu, lesion_hu, name):
    assert pictures.fitting_window(*scan(*GRIDS["axial"], around_hu, lesion_hu)).name == name


def test_drawing_loads_nothing_heavy():
    code = "import sys, meaformer.lib.report.pictures; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"matplotlib", "torch", "pandas", "jinja2", "scipy"} & set(loaded)
