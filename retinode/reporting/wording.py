"""Every sentence that a clinician reads. The SR, the PDF and FHIR only arrange them."""

import re
from collections import Counter, defaultdict

from retinode.findings import (
    Alert,
    Cause,
    Eye,
    Figure,
    Findings,
    GeneFindings,
    Indication,
    LeftOut,
    MacTelEye,
    Modality,
    NotAssessed,
    ScreenerFindings,
    Task,
    UsedScan,
)
from retinode.genes import LHON
from retinode.reporting.report import Report

LARGEST_USEFUL_SET = 15

DEMONSTRATION = "DEMONSTRATION"
DEMONSTRATION_NOTICE = f"{DEMONSTRATION}: models trained on synthetic phantoms. Not for patient care."
AI_NOTICE = "Not a genetic test or a diagnosis: preliminary AI output, predicted from images."
NOT_A_DEVICE = "Retinode is not an approved medical device."
PREDICTED = "(predicted from images)"
STATUS = "Preliminary AI output, not signed by a clinician"
NOT_ANALYSED = "Not analysed"
IN_SET = "in the prediction set"

EYE_NAMES: dict[Eye, str] = {"R": "right eye", "L": "left eye"}
MODALITY_NAMES = {Modality.FAF: "55° FAF", Modality.IR: "30° IR", Modality.OCT: "macular OCT"}
TASK_NAMES = {Task.GENES: "Gene shortlist", Task.SCREENER: "IRD screening", Task.MACTEL: "MacTel grading"}
CHEW_GRADE_MEANINGS = (
    "none of the scale’s features",
    "ellipsoid-zone break off centre",
    "ellipsoid-zone break at the centre",
    "pigment off centre",
    "outer-retinal hyper-reflectivity",
    "central pigment",
    "exudative neovascularisation",
)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def one_line(text: str, limit: int | None = None) -> str:
    """Users' text without its line breaks and control characters, which DICOM and PDF/A refuse."""
    line = " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).split())
    return f"{line[: limit - 1]}…" if limit and len(line) > limit else line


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
        *not_assessed(report),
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


def score(value: float) -> str:
    """Never 0 or 1, which would claim certainty."""
    return "<0.01" if value < 0.01 else ">0.99" if value > 0.99 else f"{value:.2f}"


def percent(value: float) -> str:
    return f"{round(value * 100, 1):g}%"


def screener_result(screener: ScreenerFindings) -> str:
    verb = "suggest" if screener.suggests_ird else "do not suggest"
    return f"The images {verb} an inherited retinal disease (IRD)."


def screener_detail(screener: ScreenerFindings) -> str:
    value, threshold = score(screener.probability), score(screener.threshold)
    side = "at or above" if screener.suggests_ird else "below"
    nearly = "just " if value == threshold and not screener.suggests_ird else ""
    return f"Model score {value}, {nearly}{side} the threshold of {threshold}."


def gene_label(symbol: str) -> str:
    return f"{symbol} {PREDICTED}"


def gene_number_name(genes: GeneFindings) -> str:
    return "probability" if genes.calibrated else "model score"


def gene_number(genes: GeneFindings, symbol: str) -> str:
    value = genes.probabilities[symbol]
    if not genes.calibrated:
        return score(value)
    return "<1%" if value < 0.01 else ">99%" if value > 0.99 else f"{value:.0%}"


def is_inconclusive(genes: GeneFindings) -> bool:
    """The set is empty, or too large to narrow anything down."""
    if genes.conformal_set is None:
        return False
    return not 0 < len(genes.conformal_set.genes) <= min(LARGEST_USEFUL_SET, len(genes.probabilities) / 2)


def set_members(genes: GeneFindings) -> tuple[str, ...]:
    """The genes that a report marks as in the prediction set. An inconclusive set marks none."""
    return genes.conformal_set.genes if genes.conformal_set and not is_inconclusive(genes) else ()


def gene_result(genes: GeneFindings) -> str:
    if is_inconclusive(genes):
        return f"The gene shortlist {PREDICTED} is inconclusive."
    first = genes.shortlist[0]
    kind = "candidate" if first == LHON else "gene"
    return f"Top {kind}: {gene_label(first)}, {gene_number_name(genes)} {gene_number(genes, first)}."


def gene_notes(genes: GeneFindings) -> list[str]:
    """How to read the shortlist and its set."""
    notes = [prediction_set(genes)]
    if not genes.calibrated:
        notes.append("Model scores rank the genes. They are not calibrated, so they are not probabilities.")
    if LHON in (*genes.shortlist, *set_members(genes)):
        notes.append("LHON is Leber hereditary optic neuropathy: a disease, not a gene.")
    return notes


def prediction_set(genes: GeneFindings) -> str:
    found = genes.conformal_set
    if found is None:
        return "No prediction set: it needs calibration on enough held-out patients with these kinds of scan."
    name = f"{percent(found.coverage)} prediction set"
    if not found.genes:
        return f"Inconclusive: no gene scored high enough for the {name}."
    if is_inconclusive(genes):
        return (
            f"Inconclusive: the {name} holds {len(found.genes)} of the {len(genes.probabilities)} candidates."
        )
    return (
        f"{name} {PREDICTED}: {', '.join(found.genes)}. Such sets hold the causal gene for "
        f"{percent(found.coverage)} of patients whose gene is listed. That is an average, calibrated on "
        f"{counted(found.calibration_patients, 'case')}, and no promise for this patient."
    )


def chew_grade(grade: int) -> str:
    return f"Grade {grade}: {CHEW_GRADE_MEANINGS[grade]}"


def mactel_severity(result: MacTelEye) -> str:
    return f"Severity model score {result.severity:.0f} of 100"


def mactel_detail(eye: Eye, result: MacTelEye) -> str:
    return f"{EYE_NAMES[eye].capitalize()}. {chew_grade(result.grade)}. {mactel_severity(result)}."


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


def left_out(findings: Findings, most_groups: int | None = None) -> list[tuple[str, str]]:
    """Per reason, commonest first: how many files with which descriptions, and the reason."""
    by_reason: defaultdict[str, list[LeftOut]] = defaultdict(list)
    for entry in findings.left_out:
        by_reason[one_line(entry.reason)].append(entry)
    groups = sorted(by_reason.items(), key=lambda group: -len(group[1]))
    if most_groups and len(groups) > most_groups:
        rest = [entry for _, entries in groups[most_groups - 1 :] for entry in entries]
        groups[most_groups - 1 :] = [("other reasons, which the Structured Report lists", rest)]
    return [(_files(entries), reason) for reason, entries in groups]


def _files(entries: list[LeftOut]) -> str:
    files = counted(len({entry.image.sop_instance_uid for entry in entries}), "file")
    eyes = {entry.eye for entry in entries}
    if len(eyes) == 1 and (eye := eyes.pop()):
        files += f", {EYE_NAMES[eye]}"
    names = list(filter(None, dict.fromkeys(one_line(entry.description, 64) for entry in entries)))
    listed = "; ".join(names[:2]) + ("; …" if names[2:] else "")
    return f"{files} ({listed})" if names else files


def scans_used(findings: Findings) -> list[str]:
    """Per modality, how many scans of each eye the models read."""
    scans = {(scan.modality, scan.eye, _origin(scan)) for scan in findings.scans}
    counts = Counter((modality, eye) for modality, eye, _ in scans)
    return [
        f"{name}: {counts[modality, 'R']} right, {counts[modality, 'L']} left"
        for modality, name in MODALITY_NAMES.items()
        if counts[modality, "R"] or counts[modality, "L"]
    ]


def _origin(scan: UsedScan) -> str:
    """The same for two tasks that read other frames of one volume, however it is stored."""
    first = scan.images[0]
    return first.series_instance_uid if len(scan.images) > 1 else first.sop_instance_uid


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


def performance(findings: Findings) -> list[str]:
    """For each task with a result: what was measured, and on which data."""
    sentences = []
    for task, model in findings.model.tasks.items():
        if getattr(findings, task):
            figures = "; ".join(map(_figure, model.performance)) or "performance has not been measured"
            sentences.append(f"{TASK_NAMES[task]}: {figures}. Data: {model.data.rstrip('.')}.")
    return sentences


def _figure(figure: Figure) -> str:
    """Counted in cases, not patients, as the data may be phantoms."""
    interval = f" (interval {'–'.join(map(percent, figure.interval))})" if figure.interval else ""
    return f"{figure.name} {percent(figure.value)}{interval} in {counted(figure.patients, 'held-out case')}"


def provenance(findings: Findings) -> str:
    model = findings.model
    engine = f"{model.engine}, {model.precision}"
    return f"Retinode {model.software_version} ({engine}). Model bundle {model.bundle_hash}."
