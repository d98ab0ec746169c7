from dataclasses import replace

import numpy as np
import pytest

from meaformer import Volume
from meaformer.lib.core.evolution import Description, Finding, Kind, Status
from meaformer.lib.core.region import Region
from meaformer.lib.measuring.masks import measure_region
from meaformer.lib.phantoms.patient import generate_patient
from meaformer.lib.tracking.cues import describe_pair
from meaformer.lib.tracking.followup import Prior, follow_up
from meaformer.lib.tracking.lineage import inherit_ids, label_values
from meaformer.lib.tracking.presence import look_for
from meaformer.lib.tracking.registration import register
from meaformer.lib.tracking.registration.grid import Grid
from meaformer.lib.tracking.registration.transform import Transform
from meaformer.lib.tracking.surroundings import align_around
from tests.tracking.scenes import events, slices_of, true_findings, with_ball


def by_id(step):
    return {finding.id: finding for finding in step.findings}


def baseline(patient, *names):
    return [Prior(patient.visits[0].volume, true_findings(patient.visits[0], names or None))]


@pytest.fixture(scope="module")
def searched(patient, measurer):
    said = []
    step = follow_up(
        baseline(patient),
        patient.visits[1].volume,
        measurer,
        progress=lambda *now: said.append(now),
    )
    fractions = [fraction for _, fraction in said]
    assert len(fractions) > 7
    assert fractions == sorted(fractions)
    return step


def test_the_search_finds_every_event(searched):
    assert events(searched.links) == {
        ("lung-grows", "lung-grows", "persistent"),
        ("liver-shrinks", "liver-shrinks", "persistent"),
        ("node", "node", "persistent"),
        ("lung-goes", None, "disappeared"),
        ("liver-merges-a", "liver-merges-a", "merged"),
        ("liver-merges-b", "liver-merges-a", "merged"),
        ("lung-splits", "lung-splits", "split"),
        ("lung-splits", "lung-splits.2", "split"),
    }
    assert by_id(searched)["lung-goes"].status is Status.NOT_FOUND


@pytest.mark.parametrize("name", ["lung-grows", "liver-shrinks", "node"])
def test_the_search_measures_what_it_finds(patient, searched, name):
    found, truth = by_id(searched)[name], patient.visits[1].lesions[name]
    assert np.linalg.norm(found.center_mm - truth.center_mm) < 3
    assert found.lesion.long_axis_mm == pytest.approx(truth.long_axis_mm, rel=0.2)


def test_neither_a_vessel_nor_a_patch_of_liver_replaces_a_lesion(patient, measurer):
    before, after = patient.visits[:2]
    lung_mm = before.lesions["lung-goes"].center_mm
    liver_mm = before.lesions["liver-shrinks"].center_mm + np.array([0, -35, -10])
    earlier, later = with_ball(before.volume, liver_mm, 8, 45), after.volume
    for along_mm in np.arange(-20, 20.0):  # A vessel that the lung lesion hid.
        point_mm = lung_mm + along_mm * np.array([0.6, 0.8, 0])
        earlier = with_ball(earlier, point_mm, 3, 60)
        later = with_ball(later, patient.move_mm(point_mm, 0, 1), 3, 60)
    drawn = with_ball(before.volume, liver_mm, 8, 9999).hu == 9999
    patch = measure_region(Region.from_mask(earlier.geometry, drawn))
    findings = [
        *true_findings(before, ["lung-goes"]),
        Finding("liver", Status.MEASURED, liver_mm, patch),
    ]
    step = follow_up([Prior(earlier, findings)], later, measurer)
    assert [finding.status for finding in step.findings] == [Status.NOT_FOUND] * 2
    assert ["remnant" in (finding.note or "") for finding in step.findings] == [True, False]


@pytest.mark.parametrize(("aside_mm", "doubted"), [(0, False), (8, True)])
def test_a_small_lump_is_doubted_where_it_is_off_the_lesions_middle(patient, aside_mm, doubted):
    volume, center_mm = patient.visits[1].volume, patient.visits[0].lesions["lung-goes"].center_mm
    center_mm = patient.move_mm(center_mm, 0, 1)
    region = Region.from_mask(volume.geometry, with_ball(volume, center_mm, 12, 9999).hu == 9999)
    before = with_ball(volume, center_mm, 12, 40)
    after = with_ball(volume, center_mm + np.array([aside_mm, 0, 0]), 4.5, 40)
    still = Transform.shift(np.zeros(3), Grid.covering(center_mm - 50, center_mm + 50, 50), "cpu")
    sites = look_for(align_around(region, [], before, after, still)).sites
    assert [site.doubtful for site in sites] == [doubted]


def test_a_lesion_outside_the_scan_or_cut_by_it_is_not_assessed(patient, measurer):
    after = patient.visits[1]
    first = after.lesions["liver-shrinks"].click_ijk[2] + 2
    last = after.lesions["node"].click_ijk[2] - 6
    priors = baseline(patient, "liver-shrinks", "node", "lung-grows")
    step = follow_up(priors, slices_of(after.volume, slice(first, last)), measurer)
    found = by_id(step)
    assert found["node"].status is found["liver-shrinks"].status is Status.NOT_ASSESSED
    assert "outside" in found["node"].note
    assert events(step.links) == {("lung-grows", "lung-grows", "persistent")}


def test_a_lesion_in_a_gap_or_outside_the_field_of_view_has_not_disappeared(patient):
    after = patient.visits[1]
    k = after.lesions["node"].click_ijk[2]
    scan = slices_of(after.volume, np.r_[: k - 3, k + 4 : len(after.volume.hu)])
    narrow = scan.hu.copy()
    narrow[..., : after.lesions["lung-grows"].click_ijk[0] + 12] = -1024
    step = follow_up(baseline(patient, "node", "lung-grows"), Volume(narrow, scan.geometry), None)
    assert [finding.status for finding in step.findings] == [Status.NOT_ASSESSED] * 2
    assert not step.links


def test_a_lesion_hidden_by_collapsed_lung_has_not_gone(patient, measurer):
    after = patient.visits[1]
    flooded = with_ball(after.volume, after.lesions["lung-grows"].center_mm, 40, 40)
    [finding] = follow_up(baseline(patient, "lung-grows"), flooded, measurer).findings
    assert finding.status is Status.NOT_ASSESSED


def test_added_lesions_join_known_ones_or_are_new(patient, measurer):
    known, new = (f.lesion for f in true_findings(patient.visits[1], ["lung-grows", "lung-new"]))
    priors = baseline(patient, "lung-grows")
    step = follow_up(
        priors, patient.visits[1].volume, measurer, added=[new, known], used_ids=["L4"]
    )
    assert {f.id: f.lesion for f in step.findings} == {"lung-grows": known, "L5": new}
    assert by_id(step)["L5"].description.kind is Kind.NEW


def test_a_merged_lesion_takes_the_id_of_its_target(patient):
    large, small = true_findings(patient.visits[0], ["liver-merges-a", "liver-merges-b"])
    small = replace(small, description=Description(kind=Kind.TARGET, organ="liver"))
    [merged] = true_findings(patient.visits[1], ["liver-merged"])
    priors = [Prior(patient.visits[0].volume, [large, small])]
    [finding] = follow_up(priors, patient.visits[1].volume, None, added=[merged.lesion]).findings
    assert (finding.id, finding.description) == (small.id, small.description)


def test_cues_tell_a_lesion_that_stayed_from_one_that_went(patient):
    before, after = patient.visits[:2]
    earlier = [before.lesions[name].region for name in ("lung-grows", "lung-goes")]
    later = [after.lesions[name].region for name in ("lung-grows", "lung-new")]
    registration = register(before.volume, after.volume)
    first, second, cues = describe_pair(before.volume, after.volume, registration, earlier, later)
    assert np.linalg.norm(first.centers_mm[0] - second.centers_mm[0]) < 2
    assert first.volumes_mm3[0] == earlier[0].volume_mm3
    assert cues.overlap == pytest.approx(np.diag([1, 0]), abs=0.1)
    assert cues.stability[0][0] > cues.stability[0][1]
    assert cues.similarity[0, 0] == cues.similarity.max()
    assert min(cues.trust[0]) > 0.7


def test_ids_are_never_used_twice():
    parents = [["L1"], ["L1"], [], ["L2", "L3"], ["L3"]]
    ids = inherit_ids(parents, [1, 5, 9, 4, 3], {"L1", "L1.2", "L2", "L3", "L7"})
    assert ids == ["L1.3", "L1", "L8", "L2", "L3"]
    assert label_values(["L3", "L3.2", "L1"]) == {"L3": 3, "L3.2": 2, "L1": 1}


@pytest.mark.parametrize("later_hu", [-16, 45], ids=["faded", "now bright"])
def test_a_lesion_in_another_contrast_phase_is_still_there(patient, measurer, later_hu):
    after = patient.visits[1]
    lesion = after.lesions["liver-shrinks"]
    hu = after.volume.hu.copy()
    inside = lesion.region.mask()
    liver_hu = np.median(hu[lesion.region.box][~lesion.region.voxels])
    hu[inside] += round(liver_hu + later_hu - np.median(hu[inside]))
    priors = [Prior(after.volume, true_findings(after, ["liver-shrinks"]))]
    [finding] = follow_up(priors, Volume(hu, after.volume.geometry), measurer).findings
    assert finding.lesion.long_axis_mm == pytest.approx(lesion.long_axis_mm, rel=0.25)
    assert "needs_review" in finding.lesion.flags


def test_a_follow_up_made_from_a_real_scan(real_data):
    from benchmarks.followup import outcomes

    inside = [one for one in outcomes(count=1, seed=0, true_outlines=True) if one.place == "inside"]
    assert len(inside) >= 5
    assert sum(not one.is_right for one in inside) <= 1


def test_an_outline_of_part_of_a_lesion_does_not_hide_its_growth(patient, measurer):
    volume, center_mm = patient.visits[0].volume, patient.visits[0].lesions["lung-goes"].center_mm
    part = Region.from_mask(volume.geometry, with_ball(volume, center_mm, 5, 9999).hu == 9999)
    earlier = Finding("L1", Status.MEASURED, center_mm, measure_region(part))
    priors = [Prior(with_ball(volume, center_mm, 9, 40), [earlier])]
    [finding] = follow_up(priors, with_ball(volume, center_mm, 14, 40), measurer).findings
    assert finding.lesion.long_axis_mm > 22
    assert "needs_review" in finding.lesion.flags


def test_a_lesion_outlined_on_one_thin_slice_is_found_on_thick_ones(patient, measurer):
    thin = generate_patient(shape_kji=(256, 128, 128)).visits[0]
    lesion, truth = thin.lesions["lung-grows"], patient.visits[1].lesions["lung-grows"]
    k = lesion.click_ijk[2]
    drawn = Region.from_mask(thin.volume.geometry, lesion.region.mask()[k : k + 1], (k, 0, 0))
    earlier = Finding("L1", Status.MEASURED, lesion.center_mm, measure_region(drawn))
    step = follow_up([Prior(thin.volume, [earlier])], patient.visits[1].volume, measurer)
    assert step.findings[0].lesion.long_axis_mm == pytest.approx(truth.long_axis_mm, rel=0.2)
