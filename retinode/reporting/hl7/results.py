"""A report's discrete results. A receiver knows each by its code and sub-ID, from revision to revision."""

from collections.abc import Iterator
from dataclasses import dataclass

from retinode.findings import EYES, SHORTLIST_LENGTH, Eye, Findings, GeneFindings, MacTelEye
from retinode.reporting import codes, wording
from retinode.reporting.codes import LocalCode
from retinode.reporting.fhir.datatypes import score
from retinode.reporting.hl7.encoding import components, escaped
from retinode.reporting.plain_text import plain

Place = tuple[LocalCode, str]  # OBX-3 and OBX-4: a rank for a gene, an eye for MacTel, and otherwise 1

_RANKS = [str(rank) for rank in range(1, SHORTLIST_LENGTH + 1)]
_PER_STUDY = (codes.SCREENER_SCORE, codes.SCREENER_THRESHOLD, codes.SET_MEMBER, codes.SET_COVERAGE)
_PER_RANK = (codes.GENE, codes.GENE_PROBABILITY, codes.GENE_SCORE, codes.IN_SET)
_PER_EYE = (
    *(codes.MACTEL_GRADE, codes.MACTEL_SEVERITY, codes.MACTEL_TREND, codes.MACTEL_FIRST_VISIT),
    *(codes.MACTEL_CHANGE, codes.MACTEL_LAST_CHANGE, codes.MACTEL_RATE, codes.MACTEL_BOUND),
)
PLACES: tuple[Place, ...] = (
    *((code, "1") for code in _PER_STUDY),
    *((code, rank) for rank in _RANKS for code in _PER_RANK),
    *((code, eye) for eye in EYES for code in _PER_EYE),
)


@dataclass(frozen=True)
class Result:
    value_type: str
    value: str  # encoded
    unit: str = ""  # in UCUM


def label(findings: Findings, place: Place) -> str:
    """It says all that a receiver needs, since many show neither the code nor the sub-ID."""
    code, sub_id = place
    which = next((name for eye, name in wording.EYE_NAMES.items() if eye == sub_id), f"rank {sub_id}")
    return plain(wording.marked(findings, code.meaning if code in _PER_STUDY else f"{code.meaning}, {which}"))


def current(findings: Findings) -> dict[Place, Result]:
    results: dict[Place, Result] = {}
    if screener := findings.screener:
        results[codes.SCREENER_SCORE, "1"] = _score(screener.probability)
        results[codes.SCREENER_THRESHOLD, "1"] = _score(screener.threshold)
    if findings.genes:
        results.update(_genes(findings.genes))
    for eye, graded in findings.mactel.by_eye.items() if findings.mactel else ():
        results.update(_mactel(eye, graded))
    return results


def _score(value: float) -> Result:
    rounded = score(value)
    if comparator := rounded.get("comparator"):
        return Result("SN", f"{comparator}^{rounded['value']}", "1")
    return Result("NM", str(rounded["value"]), "1")


def _points(value: float, unit: str) -> Result:
    return Result("NM", f"{round(value, 1) + 0:g}", unit)  # adding 0 drops the sign of -0.0


def _text(sentence: str) -> Result:
    return Result("TX", escaped(plain(sentence)))


def _genes(genes: GeneFindings) -> Iterator[tuple[Place, Result]]:
    members = wording.set_members(genes)
    for rank, symbol in zip(_RANKS, genes.shortlist, strict=False):
        gene = codes.predicted_gene(symbol)
        yield (codes.GENE, rank), Result("CE", components(gene.code, gene.meaning, codes.DICOM_SCHEME))
        yield (codes.gene_value(genes.calibrated), rank), _score(genes.probabilities[symbol])
        if members:
            yield (codes.IN_SET, rank), Result("CE", "Y^Yes^HL70136" if symbol in members else "N^No^HL70136")
    if found := genes.conformal_set:
        yield (codes.SET_MEMBER, "1"), _text(wording.prediction_set(genes))
        if found.visits_match:
            yield (codes.SET_COVERAGE, "1"), _score(found.coverage)


def _mactel(eye: Eye, graded: MacTelEye) -> Iterator[tuple[Place, Result]]:
    yield (codes.MACTEL_GRADE, eye), _points(graded.grade, "{0:6}")
    yield (codes.MACTEL_SEVERITY, eye), _points(graded.severity, "{0:100}")
    if trend := graded.trend:
        yield (codes.MACTEL_TREND, eye), _text(wording.change_verdict(trend.since_first))
        yield (codes.MACTEL_FIRST_VISIT, eye), Result("DT", f"{trend.since_first.since:%Y%m%d}")
        for code, value, unit in codes.trend_numbers(trend):
            yield (code, eye), _points(value, unit)
