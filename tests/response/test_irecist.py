import pytest

from meaformer.lib.response import assess, best_response
from tests.response.cases import codes, history

P, A, X, Q = "present", "absent", "progression", "equivocal"

RULES = {
    "codes are its own": ("iSD iPR iCR", {"T": [100, 90, 70, 0]}),
    "no targets": ("NON-iCR/NON-iUPD iCR iUPD", {"NT": [P, P, A, P]}),
    "a further 5 mm confirms": ("iUPD iCPD", {"T": [100, 120.1, 125.1]}),
    "less does not": ("iUPD iUPD", {"T": [100, 120.1, 125.09]}),
    "increases add up": ("iUPD iUPD iCPD", {"T": [100, 120, 124, 126]}),
    "no change stays": ("iUPD iUPD iUPD", {"T": [100, 130, 130, 120]}),
    "at 28 days": ("iUPD iCPD", {"days": [0, 42, 70], "T": [100, 120, 130]}),
    "not at 27": ("iUPD iUPD iCPD", {"days": [0, 42, 69, 80], "T": [100, 120, 130, 130]}),
    "iSD resets": ("iUPD iSD iUPD iCPD", {"T": [100, 120, 110, 130, 135]}),
    "iPR resets": ("iPR iUPD iPR iUPD", {"T": [100, 50, 75, 50, 90]}),
    "iCR resets": ("iUPD iCR iUPD", {"T": [100, 130, 0, 2]}),
    "NE neither confirms nor resets": ("iUPD NE iCPD", {"T": [100, 120, None, 125]}),
    "a partial sum is no reference": ("iUPD iUPD", {"T1": [50, 120, 120], "T2": [50, None, 50]}),
    "a target that stays unmeasured hides no growth": (
        "iUPD iCPD",
        {"T1": [50, 80, 85], "T2": [10, None, None]},
    ),
    "nor does a gap in one make any": (
        "iUPD NE iUPD",
        {"T1": [50, 100, 100, 106], "T2": [50, 50, None, 40]},
    ),
    "nor does a merge hide any": (
        "iUPD iCPD",
        {"T1": [30, 40, (45, "T1", "NT")], "T2": [30, 40, 70], "NT": [P, P, "-"]},
    ),
    "a normal node confirms nothing": (
        "iUPD iUPD",
        {"T": [100] * 3, "NEW": ["-", 15, 15], "NEWLN": ["-", 4, 9]},
    ),
    "confirmed stays": ("iUPD iCPD iCPD", {"T": [100, 120, 130, 122]}),
    "a new lesion confirms": ("iUPD iCPD", {"T": [100, 120, 120], "NEW": ["-", "-", P]}),
    "non-targets confirm": ("iUPD iCPD", {"T": [100, 120, 120], "NT": [P, P, X]}),
    "further non-target growth": ("iUPD iCPD", {"T": [100] * 3, "NT": [P, X, X]}),
    "no further non-target growth": ("iUPD iUPD", {"T": [100] * 3, "NT": [P, X, P]}),
    "non-targets gone": ("iUPD iSD", {"T": [100] * 3, "NT": [P, X, A]}),
    "new-lesion sum": ("iUPD iUPD iCPD", {"T": [100] * 4, "NEW": ["-", 10, 14.99, 15]}),
    "a first measurement is no growth": ("iUPD iUPD", {"T": [100] * 3, "NEW": ["-", P, 15]}),
    **{
        f"a new lesion grows beside one that is {before}, then {after}": (
            "iUPD iCPD",
            {"T": [100] * 3, "NEW1": ["-", 10, 30], "NEW2": ["-", before, after]},
        )
        for before, after in [(P, A), (Q, A), (10, P), (P, 12), (P, "too-small")]
    },
    "or beside one that is gone and no longer listed": (
        "iUPD iUPD iUPD iCPD",
        {"T": [100] * 5, "NEW1": ["-", 30, 30, 10, 15], "NEW2": ["-", 10, A, "-", "-"]},
    ),
    "one new lesion offsets another": (
        "iUPD iUPD",
        {"T": [100] * 3, "NEW1": ["-", 10, 15], "NEW2": ["-", 10, 9]},
    ),
    "an unmeasured new lesion grows": ("iUPD iCPD", {"T": [100] * 3, "NEW": ["-", P, X]}),
    "another new lesion": ("iUPD iCPD", {"T": [50] * 3, "NEW1": ["-", P, P], "NEW2": [*"--", P]}),
    "another category needs PD": (
        "iUPD iUPD iCPD",
        {"T": [100, 100, 119, 120], "NEW": ["-", P, P, P]},
    ),
    "a new lesion that goes": ("iUPD iSD", {"T": [100] * 3, "NEW": ["-", P, A]}),
    "shrinkage resets a new lesion": (
        "iUPD iPR iPR",
        {"T": [100, 125, 50, 50], "NEW": ["-", 12, 12, 12]},
    ),
    "an earlier PR does not": ("iPR iUPD iUPD", {"T": [100, 50, 50, 50], "NEW": [*"--", P, P]}),
    "no iCR beside a new lesion": ("iUPD iPR iCR", {"T": [100, 100, 0, 0], "NEW": ["-", P, P, A]}),
    "after a reset, new lesions need PD": (
        "iUPD iPR iPR iUPD",
        {"T": [100, 100, 50, 50, 50], "NEW": ["-", 30, 30, 35.9, 36]},
    ),
}


@pytest.mark.parametrize(("expected", "case"), RULES.values(), ids=RULES)
def test_rule(expected, case):
    assert codes("irecist", **case) == expected


@pytest.mark.parametrize(
    ("best", "progression", "case"),
    [
        ("iCPD", 1, {"T": [100, 120, 122, 130, 20]}),
        ("iPR", 3, {"T": [100, 130, 60, 80, 90]}),
        ("iUPD", None, {"T": [100, 130, None]}),
        ("NE", None, {"days": [0, 14, 28], "T": [100, 130, 110]}),
        ("iCPD", 1, {"T": [100] * 4, "NEW": ["-", Q, P, X]}),
    ],
)
def test_progression_dates_from_the_iupd_that_was_confirmed(best, progression, case):
    outcome = best_response(assess(history(**case), "irecist"))
    assert (outcome.best, outcome.progression_visit) == (best, progression)


def test_a_new_lesion_confirmed_after_another_pd_still_dates_from_its_sighting():
    outcome = best_response(assess(history(T=[50, 30, 45, 46], NEW=["-", Q, Q, P])))
    assert (outcome.best, outcome.progression_visit) == ("PD", 1)


def test_new_lesions_have_their_own_sum():
    last = assess(history(T=[100, 100], NEW1=["-", 12], NEW2=["-", 11]), "irecist")[-1]
    assert (last.sum_mm, last.new_sum_mm) == (100, 23)


@pytest.mark.parametrize(("day", "late"), [(98, False), (99, True)])
def test_a_scan_after_eight_weeks_confirms_and_is_called_late(day, late):
    last = assess(history([0, 42, day], T=[100, 120, 130]), "irecist")[-1]
    assert (last.overall, "asks for 28 to 56" in last.reason) == ("iCPD", late)
