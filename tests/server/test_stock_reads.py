"""Merges and splits, through a client that knows only label values."""

from dataclasses import replace

import numpy as np
import pytest

from meaformer.infers.axes import with_markups
from meaformer.infers.task import Answer, lesions_by_label
from meaformer.lib.core.evolution import Finding, Status, Visit
from meaformer.lib.core.geometry import Geometry
from meaformer.lib.core.lesion import Flag, Lesion
from meaformer.lib.core.region import Region, union
from meaformer.lib.measuring.masks import measure_region
from meaformer.lib.store.offers import Offer
from meaformer.lib.store.reads import Origin, Provenance, Read
from meaformer.lib.tracking.lineage import links_from_pairs
from meaformer.server.stock_reads import read_from_labels

GRID = Geometry.from_spacing((8, 40, 100), (1, 1, 2))


def bar(start, length=12):
    return Region.from_mask(GRID, np.ones((3, 8, length), bool), (2, 10, start))


def read(image, lesions, links=(), prior=None):
    """`lesions` is {id: (label value, region or None)}."""
    findings = [
        Finding(name, Status.MEASURED, region.center_mm, measure_region(region))
        if region
        else Finding(name, Status.NOT_FOUND, np.zeros(3))
        for name, (_, region) in lesions.items()
    ]
    provenance = {name: Provenance(Origin.PROPOSED, value) for name, (value, _) in lesions.items()}
    return Read(Visit(image, None, 2, tuple(findings)), provenance, links, prior)


BEFORE = read(
    "a", {"L1": (1, bar(2, 30)), "L2": (2, bar(40)), "L3": (3, bar(55)), "L4": (4, bar(80))}
)
PAIRS = dict.fromkeys([("L1", "L1"), ("L1", "L1.2"), ("L2", "L2"), ("L3", "L2")], 0.9)
OFFERED = read(
    "b",
    {"L1": (1, bar(2)), "L1.2": (1, bar(20)), "L2": (2, bar(40, 27)), "L4": (4, None)},
    links_from_pairs(1, PAIRS, gone=["L4"]),
    "a",
)


def saved(regions):
    found = read_from_labels(
        Visit("b", None, 2, ()), regions, {}, own=[OFFERED], earlier=[BEFORE], offers=[]
    )
    return found, {(link.source, link.target): link.event for link in found.links}


def test_an_accepted_follow_up_keeps_its_links():
    found, _ = saved({1: union([bar(2), bar(20)]), 2: bar(40, 27)})
    assert set(found.links) == set(OFFERED.links)
    assert [x.id for x in found.visit.findings] == ["L1", "L1.2", "L2", "L4"]
    assert found.visit.findings[-1].status is Status.NOT_FOUND


def test_an_edited_fragment_is_still_measured_on_its_own():
    found, _ = saved({1: union([bar(2), bar(20, 16)]), 2: bar(40, 27)})
    lengths_mm = [finding.lesion.long_axis_mm for finding in found.measured[:2]]
    assert lengths_mm == pytest.approx([np.hypot(12, 8), np.hypot(16, 8)], abs=1)


def test_an_answer_that_another_label_partly_hides_is_still_the_models():
    offers = [
        Offer(replace(measure_region(x), model_version="m"), {}) for x in (bar(2, 30), bar(20))
    ]
    origins = [
        read_from_labels(
            Visit("b", None, 2, ()), {1: first, 2: bar(20)}, {}, own=[], earlier=[], offers=offers
        )
        .provenance["L1"]
        .origin
        for first in (bar(2, 18), bar(2, 17))
    ]
    assert origins == [Origin.ACCEPTED, Origin.EDITED]


def test_the_models_slices_saved_together_keep_their_doubt():
    def answer(k, **doubt):
        lesion = measure_region(Region(GRID, (k, 10, 2), np.ones((1, 8, 12), bool)))
        return Offer(Lesion(lesion.region, replace(lesion.measurement, **doubt), "m"), {})

    offers = [answer(2), answer(3, confidence=0.4, flags=(Flag.NEEDS_REVIEW,)), answer(4)]
    found, widened = (
        read_from_labels(Visit("b", None, 2, ()), {1: x}, {}, own=[], earlier=[], offers=offers)
        for x in (bar(2), bar(2, 13))
    )
    lesion = found.measured[0].lesion
    assert (lesion.confidence, lesion.flags) == (0.4, (Flag.NEEDS_REVIEW,))
    assert widened.measured[0].lesion.flags == ()


def test_a_doubtful_lesion_is_named_in_the_reply_and_on_its_axes():
    sure, unsure = OFFERED.visit.findings[0], OFFERED.visit.findings[2]
    measurement = replace(unsure.lesion.measurement, flags=(Flag.NEEDS_REVIEW,))
    unsure = replace(unsure, lesion=replace(unsure.lesion, measurement=measurement))
    found = replace(OFFERED, visit=replace(OFFERED.visit, findings=(sure, unsure)))
    answer = with_markups(Answer.of(found, GRID), lesions_by_label(found))
    assert answer.params["review"] == ["lesion_02 (L2) is doubtful: check the outline"]
    marked = [line["name"].startswith("REVIEW") for line in answer.markups["markups"]]
    assert marked == [False, False, True, True]


def test_a_reader_undoes_a_split_and_a_merge_and_adds_a_lesion():
    _, events = saved({1: bar(2), 2: bar(40), 3: bar(55), 4: bar(80), 9: bar(94, 4)})
    assert events == {(f"L{n}", f"L{n}"): "persistent" for n in range(1, 5)} | {(None, "L9"): "new"}
