import datetime
import json
import weakref

import numpy as np
import pydicom
import pytest

from meaformer import InputError, read_image, register
from meaformer.lib.core.evolution import Description, Status
from meaformer.lib.io.masks import read_mask, write_mask
from meaformer.lib.phantoms.dicom import write_patient, write_series
from meaformer.lib.report import folder as results
from meaformer.lib.tracking import followup
from meaformer.lib.tracking import studies as timeline
from meaformer.lib.tracking.instances import lesions_in_mask
from meaformer.lib.tracking.studies import Study, Timeline
from meaformer.lib.tracking.tracker import track
from tests.io.test_dicom_labels import square, structure_set
from tests.tracking.scenes import events, slices_of


@pytest.fixture(scope="module")
def files(patient, tmp_path_factory):
    """Each visit's DICOM folder, and its mask of instance ids."""
    folder = tmp_path_factory.mktemp("patient")
    masks = [folder / f"mask-{index}.nii.gz" for index in range(3)]
    for path, visit in zip(masks, patient.visits, strict=True):
        write_mask(path, visit.label_map(), visit.volume.geometry)
    return write_patient(patient, folder), masks


def click_on(visit, name):
    return ",".join(map(str, visit.lesions[name].click_ijk))


def test_masks_in_any_order_give_every_event_and_every_file(cli, patient, files, tmp_path):
    images, masks = ([paths[n] for n in (2, 0, 1)] for paths in files)
    for name in ("tracking.json", "visit-7-mask.nii.gz"):
        (tmp_path / name).write_text("from an earlier run")
    options = "--node", "L3", "--organ", "L1=lung", "--kind", "L6=non-target", "--sign-off", 2
    outcome = cli("track", "--out", tmp_path, *images, "--masks", *masks, "--dicom", *options)
    assert outcome.status == 0, outcome.err
    record = json.loads((tmp_path / "tracking.json").read_text())
    visits = record["visits"]
    assert [visit["image"] for visit in visits] == list(map(str, files[0]))
    assert [(v["overall"], v["provisional"]) for v in visits[1:]] == [("PD", False), ("PD", True)]
    links = {(one["visit"], one["from"], one["to"], one["event"]) for one in record["links"]}
    assert links == {
        *((1, name, name, "persistent") for name in ("L1", "L2", "L3")),
        (1, "L4", None, "disappeared"),
        (1, "L5", "L5", "merged"),
        (1, "L6", "L5", "merged"),
        (1, "L7", "L7", "split"),
        (1, "L7", "L7.2", "split"),
        (1, None, "L8", "new"),
        *((2, name, name, "persistent") for name in ("L1", "L2", "L3", "L5", "L7", "L7.2", "L8")),
    }
    lesions = {lesion["id"]: lesion for lesion in visits[2]["lesions"]}
    assert (lesions["L1"]["organ"], lesions["L3"]["node"]) == ("lung", True)
    assert (lesions["L4"]["status"], lesions["L4"]["long_axis_mm"]) == ("disappeared", None)

    last = patient.visits[2]
    written = read_mask(tmp_path / visits[2]["mask"], last.volume.geometry)
    new = lesions["L8"]
    assert np.array_equal(written == new["mask_value"], last.label_map() == new["given_value"])
    segs = [pydicom.dcmread(tmp_path / f"visit-{n}-seg.dcm") for n in range(3)]
    tracked = {(s.SegmentLabel, s.TrackingUID) for seg in segs for s in seg.SegmentSequence}
    assert len(tracked) == len({uid for _, uid in tracked}) == 9
    assert len(list(tmp_path.iterdir())) == 2 + 3 * 3
    [from_seg] = track([Study(files[0][0], mask=tmp_path / "visit-0-seg.dcm")]).visits
    volumes = {finding.id: round(finding.lesion.volume_mm3, 1) for finding in from_seg.findings}
    assert volumes == {lesion["id"]: lesion["volume_mm3"] for lesion in visits[0]["lesions"]}
    assert patient.id in (tmp_path / "report.html").read_text()


def test_clicks_with_a_later_click_and_a_sign_off(cli, patient, files, tmp_path):
    first, _, last = patient.visits
    outcome = cli(
        *("track", *files[0], "--out", tmp_path, "--sign-off", 2),
        *("--click", click_on(first, "lung-grows"), "--click", click_on(first, "lung-goes")),
        *("--later-click", f"2:{click_on(last, 'lung-new')}", "--state", "2:L3=equivocal"),
    )
    assert outcome.status == 0, outcome.err
    visits = json.loads((tmp_path / "tracking.json").read_text())["visits"]
    assert [[lesion["status"] for lesion in visit["lesions"]] for visit in visits] == [
        ["measured", "measured"],
        ["measured", "not_found"],
        ["measured", "disappeared", "measured"],
    ]
    grown = visits[2]["lesions"][0]
    assert grown["center_mm"] == pytest.approx(last.lesions["lung-grows"].center_mm, abs=2)
    assert visits[1]["provisional"]
    assert visits[2]["overall"] != "PD"  # The new lesion is equivocal.


def test_a_lesion_keeps_its_id_over_a_visit_that_missed_it(patient, measurer):
    first, second, third = patient.visits
    clicks = [first.lesions[name].click_ijk for name in ("lung-grows", "liver-shrinks")]
    # The second and third scans share no anatomy with each other, only with the first.
    abdomen, chest = slices_of(second.volume, slice(0, 20)), slices_of(third.volume, slice(33, 64))
    graph = track([Study(first.volume, clicks), Study(abdomen), Study(chest)], measurer)
    assert [[finding.status for finding in visit.findings] for visit in graph.visits[1:]] == [
        [Status.NOT_ASSESSED, Status.MEASURED],
        [Status.MEASURED, Status.NOT_ASSESSED],
    ]
    assert events(graph.links) == {("L2", "L2", "persistent"), ("L1", "L1", "persistent")}


def test_visits_without_lesions_are_ordinary_and_few_scans_stay_in_memory(
    patient, files, monkeypatch
):
    loaded, most_alive = [], []

    def watched_read(*arguments):
        most_alive.append(sum(volume() is not None for volume in loaded))
        volume = read_image(*arguments)
        loaded.append(weakref.ref(volume))
        return volume

    monkeypatch.setattr(timeline, "read_image", watched_read)
    full = patient.visits[0].label_map() == 1
    graph = track([Study(files[0][0], mask=mask) for mask in (~full & full, full, 0 * full, full)])
    assert [(link.source, link.target, link.event) for link in graph.links] == [
        (None, "L1", "new"),
        ("L1", None, "disappeared"),
        ("L1", "L1", "persistent"),
    ]
    assert max(most_alive) <= 1


def test_a_lesion_that_comes_back_is_found_with_no_further_registration(
    patient, measurer, monkeypatch
):
    pairs = []
    monkeypatch.setattr(followup, "register", lambda *scans: pairs.append(0) or register(*scans))
    first, second, third = patient.visits
    studies = [
        Study(first.volume, mask=first.label_map() == 1),
        Study(second.volume, mask=0 * second.label_map()),
        Study(third.volume),
    ]
    [back] = track(studies, measurer).visits[2].findings
    truth = third.lesions["lung-grows"]
    assert (back.id, len(pairs)) == ("L1", 2)
    assert back.center_mm == pytest.approx(truth.center_mm, abs=2)
    assert back.lesion.long_axis_mm == pytest.approx(truth.long_axis_mm, rel=0.2)


def test_one_mask_value_over_two_lesions_is_pointed_out(patient):
    visit = patient.visits[0]
    labels = np.select([visit.label_map() > 5, visit.label_map() == 1], [2, 1])
    whole, pieces = track([Study(visit.volume, mask=labels)]).visits[0].findings
    assert whole.note is None
    assert "2 separate pieces" in pieces.note


def test_a_treatment_plans_organs_are_no_lesions(files, tmp_path):
    ct = read_image(files[0][0])
    plan = pydicom.dcmread(next(files[0][0].iterdir()), stop_before_pixels=True)
    plan.update(structure_set(ct, square(60, 70, 30)))
    (organ, _) = structure_set(ct, square(40, 150, 30)).ROIContourSequence
    plan.ROIContourSequence[1].ContourSequence = organ.ContourSequence

    def findings(*names):
        for roi, name in zip(plan.StructureSetROISequence, names, strict=True):
            roi.ROIName = name
        plan.save_as(tmp_path / "plan.dcm")
        return track([Study(ct, mask=tmp_path / "plan.dcm")]).visits[0].findings

    [tumour] = findings("GTV", "Lungs")
    assert (tumour.id, tumour.note.endswith("lesions: Lungs.")) == ("L4", True)
    assert [finding.note for finding in findings("T1", "T2")] == [None, None]


def test_two_real_patients_without_ids_are_refused(real_data):
    other = read_image(real_data / "series/4d-lung-113")
    lung = read_image(real_data / "lung-pair/baseline.mha")
    studies = [Study(scan, mask=np.zeros(scan.hu.shape, bool)) for scan in (lung, other)]
    with pytest.raises(InputError, match="no patient id shows that they are of one"):
        track(studies)


def test_instance_ids_are_kept_and_a_binary_mask_is_parted(patient):
    visit = patient.visits[0]
    labels, geometry = visit.label_map(), visit.volume.geometry
    assert len(lesions_in_mask(labels > 0, geometry)) == 7
    assert len(lesions_in_mask((labels > 0) * 255, geometry)) == 7
    assert list(lesions_in_mask(np.select([labels > 2, labels > 0], [40, 9]), geometry)) == [9, 40]
    with pytest.raises(InputError, match="whole numbers"):
        lesions_in_mask(labels / 2, geometry)
    with pytest.raises(InputError, match="background of 0"):
        lesions_in_mask(labels + 1, geometry)
    specks = np.zeros_like(labels)
    specks[::4, ::4, ::4] = 1
    with pytest.raises(InputError, match="the limit is 1,000"):
        lesions_in_mask(specks, geometry)


def test_descriptions_in_a_list_must_say_which_lesion_each_is_of(patient):
    visit, node, plain = patient.visits[0], Description(node=True), Description()
    labels = np.where(np.isin(visit.label_map(), (1, 3)), visit.label_map(), 0)

    def nodes(mask, *said):
        [baseline] = track([Study(visit.volume, mask=mask)], descriptions=said).visits
        return {finding.id: finding.description.node for finding in baseline.findings}

    assert nodes(labels, plain, plain, node) == {"L1": None, "L3": True}
    assert nodes(labels > 0, node, node) == {"L1": True, "L2": True}
    with pytest.raises(InputError, match="up to L3"):
        nodes(labels, node)
    with pytest.raises(InputError, match="mask is binary"):
        nodes(labels > 0, node, plain)


def test_files_that_no_earlier_result_lists_are_kept(patient, tmp_path):
    visit, own = patient.visits[0], tmp_path / "visit-5-seg.dcm"
    own.touch()
    results.track_to_folder([Study(visit.volume, mask=visit.label_map() == 1)], tmp_path)
    assert own.exists()


def test_dates_given_win_and_partial_dates_must_agree_with_the_order(patient, files):
    images, click = files[0], [(1, 1, 1)]
    redated = Timeline([Study(images[0]), Study(images[1], click, date=datetime.date(2020, 1, 1))])
    assert redated.names == [str(images[1]), str(images[0])]
    with pytest.raises(InputError, match="Give the visits in order"):
        Timeline([Study(images[1], click), Study(patient.visits[2].volume), Study(images[0])])


def test_different_patients_are_refused_unless_overridden(cli, patient, files, tmp_path):
    later = patient.visits[1]
    other = write_series(later.volume, tmp_path / "other", patient_id="OTHER", date=later.date)
    command = "track", files[0][0], other, "--masks", *files[1][:2], "--out", tmp_path / "out"
    assert "different patient ids" in cli(*command).err
    assert cli(*command, "--allow-different-patients").status == 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("{v0} {v1}", "--click"),
        ("{v0} --click {click}", "at least one follow-up"),
        ("{v0} {v1} --click 1,2", "1,2"),
        ("{v0} {v1} --click 9000,1,1", "outside"),
        ("{v0} {v1} --click {click} --click {click}", "counted twice"),
        ("{v1} {v0} --click {click}", "the earliest"),
        ("{v0} {v1} --masks {m0}", "one for each image"),
        ("{v0} {v1} --masks {m0} {m2}", "not on its image's grid"),
        ("{v0} {v1} --masks {m0} missing.nii", "no file"),
        ("{v0} {v1} --click {click} --later-click 2:{click}", "count 0 to 1"),
        ("{v0} {v1} --click {click} --state 1:L1=better", "not a lesion's state"),
        ("{v0} {v1} --click {click} --node L9", "L9"),
        ("{v0} {v1} --click {click} --series 1.2.3 --series -", "1.2.3"),
        ("{v0} {v1} --click {click} --model missing", "missing"),
    ],
)
def test_refusals_name_the_cause_and_write_nothing(cli, patient, files, tmp_path, arguments, cause):
    names = {
        f"{kind}{n}": paths[n] for kind, paths in zip("vm", files, strict=True) for n in range(3)
    }
    click = click_on(patient.visits[0], "lung-grows")
    filled = [argument.format(click=click, **names) for argument in arguments.split()]
    outcome = cli("track", *filled, "--out", tmp_path / "out")
    assert outcome.status == 2
    assert cause in outcome.err
    assert not list(tmp_path.iterdir())


def test_a_failure_while_writing_keeps_the_earlier_results(patient, tmp_path, monkeypatch):
    visit = patient.visits[0]
    studies = [Study(visit.volume, mask=visit.label_map() == 1)]
    results.track_to_folder(studies, tmp_path)
    earlier = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match="would replace"):
        results.track_to_folder(
            [Study(visit.volume, mask=tmp_path / "visit-0-mask.nii.gz")], tmp_path
        )
    with pytest.raises(InputError, match="Give DICOM"):
        results.track_to_folder(studies, tmp_path, dicom=True)

    def disk_full(*arguments):
        raise OSError("No space left on device")

    monkeypatch.setattr(results, "best_response", disk_full)
    with pytest.raises(OSError, match="No space"):
        results.track_to_folder([Study(visit.volume, mask=visit.label_map() == 2)], tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == earlier
