import re
import subprocess
from datetime import date, datetime
from io import BytesIO
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pypdf import PdfReader

from retinode.findings import Alert, Findings, Task
from retinode.genes import EYE2GENE_CLASSES, LHON
from retinode.reporting import wording
from retinode.reporting.pdf import pdf
from retinode.reporting.render import render
from retinode.reporting.report import Format, Report
from retinode.reporting.trend_chart import chart
from tests.support.outside import require_tool
from tests.support.reports import (
    AWKWARD_TEXT,
    MODEL,
    PATIENT,
    REPORTS,
    build_report,
    everything,
    genes,
    genes_over,
    interpreted,
    left_out,
    rendered,
)


def pages(document):
    """The text of each page as poppler reads it, on one line."""
    command = [require_tool("pdftotext"), "-raw", "-", "-"]
    text = subprocess.run(command, input=document, capture_output=True, check=True).stdout.decode()
    return [" ".join(page.split()) for page in text.split("\f")[:-1]]


def text(kind):
    return " ".join(pages(rendered(kind)[Format.PDF]))


def named(name):
    return REPORTS["not_analysed"].model_copy(update={"patient": PATIENT.model_copy(update={"name": name})})


@pytest.mark.parametrize("kind", REPORTS)
def test_page_one_has_the_results_and_limits_and_every_page_has_the_identity(kind):
    report = REPORTS[kind]
    findings = report.findings
    found = pages(rendered(kind)[Format.PDF])
    assert len(found) in (1, 2)
    first = [*wording.alerts(findings), *wording.results(findings), *wording.not_assessed(report)]
    first += [*wording.trend_results(findings), *wording.visits(report)]
    for sentence in (*first, wording.assumption(findings), *wording.limits(findings)):
        assert sentence in found[0]
    for sentence in wording.performance(findings):
        assert sentence in found[-1]
    for page in found:
        assert report.patient.id in page
        assert wording.AI_NOTICE in page
        assert ("DEMONSTRATION" in page) == findings.demonstration


def crowded(**changes):
    skipped = [
        entry
        for n in range(30)
        for entry in left_out(10, f"reason {n}" + " that is long" * 40, f"{n}" + " Wide Words" * 20)
    ]
    patient = PATIENT.model_copy(update={"name": "Wide Words " * 30, "id": "W" * 64, "issuer": "M" * 64})
    return build_report(patient, demonstration=True, alerts=tuple(Alert), left_out=skipped, **changes)


def test_the_fullest_report_fits_two_pages_and_counts_every_left_out_file():
    days = [date(year, 2, 1) for year in range(2006, 2026)]
    wordy = {"performance": MODEL.tasks[Task.GENES].performance * 4, "data": "long words " * 12}
    tasks = dict.fromkeys(Task, MODEL.tasks[Task.GENES].model_copy(update=wordy))
    changes = everything(days) | {
        "model": MODEL.model_copy(update={"tasks": tasks}),
        "genes": genes_over(days[1:], interpreted(genes(offset=0.6, members=(LHON, *EYE2GENE_CLASSES[:14])))),
    }
    for eye in changes["mactel"].by_eye.values():  # a recent fall makes the conclusion longest
        vars(eye.trend.since_last).update(points=-20, is_real=True)
    report = crowded(**changes)

    first, second = pages(pdf(report))

    assert all(limit in first for limit in wording.limits(report.findings))
    assert sum(map(int, re.findall(r"(\d+) files", second))) == 300
    assert "on 2006-02-01, 10 more," in second
    assert "Model bundle" in second


def test_twelve_groups_of_left_out_files_are_listed_where_there_is_room():
    found = pages(pdf(crowded()))
    assert len(found) == 2
    assert all("DEMONSTRATION" in page and "W" * 64 in page and "M" * 64 in page for page in found)
    assert "190 files" in found[1]
    assert "Model bundle" in found[1]


def test_bars_mark_the_members_of_the_set():
    assert "PROM1 8% in the prediction set BEST1 4% CRX 2%" in text("full")
    assert "ABCA4 0.62 PRPH2 0.17" in text("uncalibrated")
    assert "in the prediction set" not in text("large_set")
    assert "BEST1, CHM, RS1, MT-TL1." in text("set_beyond_shortlist")


def test_each_eye_has_its_own_grade():
    assert "Right eye Grade 2: ellipsoid-zone break at the centre" in text("full")
    assert "Right eye Not analysed Left eye Grade 4" in text("one_eye")


def test_the_aids_show_similar_cases_and_attention_with_their_cautions():
    assert "55° FAF ABCA4 0.97, ABCA4 0.95, PRPH2 0.91" in text("everything")
    for caption in (wording.ATTENTION_CAPTION, wording.SIMILAR_CASES_CAPTION):
        assert caption in text("everything")
        assert caption not in text("full")


def test_a_chart_places_visits_by_date_and_score_on_an_axis_that_does_not_magnify_noise():
    steady, rising = (
        chart(eye.trend, eye.severity) for eye in REPORTS["trend"].findings.mactel.by_eye.values()
    )

    assert [point["x"] for point in rising["points"]] == pytest.approx([0, 353 / 1137, 853 / 1137, 1])
    assert [label for _, label in rising["levels"]] == ["40", "55", "70"]
    assert rising["points"][-1]["y"] == pytest.approx((66.9 - 40) / 30)
    assert rising["band"] == pytest.approx([(51.9 + side * 4.2 - 40) / 30 for side in (-1, 1)])
    assert [label for _, label in steady["levels"]] == ["20", "35", "50"]


def test_markup_in_users_text_is_printed_as_it_is():
    assert 'O\'Brien <i>#x $y, Zoë & "Z"' in text("awkward_text")
    assert AWKWARD_TEXT.replace(" ", "") in text("awkward_text").replace(" ", "")


@pytest.mark.parametrize(
    "name", ["Nguyễn", "Иванова", "Παπαδάκη", "山田", "张伟", "김민준", "כהן", "علي", "राम"]
)
def test_names_print_in_their_own_script(name):
    (page,) = pages(pdf(named(name)))
    assert set(name) <= set(page)
    assert "U+" not in page


def test_a_letter_that_no_font_has_is_spelt_out():
    assert "[U+0E2A][U+0E21], Som" in pages(pdf(named("สม^Som")))[0]


@given(st.text(max_size=30))
def test_any_name_gives_a_report(name):
    assert len(PdfReader(BytesIO(pdf(named(name)))).pages) == 1


def test_a_malformed_date_is_shown_as_it_came():
    assert "Born 1970-01-31" in text("full")
    assert "Born 19701345" in text("malformed_details")
    assert "Born not given" in text("empty_details")


def test_the_file_is_pdf_a_with_the_report_s_title_time_and_images():
    reader = PdfReader(BytesIO(rendered("demonstration")[Format.PDF]))
    assert b"<pdfaid:part>2</pdfaid:part>" in reader.xmp_metadata.stream.get_data()
    assert reader.metadata.title.startswith("DEMONSTRATION")
    assert reader.metadata.creation_date == REPORTS["demonstration"].created.replace(microsecond=0)
    assert reader.pages[0].images


@pytest.mark.parametrize("kind", ["full", "superseding", "non_latin_name"])
def test_a_stored_report_renders_to_the_same_bytes_in_every_format(kind):
    again = render(Report.model_validate_json(REPORTS[kind].model_dump_json()))
    assert again == rendered(kind)
    assert set(again) == set(Format)
    assert Findings.model_validate_json(again[Format.FINDINGS]) == REPORTS[kind].findings


@pytest.mark.parametrize("zone", ["UTC", "America/St_Johns", "Asia/Kathmandu"])
def test_the_time_of_issue_keeps_its_zone(zone):
    created = datetime(2026, 7, 1, 23, 59, 59, tzinfo=ZoneInfo(zone))
    document = pdf(REPORTS["not_analysed"].model_copy(update={"created": created}))
    assert f"2026-07-01 23:59 {created:%z}" in pages(document)[0]
    assert PdfReader(BytesIO(document)).metadata.creation_date == created
