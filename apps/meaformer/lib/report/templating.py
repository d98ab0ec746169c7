"""The Jinja environment of every page. Whatever a user wrote is escaped."""

from functools import cache

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from meaformer.lib.response.codes import plain
from meaformer.lib.response.targets import PD_RISE_PERCENT, PR_FALL_PERCENT
from meaformer.lib.response.words import RESPONSE_WORDS, number


@cache
def templates(*packages: str) -> Environment:
    """The templates of `packages`, and those of the patient report, on which they build."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(name) for name in (*packages, __package__)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        # By way of the two decimals that are stored, so that every place shows one number.
        "mm": lambda value: "–" if value is None else f"{round(value, 2):.1f}",
        "percent": _percent,
        "volume": _volume,
        "words": RESPONSE_WORDS.__getitem__,
        "tone": lambda code: plain(code)[:3].lower() or "baseline",
    }
    return environment


def _percent(value: float | None) -> str:
    if value is None:
        return "–"
    size = number(value, -PR_FALL_PERCENT, PD_RISE_PERCENT).lstrip("-")
    return f"{'' if size == '0' else '+' if value > 0 else '−'}{size}%"


def _volume(volume_mm3: float) -> str:
    return f"{volume_mm3:.0f} mm³" if volume_mm3 < 1000 else f"{volume_mm3 / 1000:.1f} cm³"
