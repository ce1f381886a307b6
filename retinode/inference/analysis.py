"""Which models run for a route, and what the Findings then say."""

from collections.abc import Iterator

from retinode.findings import (
    EYES,
    Alert,
    Cause,
    Findings,
    GeneFindings,
    Indication,
    MacTelFindings,
    NotAssessed,
    ScreenerFindings,
    Task,
)
from retinode.imaging.scans import Selection
from retinode.inference.genes import predict_genes
from retinode.inference.mactel import grade_eye
from retinode.inference.models import Models
from retinode.inference.reading import Reading
from retinode.inference.screener import screen

Route = frozenset[Indication]

_ABOUT_IRD = {Indication.SCREEN, Indication.IRD}


def analyse(selection: Selection, route: Route, models: Models) -> Findings:
    reading = Reading(selection.scans)
    screener = _screener(reading, route, models)
    genes = _genes(reading, route, models, screener)
    mactel = _mactel(reading, route, models)
    alerts = {
        Alert.SCREENER_CONTRADICTS_ROUTE: _contradicts(screener, route),
        Alert.UNFAMILIAR_SCAN: reading.met_unfamiliar_scan,
    }
    return Findings(
        demonstration=models.is_demonstration,
        route=tuple(indication for indication in Indication if indication in route),
        alerts=tuple(alert for alert, raised in alerts.items() if raised),
        genes=None if isinstance(genes, Cause) else genes,
        screener=None if isinstance(screener, Cause) else screener,
        mactel=None if isinstance(mactel, Cause) else mactel,
        not_assessed=tuple(_not_assessed(screener, genes, mactel)),
        left_out=tuple(dict.fromkeys([*selection.left_out, *reading.left_out])),
        input_hash=reading.input_hash,
        model=models.identity,
    )


def _screener(reading: Reading, route: Route, models: Models) -> ScreenerFindings | Cause:
    """Runs where IRD is known too, since it may contradict the route."""
    if not route & _ABOUT_IRD:
        return Cause.NOT_ON_ROUTE
    if models.screener is None:
        return Cause.NO_MODEL
    return screen(reading, models.screener) or Cause.NO_USABLE_SCAN


def _contradicts(screener: ScreenerFindings | Cause, route: Route) -> bool:
    """No IRD where it is assumed, or IRD where only MacTel is."""
    if isinstance(screener, Cause):
        return False
    if Indication.IRD in route:
        return not screener.suggests_ird
    return Indication.MACTEL in route and screener.suggests_ird


def _genes(
    reading: Reading, route: Route, models: Models, screener: ScreenerFindings | Cause
) -> GeneFindings | Cause:
    if not route & _ABOUT_IRD:
        return Cause.NOT_ON_ROUTE
    if models.genes is None:
        return Cause.NO_MODEL
    if Indication.IRD not in route:
        if isinstance(screener, Cause):
            return Cause.NOT_SCREENED
        if not screener.suggests_ird:
            return Cause.IRD_NOT_SUGGESTED
    return predict_genes(reading, models.genes) or Cause.NO_USABLE_SCAN


def _mactel(reading: Reading, route: Route, models: Models) -> MacTelFindings | Cause:
    if Indication.MACTEL not in route:
        return Cause.NOT_ON_ROUTE
    if models.mactel is None:
        return Cause.NO_MODEL
    eyes = MacTelFindings(R=grade_eye(reading, "R", models.mactel), L=grade_eye(reading, "L", models.mactel))
    return eyes if eyes.by_eye else Cause.NO_USABLE_SCAN


def _not_assessed(
    screener: ScreenerFindings | Cause, genes: GeneFindings | Cause, mactel: MacTelFindings | Cause
) -> Iterator[NotAssessed]:
    for task, outcome in {Task.SCREENER: screener, Task.GENES: genes, Task.MACTEL: mactel}.items():
        if isinstance(outcome, Cause):
            yield NotAssessed(task=task, cause=outcome)
    if isinstance(mactel, MacTelFindings):
        for eye in EYES:
            if eye not in mactel.by_eye:
                yield NotAssessed(task=Task.MACTEL, cause=Cause.NO_USABLE_SCAN, eye=eye)
