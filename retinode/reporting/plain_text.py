"""A report's sentences for receivers that show only text."""

from retinode.reporting import wording
from retinode.reporting.report import Report

_TYPOGRAPHY = str.maketrans(
    {"’": "'", "“": '"', "”": '"', "–": "-", "−": "-", "…": "...", "°": " degree", "±": "+/-", "×": "x"}  # noqa: RUF001
)


def plain(sentence: str) -> str:
    """Retinode's own words in ASCII, which every receiver shows right. Never for a name or an ID."""
    return sentence.translate(_TYPOGRAPHY)


def lines(report: Report) -> list[str]:
    findings = report.findings
    details = [wording.screener_detail(findings.screener)] if findings.screener else []
    if genes := findings.genes:
        for rank, symbol in enumerate(genes.shortlist, start=1):
            number = f"{wording.gene_number_name(genes)} {wording.gene_number(genes, symbol)}"
            details.append(f"{rank}. {wording.gene_label(symbol)}, {number}")
        details += wording.gene_notes(genes)
    if findings.mactel:
        details += [wording.mactel_detail(eye, graded) for eye, graded in findings.mactel.by_eye.items()]
        details += [wording.trend_paragraph(eye, trend) for eye, trend in findings.trends.items()]
    sentences = [
        wording.title(findings),
        *wording.summary(report),
        *details,
        *wording.centring(findings),
        *wording.limits(findings),
        *wording.performance(findings),
        wording.provenance(findings),
    ]
    return [plain(sentence) for sentence in sentences]
