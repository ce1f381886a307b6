"""A report's results. Each has a fixed place, such as the second gene, which a later revision overwrites."""

from retinode.findings import EYES, SHORTLIST_LENGTH, Eye, Findings, GeneFindings, MacTelEye, ScreenerFindings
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


def current(report: Report) -> dict[str, Json]:
    """The Observations of this revision, by place."""
    findings = report.findings
    notices = [*wording.alerts(findings), wording.AI_NOTICE]
    return {
        place: _observation(
            report, place, "preliminary", result, [*notices, *notes, *wording.limits(findings)]
        )
        for place, (result, notes) in _results(findings).items()
    }


def withdrawn(report: Report, place: str) -> Json:
    """What overwrites a result that this revision no longer has."""
    result = {
        "code": local(PLACES[place]),
        "dataAbsentReason": concept(f"{TERMINOLOGY}/data-absent-reason", "not-performed"),
    }
    return _observation(report, place, "cancelled", result, [wording.revision(report)])


def _observation(report: Report, place: str, status: str, result: Json, notes: list[str]) -> Json:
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
        "derivedFrom": [naming.reference(naming.resource_id(report, "ImagingStudy"))],
    }


def _results(findings: Findings) -> dict[str, tuple[Json, list[str]]]:
    """Per place, the elements that hold the result, and the sentences that explain it."""
    results = {}
    if screener := findings.screener:
        notes = [wording.screener_result(screener), wording.screener_detail(screener)]
        results["screener"] = _screening(screener), notes
    if genes := findings.genes:
        for rank, symbol in enumerate(genes.shortlist, start=1):
            results[f"gene-{rank}"] = _candidate(genes, symbol, rank), wording.gene_notes(genes)
        if genes.conformal_set:
            results["gene-set"] = _prediction_set(genes, genes.conformal_set.coverage), []
    for eye, graded in findings.mactel.by_eye.items() if findings.mactel else ():
        notes = [wording.mactel_detail(eye, graded), wording.assumption(findings)]
        results[f"mactel-{eye}"] = _mactel(eye, graded), notes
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


def _members(genes: GeneFindings) -> tuple[str, ...]:
    return genes.conformal_set.genes if genes.conformal_set and not wording.is_inconclusive(genes) else ()


def _candidate(genes: GeneFindings, symbol: str, rank: int) -> Json:
    """The number is the value, and the gene only a component, so that it never reads as a genotype."""
    components: list[Json] = [
        {"code": local(codes.GENE), "valueCodeableConcept": _gene(symbol)},
        {"code": local(codes.RANK), "valueInteger": rank},
    ]
    if members := _members(genes):
        components.append({"code": local(codes.IN_SET), "valueBoolean": symbol in members})
    label = f"{wording.gene_label(symbol)}, {wording.gene_number_name(genes)}"
    return {
        "code": local(codes.gene_value(genes.calibrated), label),
        "valueQuantity": score(genes.probabilities[symbol]),
        "component": components,
    }


def _prediction_set(genes: GeneFindings, coverage: float) -> Json:
    return {
        "code": local(codes.SET_MEMBER),
        "valueString": wording.prediction_set(genes),
        "component": [
            {"code": local(codes.SET_COVERAGE), "valueQuantity": score(coverage)},
            *({"code": local(codes.GENE), "valueCodeableConcept": _gene(name)} for name in _members(genes)),
        ],
    }


def _mactel(eye: Eye, graded: MacTelEye) -> Json:
    side = wording.EYE_NAMES[eye]
    severity = quantity(round(graded.severity, 1), "{0:100}")
    return {
        "code": local(codes.MACTEL_GRADE, f"{codes.MACTEL_GRADE.meaning}, {side}"),
        "valueQuantity": quantity(graded.grade, "{0:6}"),
        "bodySite": concept(SNOMED, EYE_SITES[eye], text=side),
        "component": [{"code": local(codes.MACTEL_SEVERITY), "valueQuantity": severity}],
    }
