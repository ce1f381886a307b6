"""Retinode's own codes, for concepts with no standard one. The SR and FHIR share them."""

from dataclasses import dataclass

from retinode.findings import Trend
from retinode.reporting import wording

DICOM_SCHEME = "99RETINODE"
SCHEME_NAME = "Retinode local codes"


@dataclass(frozen=True)
class LocalCode:
    code: str  # at most 16 characters, and
    meaning: str  # at most 64, as DICOM's Code Value and Code Meaning demand


GENE_PROBABILITY = LocalCode("gene-probability", "Gene probability (predicted from images)")
GENE_SCORE = LocalCode("gene-score", "Gene model score (predicted from images)")
GENE = LocalCode("gene", "Candidate gene (predicted from images)")
RANK = LocalCode("rank", "Rank among candidates (predicted from images)")
IN_SET = LocalCode("in-set", "In the prediction set (predicted from images)")
SET_MEMBER = LocalCode("set-member", "Prediction set member (predicted from images)")
SET_COVERAGE = LocalCode("set-coverage", "Average coverage of the prediction set")
SCREENER_SCORE = LocalCode("screener-score", "IRD screening model score (predicted from images)")
SCREENER_THRESHOLD = LocalCode("screener-cutoff", "IRD screening threshold")
MACTEL_GRADE = LocalCode("mactel-grade", "MacTel type 2 Chew grade (predicted from images)")
MACTEL_SEVERITY = LocalCode("mactel-severity", "MacTel type 2 severity model score (predicted from images)")
MACTEL_CHANGE = LocalCode("mactel-change", "MacTel severity change since the earliest visit used")
MACTEL_LAST_CHANGE = LocalCode("mactel-step", "MacTel severity change since the previous visit used")
MACTEL_RATE = LocalCode("mactel-rate", "MacTel severity change a year")
MACTEL_BOUND = LocalCode("mactel-bound", "MacTel severity repeatability bound")
MACTEL_FIRST_VISIT = LocalCode("mactel-baseline", "Date of the earliest visit in the MacTel trend")
MACTEL_TREND = LocalCode("mactel-trend", "MacTel severity trend (predicted from images)")
VISITS = LocalCode("visits", "Visits used")
ALERT = LocalCode("alert", "Alert")
NOT_ASSESSED = LocalCode("not-assessed", "Not assessed")
LEFT_OUT = LocalCode("left-out", "Images left out")
LIMIT = LocalCode("limit", "Limit of this report")
PERFORMANCE = LocalCode("performance", "Measured performance")

CONCEPTS = tuple(value for value in list(globals().values()) if isinstance(value, LocalCode))


def gene_value(calibrated: bool) -> LocalCode:
    """What a gene's number is. Only a calibrated one is a probability."""
    return GENE_PROBABILITY if calibrated else GENE_SCORE


def trend_numbers(trend: Trend) -> list[tuple[LocalCode, float, str]]:
    """Those that a trend has, each with its UCUM unit."""
    numbers = [
        (MACTEL_CHANGE, trend.since_first.points, "1"),
        (MACTEL_LAST_CHANGE, trend.since_last.points, "1"),
        (MACTEL_RATE, trend.yearly_rate, "/a"),
        (MACTEL_BOUND, trend.bound, "1"),
    ]
    return [(code, value, unit) for code, value, unit in numbers if value is not None]


def predicted_gene(symbol: str) -> LocalCode:
    """A class of the gene model, LHON included. Not the gene's HGNC code, which could pass for a test."""
    return LocalCode(f"p-{symbol}", wording.gene_label(symbol))
