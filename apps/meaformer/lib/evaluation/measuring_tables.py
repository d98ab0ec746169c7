"""Many lesions' scores as the tables that `evaluate` prints."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from meaformer.lib.evaluation.measuring import HEADS, Score
from meaformer.lib.response.codes import PD, PR, SD
from meaformer.lib.response.targets import pd_limit_mm, pr_limit_mm

SIZE_EDGES_MM = (0, 10, 20, 40, np.inf)
SIZE_NAMES = ("under 10 mm", "10–20 mm", "20–40 mm", "40 mm and over")
LARGE_ERROR_MM = 5
RESAMPLES = 1000
_OPTIONAL = ("dice", "dice_3d", "readers_dice", "readers_long_error", "true_long_axis_mm")
_LENGTHS = ("signed_long_error", "within_20_percent", "interval_covers")
_BY_HEAD = tuple(f"{head}_{axis}_error" for head in HEADS for axis in ("long", "short"))

Rows = list[list[str]]


def score_tables(scores: Sequence[Score]) -> dict[str, Rows]:
    """Titled tables, each with its header first."""
    frame = pd.DataFrame(scores)
    frame = frame.reindex(columns=frame.columns.union([*_OPTIONAL, *_LENGTHS, *_BY_HEAD]))
    frame["source"] = frame["source"].replace("", "all")
    sources = list(frame.groupby("source"))
    return {
        "Accuracy; in brackets, 95% intervals from resampling patients": [
            ["Lesions", "n", "Dice", "Long axis, mm", "Median", "Signed", "Within 20%"],
            *(_accuracy(name, group) for name, group in _groups(frame)),
        ],
        "As in the paper: mean ± SD, with each head's error in mm as long / short axis": [
            ["Source", "Dice", "3D Dice", *(head.capitalize() for head in HEADS), "Box IoU > 0.5"],
            *(_by_head(str(name), group) for name, group in sources),
        ],
        "Readers against each other, and our confidence": [
            [
                "Source",
                "Readers' Dice",
                "Readers' long axis, mm",
                "90% interval covers",
                "Errors over 5 mm in the least confident fifth",
            ],
            *(_trust(str(name), group) for name, group in sources),
            *([_trust("all", frame)] if len(sources) > 1 else []),
        ],
    }


def response_table(scores: Sequence[Score], pairs: Sequence[tuple[str, str]]) -> dict[str, Rows]:
    """Each pair's response by RECIST 1.1 from its long axis alone: the reader's against ours."""
    measured = {score["case"]: score for score in scores if "true_long_axis_mm" in score}
    counts = Counter(
        tuple(
            _response(measured[before][length], measured[after][length])
            for length in ("true_long_axis_mm", "long_axis_mm")
        )
        for before, after in pairs
        if before in measured and after in measured
    )
    classes = (PR, SD, PD)
    agreed = sum(counts[code, code] for code in classes) / (counts.total() or np.nan)
    title = (
        f"Response class, on the {counts.total()} of {len(pairs)} pairs with both lesions scored: "
        f"accuracy {_text(agreed, '.1%') or 'unknown'}"
    )
    rows = [[true, *(str(counts[true, ours]) for ours in classes)] for true in classes]
    return {title: [["Reader", *(f"Ours {code}" for code in classes)], *rows]}


def _response(before_mm: float, after_mm: float) -> str:
    if after_mm >= pd_limit_mm(before_mm):
        return PD
    return PR if after_mm <= pr_limit_mm(before_mm) else SD


def _groups(frame: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    for source, own in frame.groupby("source"):
        yield str(source), own
        sizes = pd.cut(own["true_long_axis_mm"], SIZE_EDGES_MM, labels=SIZE_NAMES, right=False)
        ranges = own["full_hu"].map({True: "full HU", False: "clipped HU"})
        for split in (own["site"].replace("", "no site"), sizes, ranges):
            if split.nunique() > 1:
                yield from ((f"· {name}", part) for name, part in own.groupby(split, observed=True))


def _accuracy(name: str, group: pd.DataFrame) -> list[str]:
    dices = [
        f"{_with_interval(group, column, '.3f')}{suffix}"
        for column, suffix in (("dice", ""), ("dice_3d", " 3D"))
        if group[column].notna().any()
    ]
    return [
        name,
        str(len(group)),
        "; ".join(dices),
        _with_interval(group, "fused_long_error", ".2f"),
        _text(group["fused_long_error"].median(), ".2f"),
        _text(group["signed_long_error"].median(), "+.2f"),
        _text(group["within_20_percent"].mean(), ".0%"),
    ]


def _by_head(name: str, group: pd.DataFrame) -> list[str]:
    errors = [_with_spread(group[column], ".2f") for column in _BY_HEAD]
    pairs = [f"{long} / {short}" for long, short in zip(errors[::2], errors[1::2], strict=True)]
    dices = [_with_spread(group[column], ".3f") for column in ("dice", "dice_3d")]
    return [name, *dices, *pairs, _text(group["box_found"].mean(), ".0%")]


def _trust(name: str, group: pd.DataFrame) -> list[str]:
    large = group["fused_long_error"] > LARGE_ERROR_MM
    doubted = group["confidence"].rank(method="first") <= len(group) / 5
    return [
        name,
        _text(group["readers_dice"].mean(), ".3f"),
        _text(group["readers_long_error"].mean(), ".2f"),
        _text(group["interval_covers"].mean(), ".0%"),
        f"{(large & doubted).sum()} of {large.sum()}",
    ]


def _with_interval(group: pd.DataFrame, column: str, spec: str) -> str:
    by_patient = group.dropna(subset=column).groupby("patient")[column].agg(["sum", "count"])
    mean = _text(group[column].mean(), spec)
    if len(by_patient) < 3:
        return mean
    picks = np.random.default_rng(0).integers(len(by_patient), size=(RESAMPLES, len(by_patient)))
    sums, counts = by_patient.to_numpy()[picks].sum(axis=1).T
    low, high = np.percentile(sums / counts, [2.5, 97.5])
    return f"{mean} ({low:{spec}}–{high:{spec}})"


def _with_spread(values: pd.Series, spec: str) -> str:
    return "±".join(filter(None, (_text(values.mean(), spec), _text(values.std(), spec))))


def _text(value: float, spec: str) -> str:
    return "" if np.isnan(value) else format(value, spec)
