"""How an eye's MacTel severity has changed."""

import datetime
import statistics
from collections.abc import Sequence

from retinode.findings import Change, EarlierSeverity, ScanProtocol, Trend
from retinode.manifest import Repeatability

DAYS_A_YEAR = 365.25
LEAST_DAYS_FOR_A_RATE = 2 * 365


def trend(
    earlier: Sequence[EarlierSeverity],
    date: datetime.date,
    severity: float,
    protocol: ScanProtocol,
    repeatability: Repeatability | None,
) -> Trend:
    """`earlier` runs from the first visit to the one before `date`."""

    def change_since(visit: EarlierSeverity) -> Change:
        points = severity - visit.severity
        is_real = abs(points) > repeatability.bound if repeatability else None
        return Change(since=visit.date, points=points, is_real=is_real)

    days = [(visit.date - date).days for visit in earlier]
    fit = statistics.linear_regression([*days, 0], [*(visit.severity for visit in earlier), severity])
    return Trend(
        date=date,
        protocol=protocol,
        earlier=tuple(earlier),
        since_first=change_since(earlier[0]),
        since_last=change_since(earlier[-1]),
        yearly_rate=fit.slope * DAYS_A_YEAR if -days[0] >= LEAST_DAYS_FOR_A_RATE else None,
        bound=repeatability.bound if repeatability else None,
    )
