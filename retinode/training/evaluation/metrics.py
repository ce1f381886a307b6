"""scikit-learn's classification metrics, for thousands of resamples at once."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from retinode.inference.calibration import Labels
from retinode.inference.engine import Floats
from retinode.training.evaluation.bootstrap import Metrics, Values, Weights, mean, ratio

TOP_KS = (1, 2, 3, 5, 10)


def top_ks(classes: int) -> list[int]:
    """Naming every class is always right, so it measures nothing."""
    return [k for k in TOP_KS if k < classes]


def ranks(probabilities: Floats, labels: Labels) -> Labels:
    """Of the true class, from 1. Ties fall in the classes' order, as they do in a report."""
    true = probabilities[np.arange(len(labels)), labels][:, None]
    is_earlier = np.arange(probabilities.shape[1]) < labels[:, None]
    return np.asarray(1 + ((probabilities > true) | ((probabilities == true) & is_earlier)).sum(axis=1))


def brier_scores(probabilities: Floats, labels: Labels) -> Floats:
    """Summed over the classes, so from 0 to 2."""
    return np.asarray(((probabilities - np.eye(probabilities.shape[1])[labels]) ** 2).sum(axis=1))


def classification_metrics(probabilities: Floats, labels: Labels) -> Metrics:
    """Means over classes leave out those for which the resample gives no value."""
    classes = probabilities.shape[1]
    named, brier = probabilities.argmax(axis=1), brier_scores(probabilities, labels)
    by_label, by_name = _summing(labels, classes), _summing(named, classes)
    curves = [curve_areas(probabilities[:, each], labels == each) for each in np.unique(labels)]

    def metrics(weights: Weights) -> dict[str, Values]:
        support, right = by_label @ weights, by_label @ (weights * (named == labels)[:, None])
        f1 = ratio(2 * right, support + by_name @ weights)
        areas = [curve(weights) for curve in curves]
        return {
            "balanced accuracy": _over_classes(ratio(right, support)),
            "macro F1": _over_classes(f1),
            "weighted F1": ratio(np.nansum(f1 * support, axis=0), support.sum(axis=0)),
            "MAP": _over_classes(np.array([each["average precision"] for each in areas])),
            "macro AUROC": _over_classes(np.array([each["AUROC"] for each in areas])),
            "Brier score": mean(brier, weights),
        }

    return metrics


def curve_areas(scores: Floats, positive: NDArray[np.bool_]) -> Metrics:
    """Both areas depend only on the weight that lies between one positive's score and the next."""
    cuts = np.unique(scores[positive])
    steps = len(cuts) - np.searchsorted(cuts, scores, side="right")  # the cuts above each score
    kinds = np.where(positive, 0, np.where(np.isin(scores, cuts), 1, 2))
    summing = _summing(kinds * (len(cuts) + 1) + steps, 3 * (len(cuts) + 1))

    def metrics(weights: Weights) -> dict[str, Values]:
        found, tied, between = (summing @ weights).reshape(3, len(cuts) + 1, -1)
        true, false = found.cumsum(axis=0), (tied + between).cumsum(axis=0)
        outranked = false[-1] - false + tied / 2
        return {
            "AUROC": ratio((found * outranked).sum(axis=0), true[-1] * false[-1]),
            "average precision": ratio(np.nansum(found * ratio(true, true + false), axis=0), true[-1]),
        }

    return metrics


def _summing(groups: Labels, count: int) -> csr_array:
    """The matrix that adds up each group's rows."""
    return csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))), shape=(count, len(groups)))


def _over_classes(values: Values) -> Values:
    return ratio(np.nansum(values, axis=0), np.isfinite(values).sum(axis=0))
