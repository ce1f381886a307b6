"""Light heads on a frozen backbone's features. Everything here is chosen within the training patients."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.linear_model import Ridge

from retinode.inference.engine import Floats
from retinode.training.examples import Examples, Indices
from retinode.training.recipes import Weighting
from retinode.training.weighting import example_weights

LEAST_SPREAD = 0.05  # of a group's median; a feature that barely moves is not blown up to match the others


@dataclass(frozen=True)
class LinearHeads:
    """A member's logits are `(features - centre) @ weights[:, member] + bias[member]`."""

    centre: Floats  # [F]
    weights: Floats  # [F, members, classes]
    bias: Floats  # [members, classes]
    penalty: float
    loss: float  # class-weighted cross entropy, of each patient under the member that did not see them


def fit_heads(
    features: Floats,
    groups: Sequence[int],
    examples: Examples,
    classes: int,
    *,
    members: int,
    penalties: Sequence[float],
    weighting: Weighting,
    seed: int,
) -> LinearHeads:
    """Each member is a ridge regression that leaves out its own share of the patients.

    So the members are a cross-validation too, which picks the penalty and turns scores into logits.
    `groups` are the lengths of the runs of features that weigh the same, whatever their length.
    """
    labels = examples.labels
    weights = example_weights(labels, examples.patients, weighting)
    weights /= weights.sum()
    centre, scale = features.mean(axis=0), _scale(features, groups)
    standard, targets = (features - centre) * scale, np.eye(classes, dtype=np.float32)[labels]
    left_out_by = _shares(examples, members, seed)

    def heads(penalty: float) -> LinearHeads:
        ridges, unseen = [], np.zeros(targets.shape)
        for member in range(members):
            seen = left_out_by != member
            ridges.append(Ridge(penalty, solver="cholesky").fit(standard[seen], targets[seen], weights[seen]))
            unseen[~seen] = standard[~seen] @ ridges[-1].coef_.T + ridges[-1].intercept_
        sharpness, offsets, loss = _as_logits(unseen, labels, weights, len(np.unique(examples.patients)))
        slopes = np.stack([sharpness * (ridge.coef_ * scale).T for ridge in ridges], axis=1)
        bias = np.stack([sharpness * ridge.intercept_ + offsets for ridge in ridges])
        return LinearHeads(centre, slopes, bias, penalty, loss)

    return min(map(heads, penalties), key=lambda each: each.loss)


def _scale(features: Floats, groups: Sequence[int]) -> Floats:
    """Gives every group the same variance, and all of them together a variance of about 1."""
    scales = []
    for spread in np.split(features.std(axis=0), np.cumsum(groups)[:-1]):
        floor = max(LEAST_SPREAD * np.median(spread), 1e-6)
        scales.append(1 / (np.maximum(spread, floor) * np.sqrt(len(spread) * len(groups))))
    return np.concatenate(scales, dtype=np.float32)


def _shares(examples: Examples, count: int, seed: int) -> Indices:
    """Deals out the patients, one class after another, so that every share has its part of each."""
    _, first, patient = np.unique(examples.patients, return_index=True, return_inverse=True)
    order = np.lexsort((np.random.default_rng(seed).random(len(first)), examples.labels[first]))
    return np.asarray(np.argsort(order)[patient] % count)


def _as_logits(
    scores: Floats, labels: Indices, weights: Floats, patients: int
) -> tuple[float, Floats, float]:
    """A factor and an offset per class that make unseen patients' scores logits, and their loss.

    Where classes can be told apart, weights barely move a head, so it still favours the common classes and
    the prior correction would count them twice. These offsets are what really makes the classes equal.
    """
    classes = scores.shape[1]
    doubt = 1 / (patients + 2)  # so that no cohort, however easy, proves certainty
    targets = (np.eye(classes)[labels] * (1 - doubt) + doubt / classes) * weights[:, None]

    def loss(parameters: Floats) -> tuple[float, Floats]:
        logs = log_softmax(parameters[0] * scores + parameters[1:], axis=1)
        slope = np.exp(logs) * weights[:, None] - targets
        return float(-(targets * logs).sum()), np.append((slope * scores).sum(), slope.sum(axis=0))

    bounds = [(0, None), *[(None, None)] * classes]
    best = minimize(loss, np.append(1.0, np.zeros(classes)), jac=True, bounds=bounds)
    return float(best.x[0]), best.x[1:], float(best.fun)
