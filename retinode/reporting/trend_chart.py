"""Where the points of an eye's trend lie on its chart."""

import math
from typing import Any

from retinode.findings import Trend

LEAST_CHART_SPAN = 20  # points of severity; a tighter axis would make noise look steep


def chart(trend: Trend, severity: float) -> dict[str, Any]:
    """Positions as shares of the plot, from its bottom left. The band is the bound around the first visit."""
    first = trend.earlier[0]
    visits = [(visit.date, visit.severity, visit in trend.with_other_protocol) for visit in trend.earlier]
    visits.append((trend.date, severity, False))
    band = [] if trend.bound is None else [first.severity - trend.bound, first.severity + trend.bound]
    values = [*(value for _, value, _ in visits), *band]
    margin = max(LEAST_CHART_SPAN - (max(values) - min(values)), 0) / 2
    low = max(10 * math.floor((min(values) - margin) / 10), 0)
    high = min(10 * math.ceil((max(values) + margin) / 10), 100)

    def height(value: float) -> float:
        return min(max((value - low) / (high - low), 0), 1)

    return {
        "points": [
            {"x": (day - first.date) / (trend.date - first.date), "y": height(value), "is_hollow": differs}
            for day, value, differs in visits
        ],
        "band": list(map(height, band)),
        "levels": [(height(level), f"{level:g}") for level in (low, (low + high) / 2, high)],
        "dates": [str(first.date), str(trend.date)],
    }
