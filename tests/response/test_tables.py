import csv

import pytest
from hypothesis import example, given, settings

from meaformer.lib.response import Criteria, Protocol
from meaformer.lib.response.history import History, Read, Timepoint
from meaformer.lib.response.results_table import assess_histories
from meaformer.lib.response.sdtm_reader import read_sdtm
from meaformer.lib.response.sdtm_writer import write_sdtm
from tests.response.cases import histories, history

READS = """patient,date,lesion,parents,kind,organ,node,diameter_mm,state
007,2024-01-15,A,,target,liver,no,40.5,
007,2024-01-15,B,,target,axilla,yes,19.5,
007,2024-01-15,C,,non-target,bone,no,,present
007,2024-03-14,A1,A,target,liver,no,20,
007,2024-03-14,A2,A,target,liver,no,,too-small
007,2024-03-14,B,,target,axilla,yes,17,
007,2024-03-14,C,,non-target,bone,no,,present
007,2024-05-13,A3,A1;A2,target,liver,no,22,
007,2024-05-13,B,,target,axilla,yes,17,
007,2024-05-13,D,,new,lung,no,,present
"""
EXPECTED = [("2024-01-15", "60.0", ""), ("2024-03-14", "42.0", "PR"), ("2024-05-13", "39.0", "PD")]
NODE_IN_A_MASS = Timepoint(None, (Read("M", None, 35, None, "lymph node", None, ("LN", "T")),))


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def brief(path):
    return [(row["date"], row["sum_mm"], row["overall"]) for row in rows(path)]


@pytest.fixture
def respond(cli, tmp_path):
    def run(text, *options):
        (tmp_path / "reads.csv").write_text(text, encoding="utf-8")
        return cli("response", tmp_path / "reads.csv", "--out", tmp_path / "out.csv", *options)

    return run


def test_reads_to_responses(respond, tmp_path):
    assert respond(READS).status == 0
    assert brief(tmp_path / "out.csv") == EXPECTED
    last = rows(tmp_path / "out.csv")[-1]
    assert (last["patient"], last["best_overall"]) == ("007", "PR")
    assert last["progression_date"] == "2024-05-13"
    assert last["reason"].startswith("New lesion: D.")
    respond(READS, "--criteria", "irecist", "--confirm")
    last = rows(tmp_path / "out.csv")[-1]
    assert (last["overall"], last["best_overall"]) == ("iUPD", "iSD")


def test_a_spreadsheets_spelling_and_row_order_change_nothing(respond, tmp_path):
    header, *lines = READS.replace("A1;A2", '"A1| A2"').replace(",", ";").splitlines()
    text = "\r\n".join(["Trial 12 reads", "", header.upper(), *reversed(lines), ";;;;;;;;"])
    spellings = {".5": ",5", "|": ";", "non-target": "Non Target", "yes": "TRUE", "too-s": "Too s"}
    for old, new in (spellings | {"2024-03-14": "14-Mar-2024", "2024-01-15": "15/1/2024"}).items():
        text = text.replace(old, new)
    assert respond("\ufeff" + text).status == 0
    assert brief(tmp_path / "out.csv") == EXPECTED


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2024-03-14,A1", "03/04/2024,A1", "line 5: date '03/04/2024' could be"),
        ("no,20,", "no,-20,", "line 5: diameter_mm -20 is negative"),
        ("no,20,", "no,2000,", "line 5: diameter_mm 2000 is over"),
        ("A2,A,", "A1,A,", "line 6: A1 is listed twice"),
        ("007,2024-03-14,B", ",2024-03-14,B", "line 7: patient is empty"),
        (",state", ",status", "line 11: this new lesion needs a state"),
        ("new,lung", "novel,lung", "line 11: kind 'novel' is unknown"),
        ("lung,no,,present", "lung,no,12,absent", "line 11: D is absent but measures 12 mm"),
        ("13,B,,target,axilla,yes", "13,B,,target,axilla,no", "line 10: B is a node at one visit"),
    ],
)
def test_a_bad_row_is_refused_by_its_line(respond, tmp_path, old, new, message):
    outcome = respond(READS.replace(old, new))
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err
    assert not (tmp_path / "out.csv").exists()


def test_a_patient_spelled_in_two_ways_is_not_given_a_second_baseline(respond):
    assert (
        "letter case"
        in respond(READS.replace("007,2024-01", "p7,2024-01").replace("007", "P7")).err
    )


def test_a_patient_past_the_limits_is_refused(respond):
    more = "".join(f"007,2024-05-13,N{n},,new,lung,no,,present\n" for n in range(2000))
    assert "the limits are" in respond(READS + more).err


def test_the_input_is_never_overwritten(cli, tmp_path):
    (tmp_path / "reads.csv").write_text(READS)
    assert cli("response", tmp_path / "reads.csv", "--out", tmp_path / "reads.csv").status == 2
    assert (tmp_path / "reads.csv").read_text() == READS


def test_a_protocol_departure_is_reported(respond, tmp_path):
    outcome = respond(READS.replace("19.5", "14.5"))
    assert "B measures 14.5 mm" in outcome.err
    assert "short axis of 15 mm" in rows(tmp_path / "out.csv")[0]["checks"]


def test_export_follows_sdtm_naming_and_keeps_names_as_text(respond, cli, tmp_path):
    respond(READS.replace("007", "=1+1").replace(",D,", ",@D,"), "--sdtm", tmp_path)
    assert [(row["TULNKID"], row["TUTESTCD"]) for row in rows(tmp_path / "tu.csv")] == [
        *[("T01", "TUMIDENT"), ("T02", "TUMIDENT"), ("NT01", "TUMIDENT")],
        *[("T01.1", "TUSPLIT"), ("T01.2", "TUSPLIT"), ("NEW01", "TUMIDENT")],
        ("T01.1/T01.2", "TUMERGE"),
    ]
    assert [(row["RSTESTCD"], row["RSSTRESC"]) for row in rows(tmp_path / "rs.csv")][3:] == [
        *[("TRGRESP", "PR"), ("NTRGRESP", "NE"), ("NEWLPROG", "UNEQUIVOCAL")],
        *[("OVRLRESP", "PD"), ("BESTRESP", "PR")],
    ]
    for name in ("out", "tu", "tr", "rs"):
        cells = [cell for row in rows(tmp_path / f"{name}.csv") for cell in row.values()]
        assert "'=1+1" in cells
        assert not any(cell.startswith(("=", "@")) for cell in cells)
    cli(
        "response",
        tmp_path / "tr.csv",
        "--tu",
        tmp_path / "tu.csv",
        "--out",
        tmp_path / "again.csv",
    )
    assert brief(tmp_path / "again.csv") == EXPECTED


@settings(max_examples=30)
@given(histories())
@example(history(T1=[30, (9, "T1"), "-"], T1b=["-", (8, "T1"), 8], T2=[20, 20, (25, "T1", "T2")]))
@example([*history(T=[20, "-"], LN=[20, "-"])[:1], NODE_IN_A_MASS])
def test_exported_sdtm_gives_the_same_responses(tmp_path_factory, timepoints):
    def assessed(patients):
        return list(assess_histories(patients, "", Criteria.IRECIST, Protocol()))

    folder = tmp_path_factory.mktemp("sdtm")
    (before,) = assessed([History("P", tuple(timepoints))])
    write_sdtm(folder, [before], "STUDY")
    (after,) = assessed(read_sdtm(folder / "tu.csv", folder / "tr.csv"))
    assert after.outcome == before.outcome
    assert [(r.overall, r.sum_mm) for r in after.responses] == [
        (r.overall, r.sum_mm) for r in before.responses
    ]


TU = """USUBJID,TULNKID,TUSTRESC,TULOC,VISITNUM
S,T01,TARGET,LIVER,1
S,T02,TARGET,LYMPH NODE,1
S,NEW01,NEW,LUNG,3
"""
TR = """USUBJID,TRLNKID,TRTESTCD,TRORRES,TRORRESU,TRSTAT,VISITNUM,TRDTC
S,T01,LDIAM,4,cm,,1,2024-01-15
S,T02,LDIAM,3,cm,,1,2024-01-15
S,T02,LPERP,2,cm,,1,2024-01-16
S,T01,LDIAM,TOO SMALL TO MEASURE,,,99,2024-02
S,T02,LPERP,12,mm,,99,2024-02
S,,TRALL,,,NOT DONE,2,2024-04-01
S,T01,LDIAM,5,mm,,3,2024-06-01T10:30
"""
ONE_TARGET = "USUBJID,TULNKID,TUSTRESC,TULOC,VISITNUM\nS,T01,TARGET,LIVER,1\n"
ITS_BASELINE = "USUBJID,VISITNUM,TRLNKID,TRTESTCD,TRORRES\nS,1,T01,LDIAM,40\n"


def test_sdtm_as_trials_write_it(respond, tmp_path):
    (tmp_path / "tu.csv").write_text(TU)
    assert respond(TR, "--tu", tmp_path / "tu.csv").status == 0
    assert brief(tmp_path / "out.csv") == [
        *[("2024-01-15", "60.0", ""), ("2024-02", "17.0", "PR")],
        *[("2024-04-01", "", "NE"), ("2024-06-01", "", "PD")],
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("T02,LPERP,12", "T02,LDIAM,12", "line 6: T02 is a node"),
        ("T02,LPERP,12", "T01,LDIAM,12", "line 6: T01 is listed twice"),
        ("T02,LPERP,12", "T03,LPERP,12", "line 6: TU does not identify 'T03'"),
        ("T02,LPERP,12", "T02,PERP,12", "line 6: the lesion has 'PERP'"),
        ("2,2024-04-01", "3,2024-04-01", "runs from 2024-04-01 to 2024-06-01"),
        (TR.partition("\n")[2], "", "has no rows"),
        ("12,mm", "12,in", "line 6: TRSTRESU 'in' is unknown"),
    ],
)
def test_bad_sdtm_is_refused_by_its_line(respond, tmp_path, old, new, message):
    (tmp_path / "tu.csv").write_text(TU)
    assert message in respond(TR.replace(old, new), "--tu", tmp_path / "tu.csv").err


@pytest.mark.parametrize(
    ("evaluator", "last"), [("", "PD"), ("Investigator", "PD"), ("INVESTIGATR", None)]
)
def test_no_new_lesion_is_lost_to_its_evaluators_spelling(respond, tmp_path, evaluator, last):
    (tmp_path / "tu.csv").write_text(
        "USUBJID,TULNKID,TUSTRESC,VISITNUM,TUEVAL\n"
        f"1,T01,TARGET,1,INVESTIGATOR\n1,NEW01,NEW,2,{evaluator}\n"
    )
    sizes = "USUBJID,TRLNKID,TRTESTCD,TRORRES,VISITNUM,TREVAL\n"
    sizes += "1,T01,LDIAM,40,1,INVESTIGATOR\n1,T01,LDIAM,20,2,INVESTIGATOR\n"
    outcome = respond(sizes, "--tu", tmp_path / "tu.csv")
    if last:
        assert rows(tmp_path / "out.csv")[-1]["overall"] == last
    else:
        assert "line 3: TR has no rows of this new lesion's" in outcome.err


@pytest.mark.parametrize(
    ("site", "result", "overall"),
    [
        ("AXILLA", "SAXIS,25", "PD"),
        ("LYMPH NODE", "LDIAM,25", "PD"),
        ("LYMPH NODE", "LDIAM,8", "SD"),
        ("BONE", "LDIAM,NOT DONE", "PD"),
    ],
)
def test_a_new_lesion_counts_whichever_axis_it_has(respond, tmp_path, site, result, overall):
    (tmp_path / "tu.csv").write_text(f"{ONE_TARGET}S,NEW01,NEW,{site},2\n")
    respond(f"{ITS_BASELINE}S,2,T01,LDIAM,40\nS,2,NEW01,{result}\n", "--tu", tmp_path / "tu.csv")
    assert rows(tmp_path / "out.csv")[-1]["overall"] == overall


@pytest.mark.parametrize(("visit", "overall"), [("2", "NE"), ("", "NE"), ("3", "PR")])
def test_a_fragment_that_tr_lacks_is_missing_from_the_sum(respond, tmp_path, visit, overall):
    fragments = f"S,T01.1,TARGET,LIVER,2\nS,T01.2,TARGET,LIVER,{visit}\n"
    (tmp_path / "tu.csv").write_text(ONE_TARGET + fragments)
    respond(f"{ITS_BASELINE}S,2,T01.1,LDIAM,20\n", "--tu", tmp_path / "tu.csv")
    assert rows(tmp_path / "out.csv")[-1]["overall"] == overall


def test_an_undated_fragment_is_missing_until_tr_has_it(respond, tmp_path):
    (tmp_path / "tu.csv").write_text(f"{ONE_TARGET}S,T01.1,TARGET,LIVER,\nS,T01.2,TARGET,LIVER,\n")
    later = "S,2,T01.1,LDIAM,20\nS,3,T01.1,LDIAM,20\nS,3,T01.2,LDIAM,20\n"
    respond(ITS_BASELINE + later, "--tu", tmp_path / "tu.csv")
    assert [row["overall"] for row in rows(tmp_path / "out.csv")] == ["", "NE", "SD"]


def test_a_nodes_long_axis_does_not_bring_it_back(respond, tmp_path):
    (tmp_path / "tu.csv").write_text(f"{ONE_TARGET}S,NT01,NON-TARGET,LYMPH NODE,1\n")
    later = "S,2,T01,LDIAM,0\nS,2,NT01,LPERP,6\nS,3,T01,LDIAM,0\nS,3,NT01,LDIAM,12\n"
    respond(ITS_BASELINE + later, "--tu", tmp_path / "tu.csv")
    assert [row["overall"] for row in rows(tmp_path / "out.csv")] == ["", "CR", "PR"]


def test_a_reader_is_one_in_any_letter_case(respond, tmp_path):
    (tmp_path / "tu.csv").write_text(ONE_TARGET)
    sizes = "USUBJID,VISITNUM,TRLNKID,TRTESTCD,TRORRES,TREVAL\n"
    sizes += "S,1,T01,LDIAM,40,INVESTIGATOR\nS,2,T01,LDIAM,60,Investigator\n"
    respond(sizes, "--tu", tmp_path / "tu.csv")
    assert rows(tmp_path / "out.csv")[-1]["overall"] == "PD"


def test_a_subject_with_no_results_is_not_left_out_in_silence(respond, tmp_path):
    (tmp_path / "tu.csv").write_text(f"{TU}UNSCANNED,T01,TARGET,LIVER,1\n")
    outcome = respond(TR, "--tu", tmp_path / "tu.csv")
    assert "TR has no results of theirs: UNSCANNED." in outcome.err
    assert {row["patient"] for row in rows(tmp_path / "out.csv")} == {"S"}


@pytest.mark.parametrize("result", ["5.2,cm,5.2,", "5.2,cm,52,", ",cm,5.2,", "5.2,cm,52,mm"])
def test_a_size_keeps_its_own_unit(respond, tmp_path, result):
    (tmp_path / "tu.csv").write_text("USUBJID,TULNKID,TUSTRESC\n1,T01,TARGET\n")
    sizes = "USUBJID,TRLNKID,TRTESTCD,VISITNUM,TRORRES,TRORRESU,TRSTRESC,TRSTRESU\n"
    respond(f"{sizes}1,T01,LDIAM,1,{result}\n", "--tu", tmp_path / "tu.csv")
    assert rows(tmp_path / "out.csv")[0]["sum_mm"] == "52.0"


@pytest.mark.parametrize("name", ["Status", "Finding"])
@pytest.mark.parametrize("row", ["N,non-target,,progression", "X,new,6,Equivocal"])
def test_states_under_another_name_are_not_passed_over(respond, name, row):
    reads = f"patient,date,lesion,kind,diameter_mm,{name}\nP,2024-03-15,{row}\n"
    assert f"no column state, but one named {name.lower()}" in respond(reads).err


def test_a_new_lesion_typed_in_two_ways_is_not_taken_for_two(respond):
    more = "007,2024-06-24,new1,,new,,,8,\n007,2024-08-05,New1,,new,,,8,\n"
    assert "New1 is also spelled new1" in respond(READS + more).err


def test_ids_that_only_look_alike_are_refused(respond):
    assert "hidden characters" in respond(READS.replace("007,", "007\u200b,", 1)).err


def test_one_result_does_not_replace_another(respond, cli, tmp_path):
    respond(READS)
    command = "response", tmp_path / "reads.csv", "--sdtm", tmp_path, "--out", tmp_path / "rs.csv"
    assert "another name" in cli(*command).err


def test_a_target_with_both_axes_and_no_location_is_not_guessed_at(respond, tmp_path):
    (tmp_path / "tu.csv").write_text("USUBJID,TULNKID,TUSTRESC\n1,T01,TARGET\n")
    sizes = "USUBJID,TRLNKID,TRTESTCD,TRORRES,VISITNUM\n1,T01,LDIAM,30,1\n"
    assert respond(sizes, "--tu", tmp_path / "tu.csv").status == 0
    assert "no TULOC" in respond(sizes + "1,T01,LPERP,18,1\n", "--tu", tmp_path / "tu.csv").err


def test_the_published_example_responses(cli, real_data, tmp_path):
    tu, tr, rs = (real_data / f"sdtm/{domain}_onco_recist.csv" for domain in ("tu", "tr", "rs"))
    assert cli("response", tr, "--tu", tu, "--out", tmp_path / "out.csv").status == 0
    ours = {
        (row["patient"], row["evaluator_id"] or "NA", row["visit"]): row["overall"]
        for row in rows(tmp_path / "out.csv")
        if row["overall"]
    }
    theirs = {(r["USUBJID"], r["RSEVALID"], r["VISITNUM"]): r["RSSTRESC"] for r in rows(rs)}
    assert len(ours) == len(theirs) == 66
    assert {key: (code, ours[key]) for key, code in theirs.items() if code != ours[key]} == {
        # A 4.95 mm target comes back after a complete response.
        ("01-701-1133", "RADIOLOGIST 2", "4"): ("PR", "PD"),
    }
