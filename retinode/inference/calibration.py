"""From an ensemble's raw mean to calibrated probabilities and conformal sets."""

import math

import numpy as np
from numpy.typing import NDArray

from retinode.inference.engine import Floats
from retinode.manifest import GeneCalibration

Labels = NDArray[np.integer]  # class indices

MIN_CALIBRATION_PATIENTS = 30  # below this, a 90% set's true coverage may well be under 80%
_SMALLEST_SCORE = 1e-12
_TEMPERATURES = np.geomspace(0.1, 10, 201)


def rescale(scores: Floats, log_prior: Floats, temperature: float) -> Floats:
    """Put back the class frequencies that class weights removed, and soften by a temperature."""
    logits = np.log(np.maximum(scores, _SMALLEST_SCORE)) / temperature + log_prior
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def calibrate(scores: Floats, calibration: GeneCalibration) -> Floats:
    return rescale(scores, np.array(calibration.log_prior), calibration.temperature)


def fit_temperature(scores: Floats, labels: Labels, log_prior: Floats) -> float:
    """The temperature under which the patients' true classes are most likely."""

    def log_likelihood(temperature: float) -> float:
        true = _of_true_class(rescale(scores, log_prior, temperature), labels)
        return float(np.log(np.maximum(true, _SMALLEST_SCORE)).sum())

    return float(max(_TEMPERATURES, key=log_likelihood))


def fit_set_threshold(probabilities: Floats, labels: Labels, coverage: float) -> float | None:
    """LAC (Sadinle, Lei and Wasserman 2019), with the finite-sample correction.

    Where nearly every patient is classed rightly, the threshold comes close to 1, and sets are
    then empty for the least certain `1 - coverage` of patients.
    """
    rank = math.ceil(round((len(labels) + 1) * coverage, 9))
    if len(labels) < max(rank, MIN_CALIBRATION_PATIENTS):
        return None
    return float(np.sort(_of_true_class(probabilities, labels))[-rank])


def fit_calibration(
    scores: Floats, labels: Labels, log_prior: Floats | None = None, coverage: float = 0.9
) -> GeneCalibration:
    """Fit on held-out patients: `scores` is their raw means, as [patients, classes]."""
    prior = np.zeros(scores.shape[1]) if log_prior is None else log_prior
    temperature = fit_temperature(scores, labels, prior)
    return GeneCalibration(
        temperature=temperature,
        log_prior=tuple(prior.tolist()),
        coverage=coverage,
        set_threshold=fit_set_threshold(rescale(scores, prior, temperature), labels, coverage),
        patients=len(labels),
    )


def in_set(probabilities: Floats, threshold: float) -> NDArray[np.bool_]:
    return probabilities >= threshold


def _of_true_class(probabilities: Floats, labels: Labels) -> Floats:
    return probabilities[np.arange(len(labels)), labels]
