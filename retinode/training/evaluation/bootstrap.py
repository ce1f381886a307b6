"""95% intervals: by resampling whole families, or exact where a count is small."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import beta

RESAMPLES = 10_000
_WEIGHTS_AT_ONCE = 2**20

Weights = NDArray[np.float64]  # [rows, resamples]: how often each row was drawn
Values = NDArray[np.float64]  # [resamples], NaN where a metric is undefined
Metrics = Callable[[Weights], Mapping[str, Values]]


@dataclass(frozen=True)
class Estimate:
    value: float | None  # none where the data cannot give one
    interval: tuple[float, float] | None = None


def bootstrap(
    metrics: Metrics, families: Sequence[Hashable], resamples: int = RESAMPLES
) -> dict[str, Estimate]:
    """Percentile intervals. `families` names each row's; `metrics` takes many resamples at once.

    There is no interval where every resample agrees, since that shows too little data, not certainty.
    """
    numbers: dict[Hashable, int] = {}
    family_of = np.array([numbers.setdefault(family, len(numbers)) for family in families], np.int64)
    rng, count = np.random.default_rng(0), len(numbers)
    step = max(1, _WEIGHTS_AT_ONCE // len(family_of))
    batches = []
    for start in range(0, resamples, step):
        size = min(step, resamples - start)
        drawn = rng.integers(count, size=(size, count)) * size + np.arange(size)[:, None]
        times = np.bincount(drawn.ravel(), minlength=count * size).reshape(count, size)
        batches.append(metrics(times[family_of].astype(np.float64)))
    return {
        name: _percentiles(float(value[0]), np.concatenate([batch[name] for batch in batches]))
        for name, value in metrics(np.ones((len(family_of), 1))).items()
    }


def shares(hits: Mapping[str, NDArray[np.bool_]], families: Sequence[Hashable]) -> dict[str, Estimate]:
    """Bootstrapped, or exact over the families where the share is 0 or 1."""
    if not len(families):
        return dict.fromkeys(hits, Estimate(None))
    count = len(set(families))
    found = bootstrap(lambda weights: {name: mean(each, weights) for name, each in hits.items()}, families)
    unanimous = {
        name: exact(count * int(each[0]), count) for name, each in hits.items() if len(set(each)) < 2
    }
    return found | unanimous


def exact(hits: int, count: int) -> Estimate:
    """Clopper and Pearson's interval, which takes the cases to be independent."""
    if not count:
        return Estimate(None)
    low = beta.ppf(0.025, hits, count - hits + 1) if hits else 0
    high = beta.ppf(0.975, hits + 1, count - hits) if hits < count else 1
    return Estimate(hits / count, (float(low), float(high)))


def mean(values: ArrayLike, weights: Weights) -> Values:
    """Of a value per row, in each resample."""
    return ratio(np.asarray(values, np.float64) @ weights, weights.sum(axis=0))


def ratio(above: ArrayLike, below: ArrayLike) -> Values:
    """NaN for 0/0."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(np.divide(above, below), np.float64)


def _percentiles(value: float, resampled: Values) -> Estimate:
    defined = resampled[np.isfinite(resampled)]
    if not np.isfinite(value):
        return Estimate(None)
    if not len(defined) or np.ptp(defined) < 1e-12:
        return Estimate(value)
    low, high = np.percentile(defined, [2.5, 97.5])
    return Estimate(value, (float(low), float(high)))
