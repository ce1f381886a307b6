from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinode.findings import Alert, Indication
from retinode.genes import GENES, LHON
from retinode.reporting import codes, wording
from tests.support.reports import REPORTS, build_report, followed, genes, screener


def limits(kind):
    return " ".join(wording.limits(REPORTS[kind].findings))


@pytest.mark.parametrize("kind", REPORTS)
def test_every_report_says_what_it_is_not_and_what_it_assumed(kind):
    conclusion = wording.conclusion(REPORTS[kind])
    assert "Not a genetic test or a diagnosis: preliminary AI output" in conclusion
    assert "assumes" in conclusion
    assert "stable" not in conclusion.lower()
    assert "not an approved medical device" in limits(kind)
    assert conclusion.startswith("DEMONSTRATION") == (kind == "demonstration")


@pytest.mark.parametrize(
    ("limit", "applies", "does_not_apply"),
    [
        ("Do not narrow genetic testing or exclude a gene", "full", "mactel_only"),
        ("outside the model’s list of 63 are not considered", "full", "screener_negative"),
        ("female carriers of X-linked disease, or for ages outside", "full", "not_analysed"),
        ("A low screening score does not exclude IRD", "screener_negative", "full"),
        ("does not exclude neovascularisation", "mactel_only", "screener_negative"),
        ("is not a negative result", "one_eye", "mactel_only"),
    ],
)
def test_a_limit_is_stated_only_where_it_applies(limit, applies, does_not_apply):
    assert limit in limits(applies)
    assert limit not in limits(does_not_apply)


def test_alerts_come_before_everything_else():
    conclusion = wording.conclusion(REPORTS["alerts"])
    assert conclusion.startswith("This study was sent as known IRD, but the images do not suggest IRD.")
    assert conclusion.index("unlike those") < conclusion.index("Not a genetic test")


def test_a_screener_can_contradict_a_mactel_route():
    report = build_report(route=[Indication.MACTEL], genes=None, alerts=[Alert.SCREENER_CONTRADICTS_ROUTE])
    assert wording.conclusion(report).startswith("The images suggest IRD, but")


@pytest.mark.parametrize(
    ("kind", "assumed"),
    [
        ("screener_negative", "assumes no diagnosis."),
        ("mactel_only", "assumes known MacTel type 2."),
        ("full", "assumes known inherited retinal disease (IRD) and known MacTel type 2."),
    ],
)
def test_the_route_s_diagnosis_is_printed(kind, assumed):
    assert assumed in wording.conclusion(REPORTS[kind])


def test_not_screened_names_this_site_s_route():
    report = REPORTS["not_screened"]
    renamed = report.model_copy(update={"route_titles": {"ird": "EYE_GENES"}})
    assert "not screened for IRD. If IRD is known, send the study to EYE_GENES." in wording.conclusion(
        renamed
    )
    assert "has none" in wording.conclusion(report.model_copy(update={"route_titles": {}}))


def test_not_analysed_is_no_negative_result_and_says_why():
    conclusion = wording.conclusion(REPORTS["not_analysed"])
    assert "Not analysed. This is not a negative result." in conclusion
    assert "no usable macular OCT scan" in conclusion
    assert wording.performance(REPORTS["not_analysed"].findings) == []


def test_only_calibrated_numbers_are_probabilities():
    assert "ABCA4 (predicted from images), probability 62%" in wording.conclusion(REPORTS["full"])
    uncalibrated = wording.conclusion(REPORTS["uncalibrated"])
    assert "model score 0.62" in uncalibrated
    assert "probability" not in uncalibrated


def test_coverage_is_an_average_over_listed_genes():
    sentence = wording.prediction_set(genes())
    assert "90% of patients whose gene is listed. That is an average, calibrated on 240 cases" in sentence


@pytest.mark.parametrize("kind", ["empty_set", "large_set"])
def test_an_inconclusive_set_names_no_gene_in_the_conclusion(kind):
    conclusion = wording.conclusion(REPORTS[kind])
    assert "inconclusive" in conclusion
    assert "ABCA4" not in conclusion
    assert wording.set_members(REPORTS[kind].findings.genes) == ()


def test_lhon_is_never_called_a_gene():
    findings = REPORTS["lhon"].findings
    assert wording.gene_result(findings.genes).startswith("Top candidate: LHON")
    assert "a disease, not a gene" in wording.gene_notes(findings.genes)[-1]


def test_performance_names_its_patients_and_data_or_says_that_none_was_measured():
    assert wording.performance(REPORTS["mactel_only"].findings) == [
        "MacTel grading: accuracy 80% (interval 74%–85%) in 200 held-out cases. "
        "Data: made-up figures for tests."
    ]
    assert "has not been measured" in wording.performance(REPORTS["uncalibrated"].findings)[0]


@given(st.floats(0, 1))
def test_no_number_claims_certainty(value):
    assert wording.score(value) not in ("0.00", "1.00")
    assert wording.gene_number(genes({"ABCA4": value}), "ABCA4") not in ("0%", "100%")


def test_a_score_that_rounds_to_the_threshold_is_on_its_true_side():
    assert "0.50, just below the threshold of 0.50" in wording.screener_detail(screener(0.499))


@pytest.mark.parametrize("kind", ["full", "instance_per_frame"])
def test_a_volume_that_two_tasks_read_counts_once(kind):
    assert "macular OCT: 1 right, 1 left" in wording.scans_used(REPORTS[kind].findings)


def test_grouping_loses_no_left_out_file():
    groups = wording.left_out(REPORTS["many_left_out"].findings, most_groups=4)
    assert [int(files.split()[0]) for files, _ in groups] == [10, 10, 10, 270]


def test_a_change_is_called_real_only_beyond_a_measured_bound():
    assert wording.trend_results(REPORTS["trend"].findings) == [
        "MacTel severity, right eye: no change detected (+1.5 points since 2023-02-01).",
        "MacTel severity, left eye: a rise beyond repeatability (+15.0 points since 2023-02-01).",
    ]
    unmeasured = wording.trend_paragraph("L", REPORTS["short_trend_without_bound"].findings.trends["L"])
    assert "+15.0 points, change cannot be judged. This model’s repeatability has not been" in unmeasured


def test_the_conclusion_does_not_hide_a_recent_change_behind_the_whole_follow_up():
    graded = followed([date(2024, 1, 1), date(2025, 1, 1)], eyes="R")
    fall = graded.R.trend.since_last.model_copy(update={"points": -9, "is_real": True})
    right = graded.R.model_copy(update={"trend": graded.R.trend.model_copy(update={"since_last": fall})})
    conclusion = wording.conclusion(build_report(mactel=graded.model_copy(update={"R": right})))
    assert "2024-01-01); a fall beyond repeatability (-9.0 points since 2025-01-01)." in conclusion


def test_a_report_lists_the_visits_that_each_task_used():
    assert wording.visits(REPORTS["full"]) == []
    assert wording.visits(REPORTS["same_day_studies"]) == [
        "Scans from another study of the same day were used."
    ]
    assert wording.visits(REPORTS["everything"]) == [
        "Earlier visits used for genes: 2024-01-20, 2025-06-03.",
        "Earlier visits used for the MacTel trend: 2023-02-01, 2024-01-20, 2025-06-03.",
        "PACS could not be asked for earlier visits in time, so some may be missing.",
    ]


def test_local_codes_are_distinct_and_fit_dicom():
    every = [*codes.CONCEPTS, *map(codes.predicted_gene, [*GENES, LHON])]
    assert len({each.code for each in every}) == len(every)
    assert [each for each in every if len(each.code) > 16 or len(each.meaning) > 64] == []
