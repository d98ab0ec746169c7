"""One click to one measured lesion."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from meaformer.lib.core.axial import AxialView
from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Floats
from meaformer.lib.core.lesion import Caliper, Lesion, Measurement
from meaformer.lib.core.prompt import Prompt
from meaformer.lib.core.volume import Volume
from meaformer.lib.measuring.air import check_on_patient
from meaformer.lib.measuring.confidence import doubt
from meaformer.lib.measuring.corrections import correct, is_torn, obeying
from meaformer.lib.measuring.fusion import Estimates, at_lengths, estimates
from meaformer.lib.measuring.masks import axes_to_mm, extent_flags
from meaformer.lib.measuring.outline import Outline
from meaformer.lib.measuring.runtimes import open_runtime
from meaformer.lib.measuring.scan import Scan
from meaformer.lib.measuring.stack import Stack, cut_to_box, follow, refine, to_region
from meaformer.lib.measuring.two_steps import Reading, locate, outline_once, read_slice, settle
from meaformer.lib.network.checkpoint import Checkpoint


@dataclass(frozen=True, eq=False)
class Workings:
    """A lesion with the steps that led to it, for evaluation."""

    lesion: Lesion
    heads: Estimates
    first_box_ij: Floats
    """The first step's box, on the prompt's slice of the `AxialView`."""
    reading: Reading


class Measurer:
    """Outlines and measures lesions. One instance serves any number of scans and threads.

    Args:
        model: A folder that `meaformer train` wrote. By default, the shipped model.
        device: `cpu`, `cuda` or `cuda:N`. By default, CUDA where there is one.
    """

    def __init__(self, model: Path | str | None = None, device: str | None = None) -> None:
        self.checkpoint = Checkpoint.open(model)
        self._runtime = open_runtime(self.checkpoint, device)

    @property
    def version(self) -> str:
        return self.checkpoint.version

    def measure(
        self,
        volume: Volume,
        click: ArrayLike | None = None,
        include: ArrayLike | None = None,
        exclude: ArrayLike | None = None,
        box: ArrayLike | None = None,
        line: ArrayLike | None = None,
        node: bool = False,
        single_slice: bool = False,
        expected_mm: float | None = None,
    ) -> Lesion:
        """Measure one lesion. Every point is (column, row, slice), counted from 0.

        Args:
            click: A point in the lesion.
            include: Further points that belong to it.
            exclude: Points that do not.
            box: Two opposite corners of a box around it, with or without a click.
            line: The two ends of a diameter, with or without a click.
            node: A lymph node is measured on the slice with its largest short axis.
            single_slice: Outline the prompt's slice only.
            expected_mm: Its long axis, if roughly known. This replaces the first step.
        """
        prompt = Prompt.checked(
            volume.geometry, click=click, include=include, exclude=exclude, box=box, line=line
        )
        return self.work_out(volume, prompt, node, single_slice, expected_mm).lesion

    def work_out(
        self,
        volume: Volume,
        prompt: Prompt,
        node: bool = False,
        single_slice: bool = False,
        expected_mm: float | None = None,
    ) -> Workings:
        view = AxialView(volume.geometry)
        scan = Scan(
            view.from_source(volume.hu), view.geometry, self.checkpoint.preset, self._runtime
        )
        prompt = prompt.moved(view.from_source_ijk)
        single_slice = single_slice or len(scan.hu) == 1
        first_box_ij, clicked = _read_prompted_slice(scan, prompt, expected_mm)
        k = clicked.k
        if single_slice:
            prompt = prompt.on_slice(k)
        stack = {k: clicked.outline} if single_slice else follow(scan, k, clicked.outline)
        bounded = _box_bounds(scan, prompt)
        if bounded:
            stack = cut_to_box(stack, prompt.box) | {k: clicked.outline}
        reading = _read_widest_slice(scan, stack, clicked, node)
        if bounded and (cut := cut_to_box({reading.k: reading.outline}, prompt.box)):
            reading = replace(reading, outline=cut[reading.k])
        stack[reading.k] = reading.outline
        region = uncorrected = to_region(scan, stack)
        if len(prompt.include) or len(prompt.exclude):
            slices = range(k, k + 1) if single_slice else range(len(scan.hu))
            stack = correct(scan, stack, uncorrected, k, prompt, slices)
            region = obeying(to_region(scan, stack), uncorrected, prompt)
            widest = _widest(stack, node)
            if stack[widest] is not reading.outline:
                reading = _read_corrected_slice(scan, widest, stack[widest], prompt)

        heads = estimates(reading)
        axes_ij = at_lengths(reading.outline.axes_ij, scan.spacing_mm, heads.fused)
        suspect = region is not uncorrected and is_torn(region, uncorrected)
        suspect = suspect or not (single_slice or _seen_unprompted(scan, reading))
        unsure = doubt({clicked, reading}, heads, suspect, in_3d=not single_slice)
        ends_mm = axes_to_mm(scan.geometry, axes_ij, reading.k)
        long_axis, short_axis = map(Caliper, ends_mm, unsure.intervals_mm(*heads.fused.tolist()))
        flags = unsure.flags + extent_flags(region, heads.fused[int(node)], single_slice)
        slice_index = view.source_slice(reading.k)
        measurement = Measurement(long_axis, short_axis, slice_index, unsure.confidence, flags)
        lesion = Lesion(view.to_source_region(region), measurement, self.version)
        return Workings(lesion, heads, first_box_ij, reading)


def _read_prompted_slice(
    scan: Scan, prompt: Prompt, expected_mm: float | None
) -> tuple[Floats, Reading]:
    drawn = prompt.line if len(prompt.line) else prompt.box
    if len(prompt.line) and np.ptp(np.rint(prompt.line[:, 2])):
        raise InputError("A RECIST line lies on one axial slice. Give both ends on the same one.")
    middle = drawn.mean(axis=0) if len(drawn) else prompt.click[0]
    point = prompt.click[0] if len(prompt.click) else middle
    k, point_ij = round(point[2]), point[:2]
    check_on_patient(scan.hu[k], point_ij)
    hints, rough = {"include": prompt.click[:, :2]}, None
    if len(prompt.line):
        length_mm = np.hypot(*np.ptp(drawn[:, :2], axis=0) * scan.spacing_mm)
        box_ij, hints["chord"] = _square(scan, middle[:2], length_mm), drawn[:, :2]
    elif len(prompt.box):
        box_ij = hints["box"] = np.sort(drawn[:, :2], axis=0) + np.array([[-0.5], [0.5]])
    elif expected_mm:
        box_ij = _square(scan, point_ij, expected_mm)
    else:
        box_ij, rough = locate(scan, k, point_ij)
    if rough is None or not rough.area_mm2:
        rough = outline_once(scan, k, box_ij, point_ij, **hints)
    # The network's own clicks stand in for the reader's only while they keep it in the lesion.
    if not len(drawn) and (settled := settle(scan, k, rough)).outline.holds(point_ij):
        return box_ij, settled
    return box_ij, read_slice(scan, k, rough, None, **hints)


def _box_bounds(scan: Scan, prompt: Prompt) -> bool:
    """Whether it holds the click and has a lesion's depth, unlike one drawn on a slice or two."""
    if not len(prompt.box):
        return False
    low, high = np.sort(prompt.box, axis=0)
    *sides_mm, depth_mm = (high - low + 1) * scan.geometry.spacing_ijk_mm
    holds_click = (prompt.click == prompt.click.clip(low, high)).all()
    return bool(holds_click and min(high - low) >= 2 and depth_mm >= min(sides_mm) / 3)


def _seen_unprompted(scan: Scan, reading: Reading) -> bool:
    """The network outlines something at any click. What it sees only then may be no lesion."""
    [found] = refine(scan, {reading.k: reading.outline})
    return found.dice(reading.outline) > 0.3


def _square(scan: Scan, center_ij: Floats, side_mm: float) -> Floats:
    return center_ij + np.array([[-0.5], [0.5]]) * side_mm / scan.spacing_mm


def _widest(stack: Stack, node: bool) -> int:
    """The slice with the longest diameter, or with a node's largest short axis."""
    return max(sorted(stack), key=lambda k: stack[k].diameters_mm[int(node)])


def _read_widest_slice(scan: Scan, stack: Stack, clicked: Reading, node: bool) -> Reading:
    k = _widest(stack, node)
    if k == clicked.k:
        return clicked
    reading = settle(scan, k, stack[k])
    return max(reading, clicked, key=lambda one: one.outline.diameters_mm[int(node)])


def _read_corrected_slice(scan: Scan, k: int, outline: Outline, prompt: Prompt) -> Reading:
    """The other heads' view of a slice whose outline the reader has settled."""
    exclude = prompt.on_slice(k).exclude[:, :2]
    reading = read_slice(scan, k, outline, prior=outline, exclude=exclude)
    return replace(reading, outline=outline.on(reading.outline.crop), earlier=[reading.outline])
