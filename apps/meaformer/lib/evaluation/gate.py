"""Whether a retrained model may replace the one in use."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

import numpy as np
from scipy import stats

from meaformer.lib.core.clicks import click_in
from meaformer.lib.core.errors import InputError
from meaformer.lib.core.volume import Volume
from meaformer.lib.evaluation.measuring import readers_diameters_mm, score_case
from meaformer.lib.io.lesion_table import Case
from meaformer.lib.measuring.measurer import Measurer
from meaformer.lib.phantoms.courses import EVERY_EVENT
from meaformer.lib.phantoms.patient import TrueLesion, generate_patient

LEAST_PATIENTS = 5
LEAST_GAIN = 0.005
CHANCE = 0.05
"""How often a candidate that is really no better may pass the test on patients."""
LONG_AXIS_SLACK_MM = 0.2
CLEARLY_LEARNT = 0.75
# Room for a site that outlines up to 4 mm inside or outside the true edge.
HABIT_MM, HABIT_SHARE = 8, 0.15
_SIZES = {"liver-shrinks": 1.45, "liver-merges-b": 0}


class Outcome(StrEnum):
    PROMOTED = "promoted"
    REFUSED = "refused"
    WAITING = "waiting"


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    reason: str
    scores: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Comparison:
    """Two models on one label. A score is the current model's, then the candidate's."""

    patient: str
    long_axis_mm: tuple[float, float]
    """The reader's, then the candidate's."""
    agreement: tuple[float, float]
    """Dice with a mask. With calipers alone, 1 less the relative error of the two axes."""
    long_error_mm: tuple[float, float]


def compare(current: Measurer, candidate: Measurer, case: Case) -> Comparison:
    if case.masks:
        # Clicked dead centre, a model could score well by drawing a ball around any click.
        case = replace(case, click_ijk=click_in(case.masks[0], depth_share=0.6))
    long_mm, short_mm = readers_diameters_mm(case).mean(axis=0).tolist()

    def scored(measurer: Measurer) -> tuple[float, float, float]:
        try:
            score = score_case(measurer, case)
        except InputError:
            return 0, long_mm, 0
        error = (score["fused_long_error"] + score["fused_short_error"]) / (long_mm + short_mm)
        agreement = [*(score[x] for x in ("dice", "dice_3d") if x in score), max(1 - error, 0)][0]
        return float(agreement), float(score["fused_long_error"]), score["long_axis_mm"]

    agreement, errors, lengths_mm = zip(scored(current), scored(candidate), strict=True)
    return Comparison(case.patient, (long_mm, lengths_mm[1]), agreement, errors)


def too_few(patients: int) -> Verdict | None:
    if patients >= LEAST_PATIENTS:
        return None
    return Verdict(
        Outcome.WAITING,
        f"Too few patients to tell whether a new model is better: {patients} of the "
        f"{LEAST_PATIENTS} needed are held out with labels that a reader edited or drew.",
    )


def decide(comparisons: Sequence[Comparison], gross_failures: Sequence[str]) -> Verdict:
    """`comparisons` are on edited or drawn labels of patients that neither model trained on."""
    by_patient = defaultdict(list)
    for one in comparisons:
        by_patient[one.patient].append([*one.agreement, *one.long_error_mm])
    if waiting := too_few(len(by_patient)):
        return waiting
    means = np.array([np.mean(rows, axis=0) for rows in by_patient.values()])
    before, after, error_before, error_after = means.mean(axis=0).tolist()
    gains = means[:, 1] - means[:, 0]
    least_gain = float(gains.mean() - stats.t.ppf(1 - CHANCE, len(gains) - 1) * stats.sem(gains))
    scores = {
        "patients": len(gains),
        "lesions": len(comparisons),
        "agreement_before": before,
        "agreement": after,
        "least_gain": least_gain,
        "long_error_before_mm": error_before,
        "long_error_mm": error_after,
        "gross_failures": len(gross_failures),
    }
    found = f"agreement with readers went from {before:.3f} to {after:.3f} on {len(gains)} patients"
    faults = {
        f"It fails grossly on generated lesions ({', '.join(gross_failures)})": gross_failures,
        "It is not clearly better": least_gain <= 0 or after - before < LEAST_GAIN,
        f"Its long axis is worse, {error_after:.1f} mm off against {error_before:.1f}": (
            error_after > error_before + LONG_AXIS_SLACK_MM
        ),
        "Its sizes bear no relation to the labels', so check that those fit their scans": (
            after < CLEARLY_LEARNT and not _follows_sizes(comparisons)
        ),
    }
    if fault := next((words for words, holds in faults.items() if holds), None):
        return Verdict(Outcome.REFUSED, f"The candidate was refused. {fault}: {found}.", scores)
    return Verdict(Outcome.PROMOTED, f"A new model is live: {found}.", scores)


def _follows_sizes(comparisons: Sequence[Comparison]) -> bool:
    """Scrambled labels still teach their usual size, which can beat a model that reads the scan."""
    sizes = np.log1p([one.long_axis_mm for one in comparisons]).T
    vary = np.ptp(sizes, axis=1).min() > 0
    return bool(vary and stats.pearsonr(*sizes, alternative="greater").pvalue < CHANCE)


def gross_failures(current: Measurer, candidate: Measurer) -> list[str]:
    """The generated lesions that the candidate gets badly wrong, and the current model does not."""
    courses = [
        replace(x, long_axis_mm=x.long_axis_mm * size, short_axis_mm=x.short_axis_mm * size)
        for x in EVERY_EVENT
        if (size := _SIZES.get(x.name, 1))
    ]
    visit = generate_patient(seed=7000, courses=courses).visits[0]
    return [
        f"{truth.organ} {truth.long_axis_mm:.0f} mm"
        for truth in visit.lesions.values()
        if _fails(candidate, visit.volume, truth) and not _fails(current, visit.volume, truth)
    ]


def _fails(measurer: Measurer, volume: Volume, truth: TrueLesion) -> bool:
    try:
        lesion = measurer.measure(volume, truth.click_ijk)
    except InputError:
        return True
    as_balls_mm = np.cbrt(6 / np.pi * np.array([lesion.volume_mm3, truth.region.volume_mm3]))
    errors_mm = (
        abs(lesion.long_axis_mm - truth.long_axis_mm),
        np.ptp(as_balls_mm),
        2 * np.linalg.norm(lesion.center_mm - truth.center_mm),
    )
    return bool(max(map(float, errors_mm)) > HABIT_MM + HABIT_SHARE * truth.long_axis_mm)
