"""Numbers and names as a reason states them."""

from collections.abc import Iterable

MOST_NAMES = 8


def number(value: float, *limits: float) -> str:
    """One decimal, or as many as show that a value near one of `limits` is not on it."""
    digits = 1
    while (
        limits and digits < 6 and round(value, digits) in limits and round(value, 6) not in limits
    ):
        digits += 1
    return f"{value:.{digits}f}".removesuffix(".0")


def names(lesions: Iterable[str]) -> str:
    """As in L1, L2 and L10; cut short if there are many."""
    listed = sorted(sorted(lesions), key=len)
    if len(listed) < 2:
        return "".join(listed)
    if len(listed) > MOST_NAMES:
        listed[MOST_NAMES - 1 :] = [f"{len(listed) - MOST_NAMES + 1} more"]
    return f"{', '.join(listed[:-1])} and {listed[-1]}"


RESPONSE_WORDS = {
    "": "Baseline",
    "CR": "Complete response",
    "PR": "Partial response",
    "SD": "Stable disease",
    "PD": "Progressive disease",
    "NE": "Not evaluable",
    "NON-CR/NON-PD": "Neither complete response nor progression",
    "iCR": "Immune complete response",
    "iPR": "Immune partial response",
    "iSD": "Immune stable disease",
    "iUPD": "Unconfirmed progression",
    "iCPD": "Confirmed progression",
    "NON-iCR/NON-iUPD": "Neither complete response nor progression",
}
