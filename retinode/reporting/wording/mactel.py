"""An eye's MacTel grade, severity and trend."""

from collections.abc import Sequence

from retinode.findings import (
    Change,
    Eye,
    Findings,
    MacTelEye,
    ScanProtocol,
    Trend,
)
from retinode.reporting.wording.phrases import EYE_NAMES, counted

TREND = "MacTel trend"
NO_TREND = "No two visits have comparable scans."
CHEW_GRADE_MEANINGS = (
    "none of the scale’s features",
    "ellipsoid-zone break off centre",
    "ellipsoid-zone break at the centre",
    "pigment off centre",
    "outer-retinal hyper-reflectivity",
    "central pigment",
    "exudative neovascularisation",
)


def chew_grade(grade: int) -> str:
    return f"Grade {grade}: {CHEW_GRADE_MEANINGS[grade]}"


def mactel_severity(result: MacTelEye) -> str:
    return f"Severity model score {result.severity:.0f} of 100"


def mactel_detail(eye: Eye, result: MacTelEye) -> str:
    return f"{EYE_NAMES[eye].capitalize()}. {chew_grade(result.grade)}. {mactel_severity(result)}."


def trend_results(findings: Findings) -> list[str]:
    """For the conclusion: each eye's change over all its follow-up, and what could feign one."""
    sentences = []
    for eye, trend in findings.trends.items():
        changes = [trend.since_first]
        if trend.since_last.is_real and change_verdict(trend.since_last) != change_verdict(trend.since_first):
            changes.append(trend.since_last)  # the whole follow-up would hide it
        caveat = " The scan protocol changed." if trend.with_other_protocol else ""
        sentences.append(f"MacTel severity, {EYE_NAMES[eye]}: {'; '.join(map(_change, changes))}.{caveat}")
    return sentences


def trend_changes(trend: Trend) -> list[str]:
    sentences = [
        f"Since {change.since}: {_signed(change.points)} points, {change_verdict(change)}."
        for change in dict.fromkeys([trend.since_first, trend.since_last])
    ]
    if trend.yearly_rate is not None:
        sentences.append(f"Rate: {_signed(trend.yearly_rate)} points a year, fitted to all visits.")
    return sentences


def trend_cautions(trend: Trend) -> list[str]:
    sentences = []
    if trend.bound is None:
        sentences.append("This model’s repeatability has not been measured, so no change is called real.")
    else:
        sentences.append(f"Repeat scans of one eye can differ by {trend.bound:.1f} points.")
    if others := trend.with_other_protocol:
        more = f", and differed at {counted(len(others) - 1, 'visit')} before" if others[1:] else ""
        sentences.append(
            f"The scan protocol changed, which can move the score: it is {_protocol(trend.protocol)}, "
            f"and was {_protocol(others[-1].protocol)} on {others[-1].date}{more}."
        )
    return sentences


def trend_paragraph(eye: Eye, trend: Trend) -> str:
    """All of a trend, for formats with no chart."""
    sentences = [*trend_changes(trend), *trend_cautions(trend), earlier_severities(trend)]
    return f"{EYE_NAMES[eye].capitalize()}. {' '.join(sentences)}"


def earlier_severities(trend: Trend, most: int | None = None) -> str:
    """With `most`, the first visit and the latest ones."""
    scores = [f"{visit.severity:.1f} on {visit.date}" for visit in trend.earlier]
    if most and len(scores) > most:
        scores[1 : 1 - most] = [f"{len(scores) - most} more"]
    return f"Earlier scores, by today’s model: {', '.join(scores)}."


def chart_key(trends: Sequence[Trend]) -> str:
    parts = ["severity model score, higher is worse"]
    if any(trend.bound is not None for trend in trends):
        parts.append("band: repeatability around the first point")
    if any(trend.with_other_protocol for trend in trends):
        parts.append("hollow: another protocol")
    return "  ·  ".join(parts)


def change_verdict(change: Change) -> str:
    if change.is_real is None:
        return "change cannot be judged"
    if not change.is_real:
        return "no change detected"
    return f"a {'rise' if change.points > 0 else 'fall'} beyond repeatability"


def _change(change: Change) -> str:
    return f"{change_verdict(change)} ({_signed(change.points)} points since {change.since})"


def _signed(points: float) -> str:
    return f"{points:+.1f}" if round(points, 1) else "0.0"


def _protocol(protocol: ScanProtocol) -> str:
    area = f"{protocol.width_mm:.1f} × {protocol.height_mm:.1f} mm"
    return f"{protocol.lines} lines of {protocol.columns} A-scans over {area}"
