"""From an ensemble's raw mean to calibrated probabilities and conformal sets."""

import math

import numpy as np
from numpy.typing import NDArray

from retinode.inference.engine import Floats
from retinode.manifest import GeneCalibration

Labels = NDArray[np.integer]  # class indices

MIN_CALIBRATION_PATIENTS = 30  # below this, a 90% set's true coverage may well be under 80%
_SMALLEST_SCORE = 1e-12
_TEMPERATURES = np.geomspace(0.1, 10, 101)
# A log-normal prior. Without it, a few patients who are all classed rightly would make every score 0 or 1.
_TEMPERATURE_PRIOR = -(np.log(_TEMPERATURES) ** 2) / 2


def rescale(scores: Floats, log_prior: Floats, temperature: float) -> Floats:
    """Put back the class frequencies that class weights removed, and soften by a temperature."""
    logits = np.log(np.maximum(scores, _SMALLEST_SCORE)) / temperature + log_prior
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def calibrate(scores: Floats, calibration: GeneCalibration) -> Floats:
    return rescale(scores, np.array(calibration.log_prior), calibration.temperature)


def conformal_rank(patients: int, coverage: float) -> int | None:
    """How many calibration patients a set must cover, with the finite-sample correction. None if too few."""
    rank = math.ceil(round((patients + 1) * coverage, 9))
    return rank if patients >= max(rank, MIN_CALIBRATION_PATIENTS) else None


def fit_set_threshold(true_class: Floats, coverage: float) -> float | None:
    """LAC (Sadinle, Lei and Wasserman 2019), from the probability that each patient's true class got.

    Where nearly every patient is classed rightly, the threshold comes close to 1, and sets are
    then empty for the least certain `1 - coverage` of patients.
    """
    rank = conformal_rank(len(true_class), coverage)
    return float(np.sort(true_class)[-rank]) if rank else None


def fit_calibration(
    scores: Floats, labels: Labels, log_prior: Floats | None, coverage: float, visits: int | None = 1
) -> GeneCalibration:
    """Fit on held-out patients' raw means, as [patients, classes]. With no prior, theirs is used.

    A fit flatters the patients that it was made on, and sets from their scores would cover too few
    others. So each patient is scored for the threshold by a temperature and prior fitted without them.
    """
    if log_prior is None:
        counts = np.bincount(labels, minlength=scores.shape[1]) + 1
        log_prior = np.log(counts / counts.sum())
        without_each = np.log(counts - np.eye(len(counts))[labels])
    else:
        without_each = log_prior
    patients = np.arange(len(labels))
    true_class = np.array([rescale(scores, without_each, each)[patients, labels] for each in _TEMPERATURES])
    likelihoods = np.log(np.maximum(true_class, np.finfo(float).tiny))
    fit = likelihoods.sum(axis=1) + _TEMPERATURE_PRIOR
    fitted_by_others = (fit[:, None] - likelihoods).argmax(axis=0)
    return GeneCalibration(
        temperature=float(_TEMPERATURES[fit.argmax()]),
        log_prior=tuple(log_prior.tolist()),
        coverage=coverage,
        set_threshold=fit_set_threshold(true_class[fitted_by_others, patients], coverage),
        patients=len(labels),
        visits=visits,
    )


def in_set(probabilities: Floats, threshold: float) -> NDArray[np.bool_]:
    return probabilities >= threshold
