"""What is fitted on held-out patients once the networks are fixed. Needs no TensorFlow."""

from collections.abc import Iterable, Mapping
from itertools import combinations

import numpy as np
from sklearn.metrics import roc_curve

from retinode.findings import Modality
from retinode.inference.calibration import fit_calibration
from retinode.inference.engine import Floats
from retinode.manifest import SCREENER_CLASSES, GeneCalibration, combination
from retinode.training.examples import UNLISTED, Examples
from retinode.training.scoring import Scored, ScoredPatients, patient_scores

IRD = SCREENER_CLASSES.index("IRD")


def log_prior(training: Iterable[Examples], classes: int) -> Floats:
    """The classes' shares of the training patients, which the class weights evened out."""
    patients = {pair for each in training for pair in zip(each.patients, each.labels, strict=True)}
    counts = np.bincount([label for _, label in patients if label != UNLISTED], minlength=classes).clip(1)
    return np.asarray(np.log(counts / counts.sum()))


def calibrate_genes(
    images: Mapping[Modality, Scored], prior: Floats, coverage: float
) -> dict[str, GeneCalibration]:
    """One calibration for each combination of modalities, so that FAF alone gets its coverage too."""
    calibrations = {}
    for count in range(1, len(images) + 1):
        for present in combinations(images, count):
            patients = patient_scores({modality: images[modality] for modality in present})
            if len(patients.labels):
                fitted = fit_calibration(patients.scores, patients.labels, prior, coverage)
                calibrations[combination(present)] = fitted
    return calibrations


def screener_threshold(patients: ScoredPatients) -> float:
    """The cut with the best sum of sensitivity and specificity, midway between the scores beside it."""
    false_rate, true_rate, cuts = roc_curve(
        patients.labels == IRD, patients.scores[:, IRD], drop_intermediate=False
    )
    best = 1 + int(np.argmax((true_rate - false_rate)[1:]))  # the first cut is infinite
    return float((cuts[best] + np.append(cuts, 0)[best + 1]) / 2)
