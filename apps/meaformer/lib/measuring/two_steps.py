"""The paper's two steps on one slice: find the lesion's box, then outline it on its own crop."""

from dataclasses import dataclass, replace

import numpy as np

from meaformer.lib.core.errors import NoLesionError
from meaformer.lib.core.geometry import Floats
from meaformer.lib.measuring.crop import Crop
from meaformer.lib.measuring.outline import Outline
from meaformer.lib.measuring.queries import Query
from meaformer.lib.measuring.runtimes import Answer
from meaformer.lib.measuring.scan import Scan
from meaformer.lib.network.presets import WIDE_WINDOW, Step

WIDEST_WINDOW_MM = 400
FILLS_WINDOW = 0.6
SURE_OF_FIRST_LOOK = 0.8
SMALLEST_MASS_MM2 = 500
SETTLED_DICE = 0.94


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
        whole = Crop((size_ij - 1) / 2, (size_ij * scan.spacing_mm).max(), scan.spacing_mm)
        return _look(scan, k, whole, click_ij)
    box_ij, rough = _look_until_it_fits(scan, k, side_mm, click_ij)
    if rough.sureness < SURE_OF_FIRST_LOOK:
        # From close by, the inside of a large mass looks like an organ with a vague spot in it.
        window = Crop(click_ij, WIDE_WINDOW * side_mm, scan.spacing_mm)
        wide_box_ij, wide = _look(scan, k, window, click_ij)
        is_mass = wide.area_mm2 > max(2 * rough.area_mm2, SMALLEST_MASS_MM2)
        if is_mass and wide.sureness > rough.sureness:
            return wide_box_ij, wide
    return box_ij, rough


def _look_until_it_fits(
    scan: Scan, k: int, side_mm: float, click_ij: Floats
) -> tuple[Floats, Outline]:
    while True:
        window = Crop(click_ij, side_mm, scan.spacing_mm)
        box_ij, rough = _look(scan, k, window, click_ij)
        fills = np.ptp(window.from_slice(box_ij), axis=0).max() > FILLS_WINDOW or rough.meets_border
        side_mm *= 2
        if side_mm > WIDEST_WINDOW_MM or not fills:
            return box_ij, rough


def _look(scan: Scan, k: int, window: Crop, click_ij: Floats) -> tuple[Floats, Outline]:
    [answer] = scan.runtime(Step.LOCATE, [scan.query(k, window, include=click_ij)])
    rough = scan.section(window, answer.logits).part_nearest(click_ij)
    # The mask's box is the steadier of the two; the regressed one serves where it is empty.
    return rough.box_ij if rough.area_mm2 else window.to_slice(answer.keypoints), rough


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


def settle(scan: Scan, k: int, rough: Outline) -> Reading:
    """The second step. If it moves the outline, it runs again, and both runs are averaged.

    The network clicks for itself, on both flanks of its last outline, so that the result hardly
    depends on where in the lesion the reader clicked. One click in the middle would not do: an
    outline shrinks towards it.
    """
    first = _from_the_flanks(scan, k, rough)
    if not first.outline.area_mm2 or first.outline.dice(rough) > SETTLED_DICE:
        return first
    second = _from_the_flanks(scan, k, first.outline)
    crop = second.outline.crop
    mean = Outline(crop, (first.outline.on(crop).logits + second.outline.logits) / 2)
    outline = mean if mean.area_mm2 else second.outline
    return Reading(k, outline, second.answers, [rough, first.outline])


def _from_the_flanks(scan: Scan, k: int, last: Outline) -> Reading:
    crop = Crop.around(last.box_ij, scan.spacing_mm)
    query = scan.query(k, crop)
    one, other = (replace(query, include=xy[None]) for xy in crop.from_slice(last.flanks_ij))
    return _from_two_views(scan, k, crop, one, other, last)


def read_slice(
    scan: Scan, k: int, last: Outline, prior: Outline | None, **prompts: Floats
) -> Reading:
    """The second step once more with the given prompts, centred on the `last` outline."""
    crop = Crop.around(last.box_ij, scan.spacing_mm)
    query = scan.query(k, crop, prior, **prompts)
    return _from_two_views(scan, k, crop, query, query, last)


def _from_two_views(
    scan: Scan, k: int, crop: Crop, one: Query, other: Query, last: Outline
) -> Reading:
    """The mean of two answers, of which the second is asked upside down."""
    upright, turned = scan.outline([one, other.turned()])
    answers, before = [upright, turned.turned()], last.on(crop)
    logits = np.mean([answer.logits for answer in answers], axis=0)
    outline = scan.section(crop, logits).parts_touching(before.inside)
    return Reading(k, outline if outline.area_mm2 else before, answers, [last])
