"""Which of the DICOM objects at hand make up the one CT stack that was asked for."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from itertools import pairwise
from typing import TypeVar

import numpy as np

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Floats
from meaformer.lib.io.dicom_files import Instance
from meaformer.lib.io.dicom_frames import ACQUISITION_KEYWORDS, Plane, frames_of
from meaformer.lib.io.dicom_pixels import stored_frames
from meaformer.lib.io.limits import damaged, refusing_damage

CT_CLASSES = tuple(f"1.2.840.10008.5.1.4.1.1.2{ending}" for ending in ("", ".1", ".2"))
SAME_POSITION_MM = 0.01
MAX_CHOICES_SHOWN = 20

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


class AcquisitionChoiceError(InputError):
    """A series holds several scans. `choices` describes each, by its `UID:N`."""

    def __init__(self, words: str, choices: dict[str, str] | None = None) -> None:
        super().__init__(words)
        self.choices = choices or {}


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def choose_stack(name: object, instances: Sequence[Instance], series: str | None) -> list[Plane]:
    """The slices in order along their normal. `series` is None, `UID` or `UID:N`."""
    uid, _, number = (series or "").strip().partition(":")
    uid, members = _choose_series(name, instances, uid)
    planes = []
    for instance in members:
        with refusing_damage(instance.name):
            planes += [frame.plane() for frame in frames_of(instance)]
    stacks = [part for stack in _parallel_stacks(planes) for part in _acquisitions(name, stack)]
    if len(stacks) == 1 and not number:
        return stacks[0]
    if number.isdecimal() and 1 <= int(number) <= len(stacks):
        return stacks[int(number) - 1]
    choices = {f"{uid}:{n}": _stack_words(stack) for n, stack in enumerate(stacks, 1)}
    if number:
        raise InputError(_choice(f"{name} holds no acquisition {number[:64]}", choices))
    problem = "several acquisitions in one series, at the same positions or on different grids"
    raise AcquisitionChoiceError(_choice(f"{name} holds {problem}", choices), choices)


def is_ct_slice(instance: Instance) -> bool:
    """False for other modalities, localizers, dose reports and screenshots."""
    kind = instance.text("SOPClassUID") or instance.text("MediaStorageSOPClassUID")
    modality = instance.text("Modality").upper() or ("CT" if kind in CT_CLASSES else "")
    is_placed = instance.text("ImagePositionPatient") and "SCREEN" not in instance.text("ImageType")
    return bool(
        modality == "CT"
        and "LOCALIZER" not in instance.text("ImageType")
        and (instance.tags.get("SamplesPerPixel") or 1) == 1
        and (kind in CT_CLASSES or (instance.has_pixels and is_placed))
    )


def _choose_series(
    name: object, instances: Sequence[Instance], uid: str
) -> tuple[str, list[Instance]]:
    slices = []
    for instance in instances:
        with refusing_damage(instance.name):
            series = instance.text("SeriesInstanceUID")
            # A file cut short can have lost, or hold only the start of, its class and series.
            kind = instance.text("MediaStorageSOPClassUID")
            is_cut = instance.is_damaged and any(known.startswith(kind) for known in CT_CLASSES)
            is_slice = is_ct_slice(instance)
            if is_slice and instance.has_pixels:
                slices.append(instance)
            elif (is_cut or is_slice) and (uid.startswith(series) or not uid):
                raise damaged(instance.name, ": it has no pixels")
    found = grouped(slices, lambda instance: instance.text("SeriesInstanceUID"))
    if not found:
        kinds = sorted({instance.text("Modality")[:16] or "unknown" for instance in instances})
        seen = ", ".join("CT localizers or screenshots" if kind == "CT" else kind for kind in kinds)
        raise InputError(
            f"{name} is not CT: its modality is {seen}. Give a series of CT slices."
            if kinds
            else f"{name} holds no DICOM image. Give a DICOM folder or file, or a file that ends "
            "with .nii, .nii.gz, .nrrd, .nhdr, .mha or .mhd."
        )
    if len(found) == 1 and not uid:
        (uid,) = found
    if uid not in found:
        choices = {
            key: f"{len(members)} images, {members[0].text('SeriesDescription')[:64]!r}"
            for key, members in sorted(found.items(), key=lambda item: -len(item[1]))
        }
        problem = f"no CT series {uid}" if uid else "several series"
        raise InputError(_choice(f"{name} holds {problem}", choices))
    return uid, found[uid]


def _choice(problem: str, choices: dict[str, str]) -> str:
    lines = [f"{key}  {words}" for key, words in choices.items()]
    if len(lines) > MAX_CHOICES_SHOWN:
        lines = [*lines[:MAX_CHOICES_SHOWN], f"and {len(lines) - MAX_CHOICES_SHOWN} more"]
    return "\n  ".join([f"{problem}. Choose one with --series:", *lines])


def _stack_words(stack: list[Plane]) -> str:
    said = [f"{key} {value}" for key in ACQUISITION_KEYWORDS if (value := stack[0].frame.get(key))]
    rows, columns = stack[0].shape_ji
    return ", ".join([f"{len(stack)} slices of {columns} × {rows}", *said])


def _parallel_stacks(planes: list[Plane]) -> list[list[Plane]]:
    """Planes by size and direction, less the lone overview that scanners add to a reformat."""
    stacks: list[list[Plane]] = []
    for plane in planes:
        if stack := next((stack for stack in stacks if plane.stacks_with(stack[0])), None):
            stack.append(plane)
        elif len(stacks) < MAX_CHOICES_SHOWN:
            stacks.append([plane])
        else:
            raise InputError(
                f"{plane.frame.instance.name} is in a series whose slices are not parallel, or "
                "differ in pixel spacing. Give an axial reconstruction."
            )
    stacks.sort(key=lambda stack: (-len(stack), stack[0].axes, stack[0].spacing_ji_mm))
    main = stacks[0][0].axes
    return [
        stack
        for stack in stacks
        if len(stack) > 1 or len(stacks[0]) == 1 or np.allclose(stack[0].axes, main, atol=0.1)
    ]


def _acquisitions(name: object, stack: list[Plane]) -> list[list[Plane]]:
    """Split parallel planes into runs that pass each position once, each in order."""
    normal = np.cross(*stack[0].steps_mm())
    normal /= np.linalg.norm(normal)
    depths: Floats = np.array([plane.origin_mm for plane in stack]) @ normal
    order = np.argsort(depths)
    places = np.cumsum(np.diff(depths[order], prepend=0) > SAME_POSITION_MM)
    place_of = {stack[n]: place for n, place in zip(order, places.tolist(), strict=True)}
    piles = _without_copies(grouped(place_of, place_of.__getitem__).values())
    planes = [plane for pile in piles for plane in pile]

    def split_by(keyword: str) -> list[list[Plane]]:
        parts = grouped(planes, lambda plane: str(plane.frame.get(keyword)))
        return [parts[key] for key in sorted(parts, key=lambda key: (len(key), key))]

    if tiled := _tiled(piles):
        # Two passes can also interleave, with no position in common.
        parts = split_by("AcquisitionNumber")
        spans = sorted((place_of[part[0]], place_of[part[-1]]) for part in parts if len(part) > 2)
        interleave = any(b[0] < a[1] - 2 for a, b in pairwise(spans))
        return parts if interleave and _acquisitions_overlap(tiled, normal) else [tiled]
    splits = [
        parts
        for parts in map(split_by, ACQUISITION_KEYWORDS)
        if all(max(Counter(map(place_of.get, part)).values()) == 1 for part in parts)
    ]
    if len(set(map(len, piles))) == 1:
        splits.append([list(nth) for nth in zip(*piles, strict=True)])
    if not splits:
        raise InputError(
            f"{name} holds several acquisitions at the same positions, and nothing tells them "
            "apart. Export each as a series of its own."
        )
    return min(splits, key=len)


def _acquisition(plane: Plane) -> str:
    return str(plane.frame.get("AcquisitionNumber"))


def _tiled(piles: list[list[Plane]]) -> list[Plane] | None:
    """One plane for each position, if the only repeats are where one acquisition meets the next."""
    for n, pile in enumerate(piles):
        if len(pile) > 1:
            around = [*piles[n - 1], *piles[n + 1]] if 0 < n < len(piles) - 1 else []
            here, beside = (sorted(map(_acquisition, planes)) for planes in (pile, around))
            if here != beside or len(here) != 2 or here[0] == here[1]:
                return None
    return [pile[0] for pile in piles]


def _acquisitions_overlap(planes: list[Plane], normal: Floats) -> bool:
    """Whether slices of two acquisitions image the same tissue, or may for all that they say."""
    return any(
        np.subtract(above.origin_mm, below.origin_mm) @ normal
        < 0.9 * max(below.frame.numbers("SliceThickness"), default=np.inf)
        for below, above in pairwise(planes)
        if _acquisition(below) != _acquisition(above)
    )


def _without_copies(piles: Iterable[list[Plane]]) -> list[list[Plane]]:
    """The planes at each position in the order of their numbers, with exact copies left out."""

    @cache
    def digests(instance: Instance) -> list[bytes]:
        return [hashlib.sha256(frame.tobytes()).digest() for frame in stored_frames(instance)]

    def distinct(alike: list[Plane]) -> Iterable[Plane]:
        if len(alike) == 1:
            return alike
        return {digests(plane.frame.instance)[plane.frame.index]: plane for plane in alike}.values()

    def thinned(pile: list[Plane]) -> list[Plane]:
        kept = (plane for alike in grouped(pile, _labels).values() for plane in distinct(alike))
        return sorted(kept, key=lambda p: (p.frame.numbers("InstanceNumber"), p.frame.index))

    return [thinned(pile) if len(pile) > 1 else pile for pile in piles]


def _labels(plane: Plane) -> Hashable:
    keywords = (*ACQUISITION_KEYWORDS, "RescaleSlope", "RescaleIntercept")
    return plane.frame.index, *(str(plane.frame.get(keyword)) for keyword in keywords)
