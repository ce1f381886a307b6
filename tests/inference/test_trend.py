from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinode.findings import EarlierSeverity, Modality
from retinode.inference.trend import trend
from retinode.manifest import Repeatability
from tests.support.reports import PROTOCOL, TODAY, scan


def trend_of(today, days_ago, bound=None):
    """`days_ago` gives each earlier severity."""
    earlier = [
        EarlierSeverity(
            date=TODAY - timedelta(days), severity=severity, protocol=PROTOCOL, scan=scan(Modality.OCT, "R")
        )
        for days, severity in sorted(days_ago.items(), reverse=True)
    ]
    return trend(earlier, TODAY, today, PROTOCOL, bound and Repeatability(bound=bound, eyes=30))


@pytest.mark.parametrize(
    ("today", "bound", "is_real"), [(54, 4, False), (54.1, 4, True), (45.9, 4, True), (99, None, None)]
)
def test_a_change_is_real_only_beyond_a_measured_bound(today, bound, is_real):
    assert trend_of(today, {100: 50}, bound).since_first.is_real is is_real


def test_a_rate_needs_two_years_of_follow_up():
    assert trend_of(60, {729: 50}).yearly_rate is None
    assert trend_of(60, {730: 50}).yearly_rate == pytest.approx(5, abs=0.01)


@given(st.floats(-2, 2), st.sets(st.integers(1, 7000), max_size=6))
def test_the_rate_of_steady_progression_does_not_depend_on_when_visits_fell(rate, days):
    found = trend_of(50, {day: 50 - rate * day / 365.25 for day in {800, *days}})
    assert found.yearly_rate == pytest.approx(rate, abs=1e-9)


@pytest.mark.parametrize(
    ("change", "matches"),
    [({"width_mm": 6.1, "height_mm": 6.1}, True), ({"height_mm": 4.4}, False), ({"columns": 1024}, False)],
)
def test_another_pattern_is_another_protocol_and_another_focus_is_not(change, matches):
    assert PROTOCOL.matches(PROTOCOL.model_copy(update=change)) == matches
