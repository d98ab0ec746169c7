import io
import re

import pytest
from PIL import Image
from pydicom import dcmread

from tests.server.harness import wait_for

NAME = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def baseline(panel_of):
    panel = panel_of("plain")
    for name in ("lung-grows", "liver-shrinks", "node"):
        panel.prompt(panel.study.point(name))
    panel.do("describe", id="L1", name=NAME, organ="lung")
    panel.do("describe", id="L3", node=True)
    assert panel.save()["words"] == "Saved as version 1, with SEG and SR"
    return panel


def test_reopening_brings_everything_back(baseline, panel_of, server):
    again = panel_of("plain")
    assert again.entries == baseline.entries
    assert server.get("/reading/saved", study=baseline.study.uid).json() == [baseline.study.image]
    series = server.get(f"/dicomweb/studies/{baseline.study.uid}/series").json()
    assert {one["00080060"]["Value"][0] for one in series} == {"CT", "SEG", "SR"}


def test_a_save_never_hides_another_readers_unasked(baseline, panel_of):
    mine, theirs = panel_of("plain"), panel_of("plain")
    theirs.save()
    assert mine.post("save", based_on=mine.version).status_code == 409
    assert mine.post("save", based_on=None).json()["receipt"]["version"] == theirs.version + 1


def test_outlines_by_another_model_than_the_patients_are_not_saved(baseline, panel_of):
    panel = panel_of("plain")
    panel.entries["L2"]["outline"]["model_version"] = "compact-other"
    reply = panel.post("save", based_on=panel.version)
    assert (reply.status_code, "another outlined L2" in reply.text) == (400, True)


def test_a_later_study_opens_with_proposals_and_pictures(baseline, panel_of, server):
    panel = panel_of("plain", 1)
    assert "Aligning the scans" in [step["progress"]["words"] for step in panel.progress]
    for lesion_id, name in zip(baseline.entries, baseline.study.truth.lesions, strict=True):
        assert panel.rows[lesion_id]["pending"]
        assert panel.rows[lesion_id]["color"] == baseline.rows[lesion_id]["color"]
        assert panel.study.dice(name, panel.lesion(lesion_id).region) > 0.5
    assert (panel.response["overall"], panel.response["provisional"]) == ("SD", True)

    before, now = panel.rows["L1"]["before"][0]["request"], panel.rows["L1"]["picture"]
    assert (before["side_mm"], before["window"]) == (now["side_mm"], now["window"])
    pictures = [
        server.request("POST", "/reading/picture", json={**request, "outline": outline}).content
        for request, outline in [(before, baseline.entries["L1"]["outline"]), (now, None)]
    ]
    assert all(Image.open(io.BytesIO(one)).convert("L").entropy() > 3 for one in pictures)


def test_the_report_keeps_a_name_as_text(baseline, server):
    page = server.get("/reading/report", image=baseline.study.image).text
    assert NAME not in page
    assert "&lt;img src=x" in page


def test_changing_the_baseline_after_its_follow_up_is_not_silent(panel_of):
    first = panel_of("changed")
    first.put("L1", "lung-grows")
    first.put("L2", "liver-shrinks")
    first.save()
    second = panel_of("changed", 1, "blank")
    second.put("L1", "lung-grows", parents=["L1"])
    second.put("L2", "liver-shrinks", parents=["L2"])
    second.put("L3", "node")
    second.do("sign_off")
    second.save()

    first = panel_of("changed")
    assert "follows on from this one" in first.opened["notices"][0]
    first.do("delete", id="L2")
    assert first.prompt(first.study.point("node")) == "L4"
    first.save()

    second.do("refresh")
    for panel in (second, panel_of("changed", 1)):
        assert panel.response["provisional"]
        assert {name for name, row in panel.rows.items() if row["needs_review"]} == {"L2", "L4"}
    assert not panel.opened["as_saved"]


def test_a_prior_that_has_lost_slices_is_drawn_as_it_was_saved(panel_of, server):
    first = panel_of("shortened")
    first.put("L1", "lung-grows")
    first.save()
    second = panel_of("shortened", 1, "blank")
    second.put("L1", "lung-grows", parents=["L1"])
    second.save()
    request = second.rows["L1"]["before"][0]["request"]
    request["outline"] = second.view["priors"][0]["outline"]

    def drawn():
        replies = [
            server.request("POST", "/reading/picture", json=request),
            server.get("/reading/report", image=second.study.image),
        ]
        assert all(reply.ok for reply in replies)
        return replies[0].content, re.findall(r"data:image/jpeg[^\"]+", replies[1].text)

    def saved_slice():
        return panel_of("shortened").entries["L1"]["outline"]["slice"]

    before, k = drawn(), saved_slice()
    assert len(before[1]) == 2
    files = sorted(first.study.folder.iterdir(), key=lambda x: dcmread(x).ImagePositionPatient[2])
    for file in files[:20]:
        file.unlink()
    wait_for(lambda: saved_slice() == k - 20, "the shorter series")
    assert drawn() == before


def test_an_empty_read_never_becomes_a_baseline(panel_of):
    panel = panel_of("emptied")
    assert "nothing to save" in panel.post("save", based_on=0).json()["detail"]
    panel.put("L1", "node")
    panel.save()
    assert panel_of("emptied", 1, "blank").view["sheet"]["prior"] == panel.study.image
    panel.do("delete", id="L1")
    assert "Withdrawn" in panel.save()["words"]
    assert panel_of("emptied", 1).view["sheet"]["prior"] is None


def test_another_tools_outlines_are_offered_and_not_imposed(panel_of):
    panel = panel_of("marked")
    assert (panel.entries, panel.opened["importable"]) == ({}, ["Theirs"])
    panel = panel_of("marked", start="imported")
    (lesion_id,) = panel.entries
    assert panel.study.dice("node", panel.lesion(lesion_id).region) == 1


def test_the_next_case_is_another_unread_one(baseline, server, clinic):
    chosen = server.request("POST", "/reading/next", json={"after": baseline.study.image}).json()
    studies = {study.image: study.uid for visits in clinic[1].values() for study in visits}
    assert chosen["image"] != baseline.study.image
    assert chosen["study"] == studies[chosen["image"]]
    model = server.get("/reading/model").json()
    assert model["version"] == baseline.view["model_version"]
    assert "train" in model["training"].lower()


def test_what_cannot_be_opened_is_said_in_words(server):
    assert "1.2.3" in server.get("/reading/open", image="1.2.3").json()["error"]


def test_the_viewer_is_served_without_other_hosts(server):
    page = server.get("/")
    assert page.url.endswith("/ohif/")
    assert "default-src 'self'" in page.headers["Content-Security-Policy"]
    assert server.get("/ohif/meaformer").text == page.text
    assert "https://" not in page.text + server.get("/ohif/app-config.js").text
    assert "@import" not in server.get("/ohif/app.bundle.css").text
    assert server.get("/ohif/assets/favicon-16x16.png").content.startswith(b"\x89PNG")
    assert server.get("/ohif/missing.js").status_code == 404
