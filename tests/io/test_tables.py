import csv
import datetime
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meaformer.lib.core.errors import InputError
from meaformer.lib.io import delimited
from meaformer.lib.io.tables import read_table, write_table

COLUMNS = ["patient", "date", "diameter_mm"]
CLEAN = "patient,date,diameter_mm\n007,2024-01-15,12.5\nNA,2024-02-03,\nZoë,2024-03-02,1234.5\n"


@pytest.fixture
def table(tmp_path):
    def read(content, columns=COLUMNS, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, columns, **options)

    return read


def dated(*texts):
    return (
        CLEAN.replace("2024-01-15", texts[0])
        .replace("2024-02-03", texts[1])
        .replace("2024-03-02", texts[2])
    )


SAVED = {
    "clean": CLEAN,
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "grouped digits": CLEAN.replace("1234.5", '"1,234.5"'),
    "units": CLEAN.replace("12.5", "12.5 mm"),
    "missing as NA": CLEAN.replace(",\n", ",NA\n"),
    "short row": CLEAN.replace(",\n", "\n"),
    "header spelling": CLEAN.replace("patient,date,diameter_mm", " Patient ,DATE,Diameter (mm)"),
    "a semicolon in a name": CLEAN.replace("_mm", "_mm,Notes; misc"),
    "commas in a name": CLEAN.replace(",", ";").replace("_mm", "_mm;CR, PR, SD, PD, or NE"),
    "title": 'Reads by patient, by date\nA 5" study\n\n' + CLEAN,
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "comment": CLEAN + "# checked, twice\n",
    "comment saved by a spreadsheet": CLEAN + "# checked,,\n",
    "a row made a comment": CLEAN + "# 008,2024-01-15,9\n",
    "two files joined": CLEAN.replace("NA,", "\ufeffpatient,date,diameter_mm\nNA,"),
    "units in capitals": CLEAN.replace("12.5", "12.5 MM"),
    "SAS dates": dated("15JAN2024:00:00:00", "03FEB2024", "02MAR2024"),
    "repeated header": CLEAN.replace("NA,", "patient,date,diameter_mm\nNA,"),
    "trailing separators": CLEAN.replace("\n", ",\n").replace("mm,", "mm"),
    "day first": dated("15/01/2024", "03/02/2024", "02/03/2024"),
    "month first": dated("1/15/24 0:00", "2/3/24 0:00", "3/2/24 0:00"),
    "mixed plain dates": dated("15.01.2024", "20240203", "2024-03-02T09:30:00+01:00"),
    "month names": dated("15-Jan-24", '"February 3rd, 2024"', "02MAR2024"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_means_the_same_however_it_is_saved(table, form):
    read = table(SAVED[form])
    assert read.frame["patient"].tolist() == ["007", "NA", "Zoë"]
    days = [(1, 15), (2, 3), (3, 2)]
    assert read.dates("date").tolist() == [datetime.date(2024, *day) for day in days]
    assert read.numbers("diameter_mm").tolist() == pytest.approx(
        [12.5, math.nan, 1234.5], nan_ok=True
    )


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (dated("01/02/2024", "03/02/2024", "02/03/2024"), "line 2.*2024-01-02 or 2024-02-01"),
        (dated("15/01/2024", "02/13/2024", "02/03/2024"), "line 3.*day and month"),
        (dated("2024-01-15", "2024-02-30", "2024-03-02"), "line 3.*not a date"),
        (CLEAN.replace("12.5", '"1,250"'), "line 2.*could be 1.25 or 1250"),
        ("patient;date;diameter_mm\na;;7\nb;;1.250\n", "line 3.*could be 1.25 or 1250"),
        (CLEAN.replace("12.5", "inf"), "line 2.*not a number"),
        (CLEAN.replace("12.5", "1.2 cm"), "line 2.*not a number"),
        (CLEAN.replace("12.5", "12,5"), "line 2.*more cells"),
        (CLEAN.replace("12.5", "12.5,"), "line 2.*more cells"),
        (CLEAN.replace("NA", '"NA'), "line 3.*quotation mark"),
        (CLEAN.replace("007", '"007').replace("NA", 'NA"'), "line 2.*quotation mark"),
        (CLEAN.replace("2024-02", "0024-02"), "line 3.*not a date"),
        (CLEAN.replace("date", "day"), "no column date"),
        (CLEAN.replace("patient,", "patient,Date,"), "two columns are named date"),
        (CLEAN + "Total,,1247\n", "line 5.*row of totals"),
        ("", "no header"),
        (b"PK\3\4\0\0\xff\x81\0", "Save it as CSV"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused_with_its_line(table, content, words):
    with pytest.raises(InputError, match=words):
        read = table(content)
        read.dates("date")
        read.numbers("diameter_mm")


def test_other_numbers_settle_what_three_decimals_mean(table):
    assert table("x;y\n1,250;2,5\n", ["x", "y"]).numbers("x").tolist() == [1.25]
    assert table("x;y\n1.250;2.5\n", ["x", "y"]).numbers("x").tolist() == [1.25]
    assert table("x,y\n1.250,2\n", ["x", "y"]).numbers("x").tolist() == [1.25]


def test_rows_keep_their_line_numbers_and_optional_columns_are_empty(table):
    read = table('Title\ncase,note\n\na,"two\nlines"\nb,\n', ["case"], optional=["site"])
    assert read.frame.to_dict("index") == {
        4: {"case": "a", "site": ""},
        6: {"case": "b", "site": ""},
    }
    assert read.given == {"case"}
    assert read.path_in("scans\\a.nii") == read.path.parent / "scans/a.nii"
    with pytest.raises(InputError, match="line 4: site is empty"):
        read.numbers("site", allow_empty=False)


def test_a_remark_in_a_first_column_that_is_not_read_keeps_its_row(table):
    assert table("note,X (mm)\n# odd,3\n", ["x"]).numbers("x").tolist() == [3]


def test_a_file_name_in_another_encoding_can_be_written(tmp_path):
    write_table(tmp_path / "out.csv", ["status"], [["Sch\udce4del.dcm is damaged"]])
    assert "del.dcm is damaged" in (tmp_path / "out.csv").read_text()


def test_a_header_alone_is_an_empty_table(table):
    read = table("patient,date,diameter_mm\n")
    assert read.numbers("diameter_mm").empty and read.dates("date").empty


def test_a_bad_row_need_not_cost_the_others(table):
    read = table(CLEAN.replace("12.5", "12,5"), keep_bad_rows=True)
    assert (len(read.frame), list(read.faults)) == (3, [2])


@pytest.mark.parametrize("limit", ["MAX_LINES", "MAX_BYTES", "MAX_COLUMNS"])
def test_a_table_over_a_limit_is_refused(table, monkeypatch, limit):
    monkeypatch.setattr(delimited, limit, 2)
    with pytest.raises(InputError, match="over the limit"):
        table(CLEAN)


def test_formulas_stay_text_and_negative_numbers_stay_numbers(tmp_path):
    cells = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", -2.5, "-3", None, math.nan]
    write_table(tmp_path / "out.csv", ["n", "cell"], enumerate(cells))
    written = [row["cell"] for row in csv.DictReader((tmp_path / "out.csv").read_text().split())]
    assert written == ["'=1+1", "'+A1", "'-A1", "'@SUM(A1)", "'=1", "-2.5", "-3", "", ""]


@given(st.lists(st.text("'=+-@#\",;|\t\n 1a.é漢Я").map(str.strip), min_size=1, max_size=5))
def test_written_text_reads_back_unchanged(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    write_table(path, ["text", "n"], [{"text": text, "n": 1} for text in texts])
    assert read_table(path, ["text"]).frame["text"].tolist() == texts


def test_a_unit_may_be_written_with_a_superscript(table):
    assert table("Volume (mm³)\n12\n", ["volume_mm3"]).numbers("volume_mm3").tolist() == [12]
