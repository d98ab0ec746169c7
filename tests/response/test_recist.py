import pytest

from meaformer import InputError
from meaformer.lib.response import Protocol, assess, best_response
from tests.response.cases import codes, history

P, A, X, Q = "present", "absent", "progression", "equivocal"

RULES = {
    "PR at 30%": ("PR", {"T": [100, 70]}),
    "SD short of 30%": ("SD", {"T": [100, 70.01]}),
    "PR where floats fall short": ("PR", {"T1": [10.1, 7.07], "T2": [20.2, 14.14]}),
    "PD at 20%": ("PD", {"T": [100, 120]}),
    "SD short of 20%": ("SD", {"T": [100, 119.99]}),
    "PD where floats fall short": ("PD", {"T1": [25.1, 30.12], "T2": [10.3, 12.36]}),
    "PD at 5 mm": ("PD", {"T": [11.4, 16.4]}),
    "SD short of 5 mm": ("SD", {"T": [11.4, 16.39]}),
    "PD beats PR": ("PR PD", {"T": [100, 40, 48]}),
    "a new lesion is PD": ("PD", {"T": [100, 0], "NEW": ["-", P]}),
    "a measured new lesion is PD": ("PD", {"T": [100, 50], "NEW": ["-", 4]}),
    "a new lesion stays until gone": ("PD PD", {"T": [50, 50, 50], "NEW": ["-", P, "-"]}),
    "a new node starts at 10 mm": ("SD PD", {"T": [50, 50, 50], "NEWLN": ["-", 9.9, 10]}),
    "a blank new row is no lesion": ("SD PD", {"T": [50, 50, 50], "NEW": [None, None, P]}),
    "non-target progression is PD": ("PD", {"T": [100, 20], "NT": [P, X]}),
    "equivocal non-target growth is not": ("SD", {"T": [100, 100], "NT": [P, Q]}),
    "a confirmed PR stays": ("PR PR PR PD", {"T": [100, 70, 70, 80, 84]}),
    "an unconfirmed PR does not": ("PR SD", {"T": [100, 70, 80]}),
    "PR confirmed at 28 days": ("PR PR PR", {"days": [0, 42, 70, 99], "T": [100, 70, 70, 80]}),
    "PR unconfirmed at 27": ("PR PR SD", {"days": [0, 42, 69, 99], "T": [100, 70, 70, 80]}),
    "CR when all is gone": ("CR", {"T": [20, 0], "NT": [P, A]}),
    "CR with a node under 10 mm": ("PR CR", {"T": [20, 0, 0], "LN": [20, 10, 9.99]}),
    "CR whatever nodes sum to": ("CR CR", {"LN1": [20, 2, 9.9], "LN2": [20, 2, 9.9]}),
    "no CR with a trace left": ("PR", {"T": [20, 0.1]}),
    "no CR with a non-target": ("PR PR", {"T": [20, 0, 0], "NT": [P, P, None]}),
    "a non-target node under 10 mm is gone": ("PR CR", {"T": [20, 0, 0], "NTLN": [12, 10, 9.9]}),
    "an unassessed non-target leaves SD": ("SD", {"T": [20, 20], "NT": [P, "-"]}),
    "the nadir includes baseline": ("SD PD", {"T": [100, 110, 120]}),
    "the nadir leaves out incomplete visits": ("NE SD", {"T1": [50, 50, 50], "T2": [50, None, 50]}),
    "a nadir of zero": ("PR PR PD", {"T": [20, 0, 4.99, 5], "NT": [P, P, P, P]}),
    "a missing target": ("NE NE", {"T1": [50, 119.9, 0], "T2": [50, None, "-"]}),
    "the measured ones prove PD": ("PD", {"T1": [50, 120], "T2": [50, None]}),
    "normal nodes prove nothing": ("CR NE", {"LN1": [20, 1, 9], "LN2": [20, 1, None]}),
    "a missing target and a new lesion": ("PD", {"T": [50, None], "NEW": ["-", P]}),
    "no baseline sum": ("NE", {"T1": [50, 10], "T2": [None, 10]}),
    "back after CR": ("CR PD", {"T": [20, 0, 1]}),
    "back after CR and NE": ("CR NE PD", {"T": [20, 0, None, 1]}),
    "back after CR with another missing": ("CR PD", {"T1": [20, 0, 1], "T2": [20, 0, None]}),
    "a node back after CR": ("CR CR PD", {"LN": [20, 9, 9.99, 10]}),
    "a non-target back after CR": ("CR PD", {"T": [20, 0, 0], "NT": [P, A, P]}),
    "back after PR": ("PR PR", {"T1": [50, 30, 30], "T2": [20, 0, 4]}),
    "back after SD": ("SD SD", {"T1": [90, 90, 90], "T2": [10, 0, 10]}),
    "an equivocal new lesion": ("SD SD PD", {"T": [50] * 4, "NEW": ["-", Q, Q, P]}),
    "no targets": (
        "NON-CR/NON-PD NE CR PD",
        {"NT1": [P, P, A, A, A], "NT2": [P, A, None, A, A], "NEW": ["-"] * 4 + [P]},
    ),
    "no targets, progression": ("PD", {"NT1": [P, X], "NT2": [P, None]}),
}


@pytest.mark.parametrize(("expected", "case"), RULES.values(), ids=RULES)
def test_rule(expected, case):
    assert codes(**case) == expected


SUMS = {
    "too small counts 5 mm": ([20, 5], {"T": [20, "too-small"]}),
    "a real 3 mm counts 3": ([20, 3], {"T": [20, 3]}),
    "fragments are summed": (
        [40, 27, 25],
        {"T": [40, "-", "-"], "Ta": ["-", (15, "T"), (14, "T")], "Tb": ["-", (12, "T"), 11]},
    ),
    "a missing fragment": (
        [40, 27, None],
        {"T": [40, "-", "-"], "Ta": ["-", (15, "T"), 14], "Tb": ["-", (12, "T"), "-"]},
    ),
    "a fragment keeps the name": (
        [40, 27, None],
        {"T": [40, 15, "-"], "Tb": ["-", (12, "T"), (12, "T")]},
    ),
    "merged are measured once": (
        [50, 45, 44],
        {"T1": [20, 0, None], "T2": [30, "-", "-"], "Tm": ["-", (45, "T1", "T2"), 44]},
    ),
    "merged, apart and merged again": (
        [50, 45, 40, 42],
        {"T1": [20, (45, "T2"), (18, "T1"), (42, "T1", "T2")], "T2": [30, "-", (22, "T1"), "-"]},
    ),
}


@pytest.mark.parametrize(("expected", "case"), SUMS.values(), ids=SUMS)
def test_sum(expected, case):
    assert [response.sum_mm for response in assess(history(**case))] == expected


@pytest.mark.parametrize(
    ("message", "case"),
    [
        ("count twice", {"T1": [20, 20], "T2": [20, "-"], "Tm": ["-", (40, "T1", "T2")]}),
        ("come apart", {"T1": [20, "-", 20], "Tm": ["-", (40, "T1"), "-"]}),
        ("no earlier visit", {"T1": [20, (20, "T9")]}),
        ("baseline does not list", {"T1": [20, 20], "T2": ["-", 20]}),
        ("first visit", {"T1": [20, 20], "NEW": [P, P]}),
        ("0 mm at baseline", {"T1": [0, 0]}),
        ("judged by its diameter", {"T1": [20, X]}),
        ("began as target", {"T1": [20, "-"], "NEW": ["-", (20, "T1")]}),
    ],
)
def test_a_contradiction_is_refused(message, case):
    with pytest.raises(InputError, match=message):
        codes(**case)


CONFIRM = Protocol(confirm=True)
BEST = {
    "stops at the first PD": ("SD", 2, None, {"T": [100, 100, 130, 20]}),
    "PD at once": ("PD", 1, None, {"T": [100, 130, 20]}),
    "SD at six weeks": ("SD", None, None, {"days": [0, 42], "T": [100, 100]}),
    "SD a day early": ("NE", None, None, {"days": [0, 41], "T": [100, 100]}),
    "early SD, then PD": ("PD", 2, None, {"days": [0, 41, 90], "T": [100, 100, 130]}),
    "SD by the protocol's time": ("NE", None, Protocol(stable_days=56), {"T": [100, 100]}),
    "CR over PR": ("CR", None, None, {"T": [100, 50, 0]}),
    "unconfirmed PR is SD": ("SD", 2, CONFIRM, {"T": [100, 50, 70]}),
    "confirmed at 28 days": ("PR", None, CONFIRM, {"days": [0, 42, 70], "T": [100, 50, 50]}),
    "not at 27": ("SD", None, CONFIRM, {"days": [0, 42, 69], "T": [100, 50, 50]}),
    "across one NE": ("PR", None, CONFIRM, {"T": [100, 50, None, 50]}),
    "not across two": ("SD", None, CONFIRM, {"T": [100, 50, None, None, 50]}),
    "not across SD": ("SD", None, CONFIRM, {"T": [100, 70, 75, 70]}),
    "CR confirms PR": ("PR", None, CONFIRM, {"T": [100, 50, 0]}),
    "CR confirms CR": ("CR", None, CONFIRM, {"T": [100, 0, 0]}),
    "no targets is never SD": ("NON-CR/NON-PD", None, CONFIRM, {"NT": [P, A]}),
    "PD dates from first sighting": ("SD", 2, None, {"T": [90, 90, 9, 9], "NEW": [*"--", Q, P]}),
    "unless that one went": ("PR", 3, None, {"T": [90, 9, 9, 9], "NEW": ["-", Q, A, P]}),
}


@pytest.mark.parametrize(("best", "progression", "protocol", "case"), BEST.values(), ids=BEST)
def test_best_overall_response(best, progression, protocol, case):
    responses = assess(history(**case))
    outcome = best_response(responses, protocol)
    assert (outcome.best, outcome.progression_visit) == (best, progression)
    assert outcome.progression_date == (responses[progression].date if progression else "")


@pytest.mark.parametrize(
    ("could_be", "case"),
    [
        ("PR:", {"T1": [50, 43.2], "T2": [50, 43.2]}),
        ("", {"T1": [50, 43.3], "T2": [50, 43.3]}),
        ("", {"T1": [50, 50.4], "T2": [50, 50.4]}),
        ("PD:", {"T1": [50, 50.5], "T2": [50, 50.5]}),
        ("PR:", {"T": [100, 89.7]}),
        ("", {"T": [100, 89.8]}),
        ("PD:", {"T": [100, 96]}),
        ("PR:", {"LN": [30, 8]}),
        ("", {"LN": [30, 7.9]}),
        ("", {"T": [100, 71], "NEW": ["-", P]}),
    ],
)
def test_noise_is_named_where_it_could_change_the_response(could_be, case):
    noise = assess(history(**case))[-1].noise
    assert f"could make this {could_be}" in noise if could_be else not noise


def test_the_reason_gives_the_numbers_and_never_rounds_onto_a_threshold():
    _, near, worse = assess(history(T=[100, 70.04, 91]))
    assert "29.96% (30 mm) below the baseline of 100 mm" in near.reason
    assert "91 mm is 29.9% (21 mm) above the nadir of 70 mm" in worse.reason
