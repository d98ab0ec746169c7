"""The paper's two steps on one slice: find the lesion's box, then outline it on its own crop."""

from dataclasses import dataclass

import numpy as np

from meaformer.lib.core.errors import NoLesionError
from meaformer.lib.core.geometry import Floats
from meaformer.lib.measuring.crop import Crop
from meaformer.lib.measuring.outline import Outline
from meaformer.lib.measuring.runtimes import Answer
from meaformer.lib.measuring.scan import Scan
from meaformer.lib.network.presets import Step

WIDEST_WINDOW_MM = 400
FILLS_WINDOW = 0.6


@dataclass(frozen=True, eq=False)
class Reading:
    """A slice's final outline, with all that tells how far to trust it."""

    k: int
    outline: Outline
    answers: list[Answer]
    """The views that were averaged, each on the outline's crop."""
    earlier: list[Outline]
    """What the steps before made of the same lesion."""


def locate(scan: Scan, k: int, click_ij: Floats) -> tuple[Floats, Outline]:
    """The first step: the lesion's box, and a rough outline."""
    side_mm = scan.preset.first_window_mm
    if side_mm is None:
        size_ij = np.array(scan.geometry.size_ijk[:2])
        window = Crop((size_ij - 1) / 2, (size_ij * scan.spacing_mm).max(), scan.spacing_mm)
    else:
        window = Crop(click_ij, side_mm, scan.spacing_mm)
    while True:
        [answer] = scan.runtime(Step.LOCATE, [scan.query(k, window, include=click_ij)])
        rough = scan.section(window, answer.logits).part_nearest(click_ij)
        # The mask's box is the steadier of the two; the regressed one serves where it is empty.
        box_ij = rough.box_ij if rough.area_mm2 else window.to_slice(answer.keypoints)
        fills = np.ptp(window.from_slice(box_ij), axis=0).max() > FILLS_WINDOW or rough.meets_border
        if side_mm is None or 2 * window.side_mm > WIDEST_WINDOW_MM or not fills:
            return box_ij, rough
        window = Crop(click_ij, 2 * window.side_mm, scan.spacing_mm)


def outline_once(
    scan: Scan, k: int, box_ij: Floats, inside_ij: Floats, **prompts: Floats
) -> Outline:
    """The second step, on a crop around `box_ij` that widens while the lesion runs out of it."""
    crop = Crop.around(np.vstack([box_ij, inside_ij]), scan.spacing_mm)
    while True:
        [answer] = scan.outline([scan.query(k, crop, **prompts)])  # type: ignore[arg-type]
        outline = scan.section(crop, answer.logits).part_nearest(inside_ij)
        if not outline.area_mm2:
            raise NoLesionError
        if not outline.meets_border or 1.6 * crop.side_mm > WIDEST_WINDOW_MM:
            return outline
        crop = Crop(outline.box_ij.mean(axis=0), 1.6 * crop.side_mm, scan.spacing_mm)


def read_slice(
    scan: Scan, k: int, earlier: list[Outline], prior: Outline | None, **prompts: Floats
) -> Reading:
    """The second step again, centred on the last of `earlier`, upright and upside down.

    The outline is the mean of both views and the first of `earlier`.
    """
    last = earlier[-1]
    crop = Crop.around(last.box_ij, scan.spacing_mm)
    query = scan.query(k, crop, prior, **prompts)
    upright, turned = scan.outline([query, query.turned()])
    answers = [upright, turned.turned()]
    opinions = [answer.logits for answer in answers] + [earlier[0].on(crop).logits]
    outline = scan.section(crop, np.mean(opinions, axis=0)).parts_touching(last.on(crop).inside)
    return Reading(k, outline if outline.area_mm2 else last.on(crop), answers, earlier)
