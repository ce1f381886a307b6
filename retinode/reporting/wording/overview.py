"""The report as a whole: its title, conclusion, gaps and limits."""

from retinode.findings import (
    Alert,
    Cause,
    Findings,
    Indication,
    NotAssessed,
    Task,
)
from retinode.reporting.report import Report
from retinode.reporting.wording.ird import gene_result, screener_result
from retinode.reporting.wording.mactel import trend_results
from retinode.reporting.wording.phrases import (
    AI_NOTICE,
    DEMONSTRATION,
    DEMONSTRATION_NOTICE,
    EYE_NAMES,
    NOT_A_DEVICE,
    TASK_NAMES,
    one_line,
)
from retinode.reporting.wording.sources import visits


def marked(findings: Findings, text: str) -> str:
    """A label that a viewer or an EHR may show alone, so it carries the demonstration mark itself."""
    return f"{DEMONSTRATION}: {text}" if findings.demonstration else text


def subject(findings: Findings) -> str:
    return "AI retinal image analysis" if findings.analysed else "AI retinal image analysis: not analysed"


def title(findings: Findings) -> str:
    """At most 64 characters, so that it fits a DICOM series description."""
    return marked(findings, subject(findings))


def revision(report: Report) -> str:
    replaces = ", which replaces the earlier report on this study" if report.predecessor else ""
    return f"Revision {report.revision}{replaces}."


def retraction(report: Report) -> str:
    withdrawn = "This report was withdrawn and must not be used. Disregard all of its results."
    return marked(report.findings, withdrawn)


def reviewed(reviewer: str) -> str:
    """For a receiver that takes only final reports."""
    return f"Reviewed and released by {one_line(reviewer)}. It remains AI output, predicted from images."


def summary(report: Report) -> list[str]:
    """The whole report in a few sentences, alerts first."""
    findings = report.findings
    return [
        *alerts(findings),
        *([DEMONSTRATION_NOTICE] if findings.demonstration else []),
        AI_NOTICE,
        *results(findings),
        *trend_results(findings),
        *not_assessed(report),
        *visits(report),
        assumption(findings),
        *([revision(report)] if report.predecessor else []),
    ]


def conclusion(report: Report) -> str:
    """The summary as a paragraph, for receivers that show nothing else."""
    return " ".join(summary(report))


def alerts(findings: Findings) -> list[str]:
    if findings.screener and findings.screener.suggests_ird:
        contradiction = "The images suggest IRD, but this study was sent for another diagnosis."
    else:
        contradiction = "This study was sent as known IRD, but the images do not suggest IRD."
    sentences = {
        Alert.SCREENER_CONTRADICTS_ROUTE: f"{contradiction} Check the diagnosis before using these results.",
        Alert.UNFAMILIAR_SCAN: "A scan is unlike those that the models were trained on. "
        "These results may be unreliable.",
    }
    return [sentences[alert] for alert in findings.alerts]


def results(findings: Findings) -> list[str]:
    """What was found, in plain words, a sentence per task."""
    if not findings.analysed:
        return ["Not analysed. This is not a negative result."]
    sentences = [screener_result(findings.screener)] if findings.screener else []
    if findings.genes:
        sentences.append(gene_result(findings.genes))
    if findings.mactel:
        eyes = (f"grade {eye.grade} in the {EYE_NAMES[side]}" for side, eye in findings.mactel.by_eye.items())
        sentences.append(f"MacTel type 2: {', '.join(eyes)} (Chew scale, 0–6).")
    return sentences


def assumption(findings: Findings) -> str:
    diagnoses = {Indication.IRD: "inherited retinal disease (IRD)", Indication.MACTEL: "MacTel type 2"}
    assumed = [name for indication, name in diagnoses.items() if indication in findings.route]
    if not assumed:
        return "The route that this study was sent on assumes no diagnosis."
    return f"The route that this study was sent on assumes known {' and known '.join(assumed)}."


def not_assessed(report: Report) -> list[str]:
    """Why each task that the route asked for gave no result."""
    entries = report.findings.not_assessed
    return [why_not_assessed(report, entry) for entry in entries if entry.cause is not Cause.NOT_ON_ROUTE]


def not_requested(report: Report) -> list[str]:
    entries = report.findings.not_assessed
    return [why_not_assessed(report, entry) for entry in entries if entry.cause is Cause.NOT_ON_ROUTE]


def why_not_assessed(report: Report, entry: NotAssessed) -> str:
    name = TASK_NAMES[entry.task] + (f", {EYE_NAMES[entry.eye]}" if entry.eye else "")
    needed = {
        Task.GENES: "55° FAF, 30° IR or macular OCT",
        Task.SCREENER: "55° FAF",
        Task.MACTEL: "macular OCT",
    }
    for_known_ird = f"If IRD is known, send the study to {_route(report, Indication.IRD)}."
    match entry.cause:
        case Cause.NOT_ON_ROUTE:
            return f"{name}: not requested on this route."
        case Cause.NO_MODEL:
            return f"{name}: not analysed, as no model for it is installed."
        case Cause.NO_USABLE_SCAN:
            return f"{name}: not analysed, as there is no usable {needed[entry.task]} scan."
        case Cause.NOT_SCREENED:
            return f"{name}: not made, as the study was not screened for IRD. {for_known_ird}"
        case Cause.IRD_NOT_SUGGESTED:
            return f"{name}: not made, as screening did not suggest IRD. {for_known_ird}"


def _route(report: Report, indication: Indication) -> str:
    return report.route_titles.get(indication, "a route for that diagnosis (this node has none yet)")


def limits(findings: Findings) -> list[str]:
    sentences = []
    if findings.genes:
        sentences += [
            "Do not narrow genetic testing or exclude a gene on this report.",
            f"Genes outside the model’s list of {len(findings.genes.probabilities)} are not considered.",
            "Not validated for female carriers of X-linked disease, or for ages outside the training range. "
            "No gene is suppressed by sex.",
        ]
    if findings.screener and not findings.screener.suggests_ird:
        sentences.append("A low screening score does not exclude IRD.")
    if findings.mactel:
        sentences.append("A MacTel grade does not exclude neovascularisation.")
    unanalysed = {Cause.NO_MODEL, Cause.NO_USABLE_SCAN, Cause.NOT_SCREENED}
    if findings.analysed and any(entry.cause in unanalysed for entry in findings.not_assessed):
        sentences.append("“Not analysed” is not a negative result.")
    return [*sentences, NOT_A_DEVICE]
