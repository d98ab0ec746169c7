"""The response codes, and the rule by which a later visit confirms a response."""

from collections.abc import Sequence

from meaformer.lib.response.history import When, lasts

CR, PR, SD, PD, NE, NON_CR = "CR", "PR", "SD", "PD", "NE", "NON-CR/NON-PD"
IUPD, ICPD = "iUPD", "iCPD"
IMMUNE = {"": "", CR: "iCR", PR: "iPR", SD: "iSD", PD: IUPD, NE: NE, NON_CR: "NON-iCR/NON-iUPD"}
_PLAIN = {immune: plain for plain, immune in IMMUNE.items()} | {ICPD: PD}

CONFIRMATION_DAYS = 28


def plain(code: str) -> str:
    """The RECIST 1.1 code that a code of either criteria stands for."""
    return _PLAIN.get(code, code)


def confirms(visits: Sequence[tuple[str, When | None]], accepted: tuple[str, ...]) -> bool:
    """Whether the last visit ends four weeks of `accepted` codes, with one NE at most."""
    code, when = visits[-1]
    if code not in accepted:
        return False
    gaps = 0
    for index in range(len(visits) - 2, -1, -1):
        code, earlier = visits[index]
        gaps += code == NE
        if code in accepted:
            if lasts(CONFIRMATION_DAYS, earlier, when):
                return True
        elif code != NE or gaps > 1:
            break
    return False
