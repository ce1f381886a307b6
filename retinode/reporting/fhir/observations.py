"""A report's results. Each has a fixed place, such as the second gene, which a later revision overwrites."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from retinode.findings import (
    EYES,
    SHORTLIST_LENGTH,
    ConformalSet,
    Eye,
    Findings,
    GeneFindings,
    MacTelEye,
    ScreenerFindings,
    Trend,
    UsedScan,
)
from retinode.genes import GENES
from retinode.peers.fhir import Json
from retinode.reporting import codes, wording
from retinode.reporting.fhir import naming
from retinode.reporting.fhir.datatypes import (
    HGNC,
    SNOMED,
    TERMINOLOGY,
    coding,
    concept,
    dicom_identifier,
    iso_date,
    local,
    quantity,
    score,
)
from retinode.reporting.report import Report

PLACES = {
    "screener": codes.SCREENER_SCORE,
    **{f"gene-{rank}": codes.GENE for rank in range(1, SHORTLIST_LENGTH + 1)},
    "gene-set": codes.SET_MEMBER,
    **{f"mactel-{eye}": codes.MACTEL_GRADE for eye in EYES},
}
EYE_SITES = {"R": "18944008", "L": "8966001"}


@dataclass(frozen=True)
class _Result:
    elements: Json
    notes: list[str]  # the sentences that explain it
    scans: Sequence[UsedScan]


def current(report: Report) -> dict[str, Json]:
    """The Observations of this revision, by place."""
    findings = report.findings
    notices = [*wording.alerts(findings), wording.AI_NOTICE]
    return {
        place: _observation(
            report,
            place,
            "preliminary",
            result.elements,
            [*notices, *result.notes, *wording.limits(findings)],
            result.scans,
        )
        for place, result in _results(findings).items()
    }


def withdrawn(report: Report, place: str) -> Json:
    """What overwrites a result that this revision no longer has."""
    result = {
        "code": local(PLACES[place]),
        "dataAbsentReason": concept(f"{TERMINOLOGY}/data-absent-reason", "not-performed"),
    }
    return _observation(report, place, "cancelled", result, [wording.revision(report)])


def _observation(
    report: Report, place: str, status: str, result: Json, notes: list[str], scans: Iterable[UsedScan] = ()
) -> Json:
    return {
        **naming.identified("Observation", naming.resource_id(report, place)),
        "meta": naming.ai_labels(report),
        "status": status,
        "category": [concept(f"{TERMINOLOGY}/observation-category", "imaging", "Imaging")],
        **result,
        "code": result["code"] | {"text": wording.marked(report.findings, result["code"]["text"])},
        "subject": naming.subject(report),
        "effectiveDateTime": iso_date(report.study.date),
        "issued": report.created.isoformat(),
        "note": [{"text": " ".join(notes)}],
        "device": naming.reference(naming.device_id(report)),
        "derivedFrom": [
            naming.reference(naming.resource_id(report, "ImagingStudy")),
            *_other_studies(report, scans),
        ],
    }


def _other_studies(report: Report, scans: Iterable[UsedScan]) -> list[Json]:
    """By identifier, since the server may hold no resource for a study that was never reported on."""
    uids = {image.study_instance_uid for scan in scans for image in scan.images} - {report.study.uid}
    return [{"type": "ImagingStudy", "identifier": dicom_identifier(uid)} for uid in sorted(uids)]


def _results(findings: Findings) -> dict[str, _Result]:
    results = {}
    if screener := findings.screener:
        notes = [wording.screener_result(screener), wording.screener_detail(screener)]
        results["screener"] = _Result(_screening(screener), notes, screener.scans)
    if genes := findings.genes:
        for rank, symbol in enumerate(genes.shortlist, start=1):
            results[f"gene-{rank}"] = _Result(
                _candidate(genes, symbol, rank), wording.gene_notes(genes), genes.scans
            )
        if genes.conformal_set:
            results["gene-set"] = _Result(_prediction_set(genes, genes.conformal_set), [], genes.scans)
    for eye, graded in findings.mactel.by_eye.items() if findings.mactel else ():
        trend = [wording.trend_paragraph(eye, graded.trend)] if graded.trend else []
        notes = [
            wording.mactel_detail(eye, graded),
            *trend,
            *wording.centring(findings),
            wording.assumption(findings),
        ]
        results[f"mactel-{eye}"] = _Result(_mactel(eye, graded), notes, graded.scans)
    return results


def _screening(screener: ScreenerFindings) -> Json:
    return {
        "code": local(codes.SCREENER_SCORE),
        "valueQuantity": score(screener.probability),
        "component": [{"code": local(codes.SCREENER_THRESHOLD), "valueQuantity": score(screener.threshold)}],
    }


def _gene(symbol: str) -> Json:
    gene = local(codes.predicted_gene(symbol))
    if symbol in GENES:  # LHON is not
        gene["coding"].append(coding(HGNC, GENES[symbol].hgnc_id))
    return gene


def _candidate(genes: GeneFindings, symbol: str, rank: int) -> Json:
    """The number is the value, and the gene only a component, so that it never reads as a genotype."""
    components: list[Json] = [
        {"code": local(codes.GENE), "valueCodeableConcept": _gene(symbol)},
        {"code": local(codes.RANK), "valueInteger": rank},
    ]
    if members := wording.set_members(genes):
        components.append({"code": local(codes.IN_SET), "valueBoolean": symbol in members})
    label = f"{wording.gene_label(symbol)}, {wording.gene_number_name(genes)}"
    return {
        "code": local(codes.gene_value(genes.calibrated), label),
        "valueQuantity": score(genes.probabilities[symbol]),
        "component": components,
    }


def _prediction_set(genes: GeneFindings, found: ConformalSet) -> Json:
    coverage = {"code": local(codes.SET_COVERAGE), "valueQuantity": score(found.coverage)}
    return {
        "code": local(codes.SET_MEMBER),
        "valueString": wording.prediction_set(genes),
        "component": [
            *([coverage] if found.visits_match else []),
            *(
                {"code": local(codes.GENE), "valueCodeableConcept": _gene(name)}
                for name in wording.set_members(genes)
            ),
        ],
    }


def _mactel(eye: Eye, graded: MacTelEye) -> Json:
    side = wording.EYE_NAMES[eye]
    severity = quantity(round(graded.severity, 1), "{0:100}")
    return {
        "code": local(codes.MACTEL_GRADE, f"{codes.MACTEL_GRADE.meaning}, {side}"),
        "valueQuantity": quantity(graded.grade, "{0:6}"),
        "bodySite": concept(SNOMED, EYE_SITES[eye], text=side),
        "component": [
            {"code": local(codes.MACTEL_SEVERITY), "valueQuantity": severity},
            *(_trend(graded.trend) if graded.trend else ()),
        ],
    }


def _trend(trend: Trend) -> list[Json]:
    return [
        {"code": local(codes.MACTEL_TREND), "valueString": wording.change_verdict(trend.since_first)},
        {"code": local(codes.MACTEL_FIRST_VISIT), "valueDateTime": trend.since_first.since.isoformat()},
        *(
            {"code": local(code), "valueQuantity": quantity(round(value, 1), unit)}
            for code, value, unit in codes.trend_numbers(trend)
        ),
    ]
