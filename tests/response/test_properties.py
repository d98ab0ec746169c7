import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meaformer.lib.core.evolution import Kind
from meaformer.lib.response import Criteria, assess, best_response
from meaformer.lib.response.history import State
from tests.response.cases import histories

WORSE = {"CR": 0, "PR": 1, "SD": 2, "NON-CR/NON-PD": 2, "NE": 2, "PD": 3, "CPD": 4}

pytestmark = pytest.mark.parametrize("criteria", Criteria)


def verdicts(timepoints, criteria):
    responses = assess(timepoints, criteria)
    return [(r.overall, r.sum_mm, r.noise) for r in responses], best_response(responses)


@settings(max_examples=100)
@given(timepoints=histories(), random=st.randoms(use_true_random=False))
def test_row_order_and_names_change_nothing(criteria, timepoints, random):
    old = sorted({read.lesion for timepoint in timepoints for read in timepoint.reads})
    new = dict(zip(old, random.sample(old, len(old)), strict=True))
    changed = []
    for timepoint in timepoints:
        reads = [
            read._replace(lesion=new[read.lesion], parents=tuple(map(new.get, read.parents)))
            for read in random.sample(timepoint.reads, len(timepoint.reads))
        ]
        changed.append(timepoint._replace(reads=tuple(reads)))
    assert verdicts(changed, criteria) == verdicts(timepoints, criteria)


@settings(max_examples=150)
@given(timepoints=histories())
def test_a_larger_lesion_never_improves_the_response(criteria, timepoints):
    def rank(reads):
        visits = [*timepoints[:-1], timepoints[-1]._replace(reads=reads)]
        code = assess(visits, criteria)[-1].overall
        return WORSE[code.replace("iUPD", "PD").replace("i", "")]

    reads = timepoints[-1].reads
    for index, read in enumerate(reads):
        size_mm = 5 if read.state is State.TOO_SMALL else read.diameter_mm
        if size_mm is not None and read.kind is not Kind.NON_TARGET:
            larger = [read._replace(diameter_mm=size_mm + mm, state=None) for mm in (0.1, 4, 5, 30)]
            ranks = [rank((*reads[:index], one, *reads[index + 1 :])) for one in (read, *larger)]
            assert ranks == sorted(ranks)


@given(timepoints=histories())
def test_a_later_visit_never_changes_an_earlier_response(criteria, timepoints):
    assert verdicts(timepoints[:-1], criteria)[0] == verdicts(timepoints, criteria)[0][:-1]
