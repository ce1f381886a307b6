"""Which models run for a route, and what the Findings then say."""

import datetime
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from retinode.findings import (
    EYES,
    Alert,
    Cause,
    EarlierVisit,
    Findings,
    GeneFindings,
    Indication,
    MacTelFindings,
    NotAssessed,
    ScreenerFindings,
    Task,
)
from retinode.imaging.scans import Scan, Selection
from retinode.inference.genes import predict_genes
from retinode.inference.mactel import grade_eye
from retinode.inference.models import Models
from retinode.inference.reading import Reading, input_hash
from retinode.inference.screener import screen
from retinode.inference.threads import together

Route = frozenset[Indication]

_ABOUT_IRD = {Indication.SCREEN, Indication.IRD}


@dataclass(frozen=True)
class Past:
    """The same patient's visits before `today`."""

    today: datetime.date | None = None
    visits: Mapping[datetime.date, Sequence[Scan]] = field(default_factory=dict)
    use_for_genes: bool = False
    is_incomplete: bool = False


NO_PAST = Past()


def analyse(selection: Selection, route: Route, models: Models, past: Past = NO_PAST) -> Findings:
    reading = Reading(selection.scans, models.quality, models.cache, past.today)
    earlier = [Reading(past.visits[day], models.quality, models.cache, day) for day in sorted(past.visits)]
    with ThreadPoolExecutor(1) as beside:  # while one task prepares its scans, the other's networks run
        grading = beside.submit(_mactel, reading, earlier, route, models)
        screener = _screener(reading, route, models)
        genes = _genes(reading, earlier, past, route, models, screener)
        mactel = grading.result()
    alerts = {
        Alert.SCREENER_CONTRADICTS_ROUTE: _contradicts(screener, route),
        Alert.UNFAMILIAR_SCAN: any(visit.met_unfamiliar_scan for visit in (reading, *earlier)),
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
        earlier_visits=tuple(_used_visits(earlier)),
        history_is_incomplete=past.is_incomplete,
        input_hash=input_hash([reading, *earlier]),
        model=models.identity,
    )


def _used_visits(earlier: Sequence[Reading]) -> Iterator[EarlierVisit]:
    for visit in earlier:
        studies = {image.study_instance_uid for scan in visit.used.values() for image in scan.images}
        if studies and visit.date:
            yield EarlierVisit(date=visit.date, study_instance_uids=tuple(sorted(studies)))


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
    reading: Reading,
    earlier: Sequence[Reading],
    past: Past,
    route: Route,
    models: Models,
    screener: ScreenerFindings | Cause,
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
    visits = earlier if past.use_for_genes else []
    are_all = past.use_for_genes and not past.is_incomplete
    return predict_genes(reading, visits, models.genes, are_all_visits=are_all) or Cause.NO_USABLE_SCAN


def _mactel(
    reading: Reading, earlier: Sequence[Reading], route: Route, models: Models
) -> MacTelFindings | Cause:
    if Indication.MACTEL not in route:
        return Cause.NOT_ON_ROUTE
    if models.mactel is None:
        return Cause.NO_MODEL
    model = models.mactel
    graded = together(lambda eye: grade_eye(reading, earlier, eye, model), EYES)
    eyes = MacTelFindings(**dict(zip(EYES, graded, strict=True)))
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
