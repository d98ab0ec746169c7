import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meaformer.lib.core.evolution import Event, EvolutionGraph, Kind, Status
from meaformer.lib.core.lesion import Flag
from meaformer.lib.report.attention import concerns
from meaformer.lib.response import assess_graph, best_response
from tests.response.graphs import finding, link, visit

TARGET = {"kind": Kind.TARGET}


def assessed(*visits, links=()):
    return assess_graph(EvolutionGraph(visits, tuple(links)))


def targets(baseline):
    return {one.lesion for one in assessed(baseline)[0].lesions if one.kind is Kind.TARGET}


def checked(*findings, **options):
    return [check.lesions for check in assessed(visit(0, *findings, **options))[0].checks]


@pytest.mark.parametrize(
    ("size_mm", "node", "thickness_mm", "valid"),
    [
        *[(10, False, 5, True), (9.99, False, 5, False)],
        *[(14, False, 7, True), (13.99, False, 7, False)],
        *[(15, True, 7, True), (14.99, True, 2, False), (19.99, True, 10, False)],
    ],
)
def test_a_target_must_be_measurable(size_mm, node, thickness_mm, valid):
    sizes = (40, size_mm) if node else (size_mm,)
    said = finding("L1", *sizes, node=node, **TARGET)
    assert checked(said, thickness_mm=thickness_mm) == ([] if valid else [("L1",)])
    unsaid = visit(0, finding("L1", *sizes, node=node), thickness_mm=thickness_mm)
    assert targets(unsaid) == ({"L1"} if valid else set())


def test_a_node_under_10_mm_is_normal():
    assert checked(finding("L1", 20, 10, node=True), finding("L2", 20, 9.99, node=True)) == [
        ("L2",)
    ]


def test_five_targets_at_most():
    six = [finding(f"L{n}", 20, **TARGET) for n in range(6)]
    assert not checked(*six[:5])
    assert checked(*six) == [tuple(one.id for one in six)]


@pytest.mark.parametrize(
    ("organs", "node"),
    [
        (["Liver", "liver", "LIVER segment 4"], False),
        (["left lung", "Right upper lobe, lung", "lungs"], False),
        (["axilla", "neck", "groin"], True),
    ],
)
def test_two_targets_in_an_organ_at_most(organs, node):
    three = [finding(f"L{n}", 40, organ=o, node=node, **TARGET) for n, o in enumerate(organs)]
    assert not checked(*three[:2])
    assert checked(*three) == [("L0", "L1", "L2")]


def test_the_proposal_keeps_the_users_choices_and_then_takes_the_largest():
    findings = [
        finding("chosen", 11, organ="liver", **TARGET),
        finding("declined", 60, organ="bone", kind=Kind.NON_TARGET),
        *(finding(f"liver{size}", size, organ="liver") for size in (40, 50)),
        *(finding(f"lung{size}", size, organ="lung") for size in (20, 21, 22)),
        *(finding(f"skin{size}", size, organ="skin") for size in (12, 13)),
    ]
    assert targets(visit(0, *findings)) == {"chosen", "liver50", "lung22", "lung21", "skin13"}
    assert not checked(*findings)


def test_what_was_not_said_is_stated():
    (unsaid,) = assessed(visit(0, finding("L1", 30), finding("L2", 8)))
    words = " ".join(unsaid.assumptions)
    assert unsaid.sum_mm == 30
    assert all(part in words for part in ("as targets", "non-targets", "lymph nodes", "no organ"))
    (said,) = assessed(visit(0, finding("L1", 30, 18, organ="lymph node", **TARGET)))
    assert (said.sum_mm, said.assumptions) == (18, ())


def test_a_response_is_provisional_until_the_reader_has_done_all_three_things():
    baseline = visit(0, finding("L1", 30))
    follow_up = visit(1, finding("L1", Status.NOT_FOUND))
    changes = [
        {"new_lesions_searched": True},
        {"non_targets_assessed": True},
        {"findings": (finding("L1", Status.DISAPPEARED),)},
    ]
    for left, change in zip((3, 2, 1), changes, strict=True):
        responses = assessed(baseline, follow_up)
        assert (responses[1].overall, len(responses[1].outstanding)) == ("CR", left)
        assert best_response(responses).provisional
        follow_up = replace(follow_up, **change)
    assert not assessed(baseline, follow_up)[1].provisional


def test_a_progression_from_an_unchecked_nadir_is_provisional():
    sizes = [30, Status.NOT_FOUND, 30]
    last = assessed(*(visit(n, finding("L1", size), signed=True) for n, size in enumerate(sizes)))[
        2
    ]
    assert (last.overall, last.provisional) == ("PD", True)


def test_a_non_target_back_after_an_unchecked_complete_response_is_provisional():
    sizes = [8, Status.NOT_FOUND, 8]
    last = assessed(*(visit(n, finding("L1", size), signed=True) for n, size in enumerate(sizes)))[
        2
    ]
    assert (last.overall, last.provisional) == ("PD", True)


@pytest.mark.parametrize("status", [Status.NOT_FOUND, Status.DISAPPEARED])
@pytest.mark.parametrize("state", ["present", "progression", "equivocal"])
def test_a_target_that_a_reader_sees_is_not_gone_because_the_search_missed_it(status, state):
    seen = visit(1, finding("L1", status, state=state), signed=True)
    assert assessed(visit(0, finding("L1", 30)), seen)[1].overall == "NE"


@pytest.mark.parametrize(
    ("organ", "sum_mm"),
    [("nodal, axilla", 18), ("Non-nodal", 30), ("extra nodal", 30), ("non-lymph node", 30)],
)
def test_an_organ_says_whether_a_lesion_is_a_node(organ, sum_mm):
    assert assessed(visit(0, finding("L1", 30, 18, organ=organ)))[0].sum_mm == sum_mm


def test_a_growing_non_target_and_a_doubtful_outline_are_left_to_the_reader():
    baseline = visit(0, finding("L1", 30), finding("L2", 8))
    doubtful = finding("L1", 30, flags=(Flag.NEEDS_REVIEW,))
    response = assessed(baseline, visit(1, doubtful, finding("L2", 20)))[1]
    assert response.overall == "SD"
    assert "L2, from 8 to 20 mm" in " ".join(response.outstanding)
    assert "doubtful outline of L1" in " ".join(response.outstanding)
    called = visit(1, finding("L1", 30), finding("L2", 20, state="progression"))
    assert assessed(baseline, called)[1].overall == "PD"


def test_merges_splits_new_and_unassessed_lesions():
    responses = assessed(
        visit(0, finding("L1", 20), finding("L2", 30), finding("L3", 40, 20, node=True)),
        visit(1, finding("L1", 45), finding("L3", 20, 11), finding("L3.2", 20, 8)),
        visit(2, finding("L1", Status.NOT_ASSESSED), finding("L3", 20, 15)),
        visit(3, finding("L1", 40), finding("L3", 20, 15), finding("L4", 6)),
        links=[
            *(link(1, source, "L1", Event.MERGED) for source in ("L1", "L2")),
            *(link(1, "L3", target, Event.SPLIT) for target in ("L3", "L3.2")),
            *(link(2, source, "L3", Event.MERGED) for source in ("L3", "L3.2")),
            link(3, None, "L4", Event.NEW),
        ],
    )
    assert [(r.overall, r.sum_mm) for r in responses] == [
        *[("", 70), ("SD", 64), ("NE", None), ("PD", 55)]
    ]
    assert json.loads(json.dumps(responses[3].record()))["counted"][2]["kind"] == "new"


def test_a_non_target_that_merges_into_a_target_is_pointed_out():
    response = assessed(
        visit(0, finding("L1", 8), finding("L2", 20)),
        visit(1, finding("L1", 27)),
        links=[link(1, source, "L1", Event.MERGED) for source in ("L1", "L2")],
    )[1]
    assert (response.sum_mm, response.non_target, len(response.checks)) == (27, "NON-CR/NON-PD", 1)


IDS = st.sampled_from(["L1", "L2", "L3"])
FINDINGS = st.builds(
    finding,
    IDS,
    st.sampled_from([6, 20, Status.NOT_FOUND, Status.DISAPPEARED, Status.NOT_ASSESSED]),
    state=st.sampled_from(
        [None, None, "present", "absent", "progression", "equivocal", "too-small"]
    ),
    kind=st.sampled_from([None, *Kind]),
    node=st.sampled_from([None, True, False]),
)


@settings(max_examples=150)
@given(
    st.lists(st.lists(FINDINGS, max_size=3, unique_by=lambda one: one.id), min_size=1, max_size=4),
    st.lists(st.builds(link, st.integers(1, 3), IDS | st.none(), IDS | st.none()), max_size=8),
)
def test_any_unfinished_read_gets_a_response(findings, links):
    responses = assessed(*(visit(n, *some) for n, some in enumerate(findings)), links=links)
    assert [response.provisional for response in responses] == [False] + [True] * len(findings[1:])


@pytest.mark.parametrize(("outlined_mm", "counted_mm"), [(27, 5), (3, 3)])
def test_too_small_to_measure_wins_over_a_larger_outline(outlined_mm, counted_mm):
    visits = visit(0, finding("A", 30)), visit(1, finding("A", outlined_mm, state="too-small"))
    assert assessed(*visits, links=[link(1, "A", "A")])[1].sum_mm == counted_mm


def test_two_visits_on_one_date_are_pointed_out():
    first = visit(0, finding("A", 30))
    graph = EvolutionGraph((first, replace(first, image="other")), (link(1, "A", "A"),))
    assert "same scan or date" in concerns(graph, assess_graph(graph))[0].words
