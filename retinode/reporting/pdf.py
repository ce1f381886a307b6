"""The report as a page or two of PDF/A. This gathers what is said, and report.typ lays it out."""

from importlib.resources import files
from typing import Any

from retinode.findings import EYES, Eye, GeneFindings, MacTelEye, Modality, ScreenerFindings, Task
from retinode.genes import LHON
from retinode.reporting import wording
from retinode.reporting.attention import attention_overlays
from retinode.reporting.report import Report
from retinode.reporting.trend_chart import chart
from retinode.reporting.typesetting import printable, typeset

TEMPLATE = files(__package__).joinpath("report.typ").read_bytes()
LEFT_OUT_GROUPS = (12, 8, 5, 3, 2, 1)  # the layout takes the most that fit two pages
MOST_VISITS_SPELT_OUT = 10
LONGEST_LEFT_OUT = 200

Section = dict[str, Any]


def pdf(report: Report) -> bytes:
    return typeset(TEMPLATE, _sections(report), report.created)


def _sections(report: Report) -> Section:
    findings = report.findings
    return {
        "title": wording.title(findings),
        "heading": wording.subject(findings),
        "status": wording.STATUS,
        "demonstration": wording.DEMONSTRATION_NOTICE if findings.demonstration else None,
        "name": printable(wording.person(report.patient.name), wording.LONGEST_NAME) or wording.NO_NAME,
        "identity": _identity(report),
        "issued": f"{report.created:%Y-%m-%d %H:%M %z}. {wording.revision(report)}",
        "alerts": wording.alerts(findings),
        "results": wording.results(findings),
        "remarks": [*wording.trend_results(findings), *map(printable, wording.not_assessed(report))],
        "notice": wording.AI_NOTICE,
        "basis": " ".join(
            [
                wording.assumption(findings),
                *wording.not_requested(report),
                *wording.visits(report, MOST_VISITS_SPELT_OUT),
            ]
        ),
        "screener": _screener(findings.screener) if findings.screener else None,
        "genes": _genes(findings.genes) if findings.genes else None,
        "mactel": _mactel(report) if findings.mactel else None,
        "limits": wording.limits(findings),
        "trend": _trends(report) if findings.trends else None,
        "aids": _aids(report, findings.genes) if findings.genes else None,
        "centring": wording.centring(findings),
        "scans": wording.scans_used(findings),
        "thumbnails": _thumbnails(report),
        "left_out": [_left_out(report, most) for most in LEFT_OUT_GROUPS],
        "performance": list(map(printable, wording.performance(findings))),
        "provenance": wording.provenance(findings),
    }


def _left_out(report: Report, most_groups: int) -> list[list[str]]:
    groups = wording.left_out(report.findings, most_groups)
    return [[printable(text, LONGEST_LEFT_OUT) for text in group] for group in groups]


def _identity(report: Report) -> list[tuple[str, str]]:
    patient, study = report.patient, report.study
    details = {
        "Patient ID": patient.id,
        "Issuer": patient.issuer,
        "Born": wording.day(patient.birth_date),
        "Sex": patient.sex,
        "Study date": wording.day(study.date),
        "Accession": study.accession_number,
    }
    return [
        (label, printable(value, wording.LONGEST_DETAIL) or wording.ABSENT)
        for label, value in details.items()
    ]


def _thumbnails(report: Report) -> list[Section]:
    """The first of each modality and eye."""
    first = {(each.modality, each.eye): each.jpeg for each in reversed(report.thumbnails)}
    return [
        _picture(jpeg, modality, eye)
        for modality in Modality
        for eye in EYES
        if (jpeg := first.get((modality, eye)))
    ]


def _picture(jpeg: bytes, modality: Modality, eye: Eye) -> Section:
    return {"jpeg": list(jpeg), "caption": f"{wording.MODALITY_NAMES[modality]}, {wording.EYE_NAMES[eye]}"}


def _screener(screener: ScreenerFindings) -> Section:
    return {
        "heading": wording.TASK_NAMES[Task.SCREENER],
        "detail": wording.screener_detail(screener),
        "score": screener.probability,
        "threshold": screener.threshold,
    }


def _genes(genes: GeneFindings) -> Section:
    members = wording.set_members(genes)
    return {
        "heading": wording.TASK_NAMES[Task.GENES],
        "aside": f"{wording.gene_number_name(genes)} {wording.PREDICTED}",
        "bars": [
            {
                "symbol": symbol,
                "is_gene": symbol != LHON,
                "value": genes.probabilities[symbol],
                "number": wording.gene_number(genes, symbol),
                "mark": wording.IN_SET if symbol in members else None,
            }
            for symbol in genes.shortlist
        ],
        "notes": wording.gene_notes(genes),
    }


def _aids(report: Report, genes: GeneFindings) -> Section | None:
    overlays = [_picture(jpeg, Modality.FAF, eye) for eye, jpeg in attention_overlays(report).items()]
    if not overlays and not genes.similar_cases:
        return None
    return {
        "heading": wording.INTERPRETATION,
        "overlays": overlays,
        "overlay_caption": wording.ATTENTION_CAPTION,
        "cases": wording.similar_cases(genes),
        "case_caption": wording.SIMILAR_CASES_CAPTION,
    }


def _mactel(report: Report) -> Section:
    return {
        "heading": wording.TASK_NAMES[Task.MACTEL],
        "aside": f"Chew grade and continuous severity {wording.PREDICTED}",
        "eyes": [_mactel_eye(report, eye) for eye in EYES],
    }


def _mactel_eye(report: Report, eye: Eye) -> Section:
    name = wording.EYE_NAMES[eye].capitalize()
    result = getattr(report.findings.mactel, eye)
    if result is None:
        return {"name": name, "meaning": wording.NOT_ANALYSED, "grade": None}
    return {
        "name": name,
        "meaning": wording.chew_grade(result.grade),
        "grade": result.grade,
        "severity": result.severity,
        "severity_label": wording.mactel_severity(result),
    }


def _trends(report: Report) -> Section:
    graded = report.findings.mactel.by_eye if report.findings.mactel else {}
    return {
        "heading": wording.TREND,
        "aside": wording.chart_key(list(report.findings.trends.values())),
        "eyes": [_eye_trend(eye, graded.get(eye)) for eye in EYES],
    }


def _eye_trend(eye: Eye, result: MacTelEye | None) -> Section:
    name = wording.EYE_NAMES[eye].capitalize()
    if result is None or (trend := result.trend) is None:
        return {"name": name, "chart": None, "changes": [], "notes": [wording.NO_TREND]}
    return {
        "name": name,
        "chart": chart(trend, result.severity),
        "changes": wording.trend_changes(trend),
        "notes": [*wording.trend_cautions(trend), wording.earlier_severities(trend, MOST_VISITS_SPELT_OUT)],
    }
