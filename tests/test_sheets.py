import csv
import io
from datetime import date, datetime

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinode.errors import RetinodeError
from retinode.sheets import read_sheet, write_csv

CLEAN = 'patient_id,name,date\n7,Müller,2024-03-04\nA-8,"Ng, Jr",2024-03-25\n'
EXPECTED = [("7", "Müller", date(2024, 3, 4)), ("A-8", "Ng, Jr", date(2024, 3, 25))]


def read(path):
    sheet = read_sheet(path, ["patient_id", "name"], {"patient_id": ["patient_number"]})
    dates = sheet.dates("date")
    rows = [(sheet.identifier(row, "patient_id"), row["name"], dates.get(row.number)) for row in sheet.rows]
    sheet.check()
    return rows


def with_dates(first, second):
    return CLEAN.replace("2024-03-04", first).replace("2024-03-25", second)


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "sheet.csv").write_bytes(text.encode(encoding))
        return tmp_path / "sheet.csv"

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("separator", ",;\t")
def test_separator_and_encoding_make_no_difference(saved, encoding, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(csv.reader(CLEAN.splitlines()))

    assert read(saved(text.getvalue(), encoding)) == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        "Clinic export, March\n\n" + CLEAN.replace("\nA", "\n,,\n\nA") + ",,\n",
        "sep=,\n" + CLEAN,
        CLEAN.replace("patient_id,name", " Patient ID ,NAME"),
        CLEAN.replace("patient_id", "patient.number").replace("7,", "7.0,"),
        CLEAN.replace("patient_id", "PatientID").replace("\n", "\r"),
        CLEAN.replace("\nA", "\npatient_id,name,date\nA"),
        with_dates("04/03/2024", "25/03/2024"),
        with_dates("3/4/24", "3/25/24 10:30"),
        with_dates("4.3.2024", "25 March 2024"),
        with_dates("20240304", "45376"),
        with_dates("2024/03/04", "2024-03-25T08:00:00+01:00"),
    ],
)
def test_ordinary_spellings_give_the_same_rows(saved, text):
    assert read(saved(text)) == EXPECTED


def test_a_workbook_gives_the_same_rows(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in [
        ["Export"],
        [],
        ["Patient ID", "Name", "Date"],
        [7, "Müller", datetime.fromisoformat("2024-03-04T09:00")],
        EXPECTED[1],
    ]:
        sheet.append(row)
    book.save(tmp_path / "sheet.xlsx")

    assert read(tmp_path / "sheet.xlsx") == EXPECTED
    sheet.merge_cells("B4:B5")
    book.save(tmp_path / "sheet.xlsx")
    assert [name for _, name, _ in read(tmp_path / "sheet.xlsx")] == ["Müller", "Müller"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_dates("04/03/2024", "05/03/2024"), "(?s)row 2: .*day or month first.*row 3: "),
        (with_dates("March 2024", "2024-02-30"), "(?s)row 2: .*not a date.*row 3: .*not a date"),
        (CLEAN.replace("7,", "1.23457E+11,"), "row 2: .*rounded by a spreadsheet"),
        (CLEAN.replace('"', ""), "row 3: It has more cells"),
        (CLEAN.replace("date", "Name"), "Two columns mean name"),
        (CLEAN.replace("name", "surname"), "no header row with the columns patient_id, name"),
        ("patient_id,name\n", "no rows"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named_by_row(saved, text, message):
    with pytest.raises(RetinodeError, match=message):
        read(saved(text))


@given(st.text('=+-@",;a1', min_size=1, max_size=8).map(lambda text: text + "x"))
def test_written_text_is_no_formula_and_reads_back(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("written") / "sheet.csv"

    write_csv(path, ["patient_id", "score"], [[text, -0.5]])

    _, (cell, score) = csv.reader(path.read_text().splitlines())
    assert (cell[0] in "=+-@", score) == (False, "-0.5")
    assert read_sheet(path, ["patient_id"]).rows[0]["patient_id"] == text
