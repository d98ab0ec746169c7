"""Visits that are changed, left out or withdrawn after later ones were signed."""

from tests.server.cases import saved_labels

LESIONS = {"L1": "lung-grows", "L2": "node"}


def read(panel):
    for lesion_id, name in LESIONS.items():
        panel.put(lesion_id, name, parents=[lesion_id] if panel.view["sheet"]["prior"] else [])
    return signed(panel)


def signed(panel):
    panel.do("sign_off")
    panel.save()
    return panel


def stored(panel):
    return panel.server.get("/datastore/label/info", label=panel.study.image, tag="final").json()


def outstanding(panel):
    """What the stored read says must still be done, which its report says too."""
    words = stored(panel)["response"]["outstanding"]
    page = panel.server.get("/reading/report", image=panel.study.image).text
    assert all(one in page for one in words)
    return " ".join(words)


def test_a_sign_off_lasts_only_while_the_visits_before_it_do(panel_of):
    first, second, third = (read(panel_of("revised", n, "blank")) for n in range(3))
    first.do("describe", id="L1", name="Upper lobe")
    first.save()
    assert not outstanding(third)
    assert panel_of("revised", 1).opened["as_saved"]

    first.do("describe", id="L1", kind="non-target")
    first.save()
    assert outstanding(third).count("an earlier one has changed") == 2
    again = panel_of("revised", 1)
    assert (again.opened["as_saved"], again.response["provisional"]) == (False, True)
    assert stored(second)["response"]["sum_mm"] == again.response["sum_mm"]
    assert again.response["sum_mm"] < second.response["sum_mm"]
    assert not outstanding(signed(again))
    third.do("refresh")
    assert not third.view["sheet"]["signed_off"]
    assert not outstanding(signed(third))

    again.put("L1", "liver-shrinks", parents=["L1"])
    signed(again)
    rows = panel_of("revised", 2).rows
    assert [name for name, row in rows.items() if row["needs_review"]] == ["L1"]

    first.do("delete", id="L2")
    assert first.prompt(first.study.point("liver-shrinks")) == "L3"


def test_no_response_is_final_with_a_visit_left_out_or_withdrawn(panel_of, server):
    read(panel_of("gapped", 0, "blank"))
    third = panel_of("gapped", 2, "blank")
    second = read(panel_of("gapped", 1, "blank"))
    assert read(third).response["provisional"]
    fourth = read(panel_of("gapped", 3, "blank"))
    assert f"that of {second.study.truth.date} is left out" in outstanding(fourth)

    read(panel_of("gapped", 2, "blank"))
    assert not outstanding(signed(panel_of("gapped", 3)))
    server.request("DELETE", "/datastore/label", params={"id": second.study.image, "tag": "final"})
    assert f"Open the study of {third.study.truth.date}" in outstanding(fourth)


def test_a_stock_save_keeps_verdicts_and_no_two_lesions_share_a_value(panel_of, server, tmp_path):
    first = read(panel_of("mixed", 0, "blank"))
    first.do("describe", id="L1", kind="non-target")
    first.save()
    second = read(panel_of("mixed", 1, "blank"))
    second.do("mark", id="L1", verdict="progression")
    second.put("L3", "liver-shrinks")
    second.do("mark", id="L3", verdict="equivocal")
    signed(second)

    labels = saved_labels(server, second.study.image, tmp_path)
    for value in (1, 3):
        labels.flat[(labels == value).argmax()] = 0
    response = server.save(second.study.image, labels).json()["response"]
    assert (response["non_target"], response["new_lesions"]) == ("PD", "equivocal")

    assert first.prompt(first.study.point("liver-shrinks")) == "L4"
    first.save()
    assert saved_labels(server, first.study.image, tmp_path).max() == 3
    second = panel_of("mixed", 1)
    second.do("mark", id="L4", verdict="not_evaluable")
    second.save()
    assert (saved_labels(server, second.study.image, tmp_path) == 4).any()
