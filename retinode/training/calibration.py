"""What is fitted on held-out patients once the networks are fixed. Needs no TensorFlow."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from itertools import combinations

import numpy as np
from scipy.stats import beta
from sklearn.metrics import roc_curve

from retinode.findings import Modality
from retinode.inference.calibration import conformal_rank, fit_calibration
from retinode.inference.engine import Floats
from retinode.manifest import SCREENER_CLASSES, GeneCalibration, combination
from retinode.training.cohort.prepared import Cohort
from retinode.training.cohort.scans import Entry
from retinode.training.examples import Examples, patients_by_class
from retinode.training.scoring import Scored, ScoredPatients, patient_scores

IRD = SCREENER_CLASSES.index("IRD")
MIN_PATIENTS = 10  # numbers fitted on fewer are not called calibrated
EVEN_THRESHOLD = 0.5  # where class-weighted training puts the boundary


def as_served(cohort: Cohort, visits: int | None = 1) -> Cohort:
    """Each patient's latest visits, or all for None. A visit is a study, or the plain images of one date."""
    if visits is None:
        return cohort
    scans: dict[str, dict[str, list[Entry]]] = defaultdict(lambda: defaultdict(list))
    for entry in cohort.entries:
        scans[entry.patient][entry.visit].append(entry)
    latest = {
        (patient, entries[0].visit)
        for patient, by_visit in scans.items()
        for entries in sorted(by_visit.values(), key=_recency)[-visits:]
    }
    return cohort.where(lambda entry: (entry.patient, entry.visit) in latest)


def _recency(visit: Sequence[Entry]) -> tuple[date, int, str]:
    """Of two studies on one day, the fuller counts as later."""
    return max(entry.date or date.min for entry in visit), len(visit), visit[0].visit


def log_prior(training: Iterable[Examples], classes: int) -> Floats:
    """The classes' shares of the training patients, which the class weights evened out."""
    patients = patients_by_class(training)
    return log_shares(patients[label] for label in range(classes))


def log_shares(counts: Iterable[int]) -> Floats:
    positive = np.maximum(list(counts), 1)
    return np.asarray(np.log(positive / positive.sum()))


def modality_combinations(modalities: Iterable[Modality]) -> list[tuple[Modality, ...]]:
    present = sorted(modalities)
    return [each for count in range(len(present)) for each in combinations(present, count + 1)]


def calibrate_genes(
    images: Mapping[Modality, Scored], prior: Floats | None, coverage: float, visits: int | None = 1
) -> dict[str, GeneCalibration]:
    """One calibration for each combination of modalities, so that FAF alone gets its coverage too.

    `images` are of a cohort `as_served` with these `visits`. Each combination is fitted on the patients who
    have at least its modalities, and is left out where they are too few.
    """
    calibrations = {}
    for present in modality_combinations(images):
        patients = patient_scores({modality: images[modality] for modality in present})
        if len(patients.labels) >= MIN_PATIENTS:
            fitted = fit_calibration(patients.scores, patients.labels, prior, coverage, visits)
            calibrations[combination(present)] = fitted
    return calibrations


def coverage_range(calibration: GeneCalibration) -> tuple[float, float] | None:
    """Where a set's true coverage lies for 95% of calibration cohorts of this size (Vovk 2012)."""
    rank = conformal_rank(calibration.patients, calibration.coverage)
    if rank is None:
        return None
    low, high = beta.interval(0.95, rank, calibration.patients + 1 - rank)
    return float(low), float(high)


def screener_threshold(patients: ScoredPatients) -> float:
    """The cut with the best sum of sensitivity and specificity, midway between the scores beside it."""
    if len(set(patients.labels)) < 2:
        return EVEN_THRESHOLD
    false_rate, true_rate, cuts = roc_curve(
        patients.labels == IRD, patients.scores[:, IRD], drop_intermediate=False
    )
    best = int(np.argmax(true_rate - false_rate))  # the first cut is infinite, and stands for chance
    return float((cuts[best] + cuts[best + 1]) / 2) if best else EVEN_THRESHOLD
