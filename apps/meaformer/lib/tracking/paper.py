"""The matcher of Qahqaie et al., "Unbalanced optimal transport for robust longitudinal lesion
evolution with registration-aware and appearance-guided priors".
"""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from meaformer.lib.core.errors import InputError, MeaFormerError
from meaformer.lib.core.geometry import Floats
from meaformer.lib.core.region import Mask
from meaformer.lib.tracking.baselines import normalised_distances
from meaformer.lib.tracking.lesion_sets import NO_CUES, Cues, LesionSet
from meaformer.lib.tracking.links import Match, matches_from

_LARGEST_EXPONENT = 500  # beyond it, exp(-cost / entropy) underflows in Sinkhorn's products
_WIDEST_ASYMMETRY = 3.0
_MOST_STEPS = 5000
_TOLERANCE = 1e-4


@dataclass(frozen=True)
class PaperSettings:
    """The paper gives no values; these were tuned on simulated scenes."""

    relaxation: float = 0.3
    """λ and μ, before the asymmetry."""
    entropy: float = 0.1
    """ε."""
    cost_cap: float = 10.0
    size_normalised: bool = True
    """Off, distances are divided by the visits' median diameter and not by each pair's."""
    trust_weight: float = 0.5
    """w_J; 0 turns it off."""
    appearance_weight: float = 0.3
    """w_S; 0 turns it off."""
    asymmetry: bool = True
    pruning: float = 0.5
    """τ for rows and columns; 0 turns it off."""
    prune_by_both: bool = False
    """The paper asks a link to pass both tests, which drops the small parent of a merge."""
    gate: float = 1.3
    """The highest cost of a link. The paper has none, and so links any two lesions left over."""

    def __post_init__(self) -> None:
        if not (self.relaxation > 0 and self.trust_weight >= 0 and 0 <= self.appearance_weight < 1):
            raise InputError(
                "Give relaxation > 0, trust_weight ≥ 0 and appearance_weight in [0, 1)."
            )
        if not self.entropy * _LARGEST_EXPONENT >= self.cost_cap * (1 + self.trust_weight):
            raise InputError(
                "The entropy is too low for this cost cap. Raise it, or lower the cap."
            )


TUNED = PaperSettings()


def pair_costs(
    before: LesionSet, after: LesionSet, cues: Cues, settings: PaperSettings, cap: float = np.inf
) -> Floats:
    """`C = min(distance / (r_i + r_j), cap) × (1 + w_J (1 − trust)) × (1 − w_S × stability)`."""
    if settings.size_normalised:
        costs = normalised_distances(before, after)
    else:
        diameter_mm = 2 * np.median(np.hstack([before.radii_mm, after.radii_mm]))
        costs = cdist(before.centers_mm, after.centers_mm) / diameter_mm
    costs = np.minimum(costs, cap)
    if cues.trust is not None:
        costs *= 1 + settings.trust_weight * (1 - np.add.outer(*cues.trust) / 2)
    if cues.stability is not None:
        costs *= 1 - settings.appearance_weight * np.add.outer(*cues.stability) / 2
    return costs


def penalties(before: LesionSet, after: LesionSet, settings: PaperSettings) -> tuple[float, float]:
    """λ and μ. A shrinking burden makes losing mass cheaper, and a growing one creating it."""
    burden_ratio = after.volumes_mm3.sum() / before.volumes_mm3.sum() if settings.asymmetry else 1
    scale = float(np.clip(np.sqrt(burden_ratio), 1 / _WIDEST_ASYMMETRY, _WIDEST_ASYMMETRY))
    return settings.relaxation * min(scale, 1), settings.relaxation / max(scale, 1)


def transport_plan(
    before: LesionSet, after: LesionSet, cues: Cues = NO_CUES, settings: PaperSettings = TUNED
) -> Floats:
    """The Γ that minimises `<Γ, C> + λ KL(Γ1 | a) + μ KL(Γᵀ1 | b) − ε H(Γ)`.

    `a` and `b` are each lesion's share of its visit's volume.
    """
    import ot  # slow to load, and the other matchers do without it

    costs = pair_costs(before, after, cues, settings, settings.cost_cap)
    a, b = (side.volumes_mm3 / side.volumes_mm3.sum() for side in (before, after))
    losing, creating = penalties(before, after, settings)
    # POT's own test stops early when a few large scalings have settled, and its failures only
    # warn. So run the steps that the known rate of convergence needs, and check the gradient.
    rate = np.log1p(settings.entropy / losing) + np.log1p(settings.entropy / creating)
    steps = min(int(np.log(_LARGEST_EXPONENT / _TOLERANCE) / rate) + 2, _MOST_STEPS)
    with warnings.catch_warnings(action="ignore"):
        plan = ot.unbalanced.sinkhorn_unbalanced(
            a,
            b,
            costs,
            reg=settings.entropy,
            reg_m=(losing, creating),
            c=np.ones_like(costs),  # the paper's entropy; POT's default is relative to a × b
            numItermax=steps,
            stopThr=0,
        )
        gradient = costs + settings.entropy * np.log(plan)
        gradient += losing * np.log(plan.sum(axis=1) / a)[:, None]
        gradient += creating * np.log(plan.sum(axis=0) / b)
    if not np.abs(gradient).max() < _TOLERANCE:
        raise MeaFormerError("The transport plan did not converge. Raise the entropy.")
    return plan


def prune(plan: Floats, settings: PaperSettings) -> Mask:
    by_row, by_column = (
        plan >= settings.pruning * plan.max(axis=axis, keepdims=True) for axis in (1, 0)
    )
    return by_row & by_column if settings.prune_by_both else by_row | by_column


def match_as_published(
    before: LesionSet, after: LesionSet, cues: Cues = NO_CUES, settings: PaperSettings = TUNED
) -> list[Match]:
    """A link's confidence is its share of what its row or its column carries: not a probability."""
    if not len(before) or not len(after):
        return matches_from({}, [1.0] * len(before), [1.0] * len(after))
    plan = transport_plan(before, after, cues, settings)
    kept = prune(plan, settings) & (pair_costs(before, after, cues, settings) <= settings.gate)
    rows, columns = plan.sum(axis=1), plan.sum(axis=0)
    linked = {
        (i, j): float(plan[i, j] / min(rows[i], columns[j])) for i, j in np.argwhere(kept).tolist()
    }
    gone, new = (
        np.maximum(1 - carried * side.volumes_mm3.sum() / side.volumes_mm3, 0).tolist()
        for carried, side in ((rows, before), (columns, after))
    )
    return matches_from(linked, gone, new)
