"""Registers each patient of a Longitudinal-CT folder and scores every matcher on their masks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.pieces import labelled_regions
from meaformer.lib.core.region import Region
from meaformer.lib.core.volume import Volume
from meaformer.lib.evaluation.matching import COMPARED, Scene, Scores, score_matcher
from meaformer.lib.evaluation.tracking_layout import Case, find_cases, read_truth
from meaformer.lib.io.images import read_image
from meaformer.lib.io.masks import read_mask
from meaformer.lib.tracking.cues import describe_pair
from meaformer.lib.tracking.registration import register

COLUMNS = {
    "edge_precision": "Edge precision",
    "edge_recall": "Edge recall",
    "edge_f1": "Edge F1",
    "state_precision": "State precision",
    "state_recall": "State recall",
    "component_f1": "Component F1",
}


@dataclass(frozen=True)
class TrackingScores:
    methods: dict[str, Scores]
    patients: int
    skipped: dict[str, str]
    """Why each patient that could not be scored was left out."""

    def table(self) -> list[list[str]]:
        """The paper's table, its header first."""
        return [["Method", *COLUMNS.values()]] + [
            [name, *(f"{getattr(scores, column):.3f}" for column in COLUMNS)]
            for name, scores in self.methods.items()
        ]


def evaluate_tracking(
    folder: Path,
    lesion_type: str | None = None,
    device: str | None = None,
    progress: Callable[[list[Case]], Iterable[Case]] = iter,
) -> TrackingScores:
    """`lesion_type` keeps one value of that column; the paper kept "lung".

    A patient whose files are faulty or whose scans cannot be registered does not cost the others.
    """
    patients: list[list[Scene]] = []
    skipped = {}
    for case in progress(find_cases(Path(folder))):
        try:
            patients.append(_scenes_of(case, lesion_type, device))
        except InputError as error:
            skipped[case.name] = str(error)
    scenes = [scene for patient in patients for scene in patient]
    if not scenes:
        cause = next(iter(skipped.values()), "No table lists a lesion of the type asked for.")
        raise InputError(f"No patient under {folder} could be scored. {cause}")
    methods = {name: score_matcher(matcher, scenes) for name, matcher in COMPARED.items()}
    return TrackingScores(methods, sum(map(bool, patients)), skipped)


def _scenes_of(case: Case, lesion_type: str | None, device: str | None) -> list[Scene]:
    scenes = []
    for (first, second), truth in read_truth(case, lesion_type).items():
        values_before, values_after = sorted(truth.before), sorted(truth.after)
        baseline, regions_before = _read_visit(case, "BL", first, values_before)
        followup, regions_after = _read_visit(case, "FU", second, values_after)
        registration = register(baseline, followup, device)
        before, after, cues = describe_pair(
            baseline, followup, registration, regions_before, regions_after
        )
        links = frozenset((values_before.index(i), values_after.index(j)) for i, j in truth.links)
        scenes.append(Scene(before, after, links, cues))
    return scenes


def _read_visit(
    case: Case, visit: str, number: int, values: list[int]
) -> tuple[Volume, list[Region]]:
    """A mask's values are its lesions, even where one of them is in several pieces."""
    volume = read_image(case.file(visit, "img", number))
    if not values:
        return volume, []
    path = case.file(visit, "mask", number)
    regions = labelled_regions(read_mask(path, volume.geometry), volume.geometry)
    if lacking := set(values) - regions.keys():
        raise InputError(
            f"{path} has no lesion {min(lacking)}, which {case.name}.csv lists. Mend either."
        )
    return volume, [regions[value] for value in values]
