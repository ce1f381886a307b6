"""The figures that a bundle's reports quote, from patients who were neither fitted nor calibrated on."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binomtest

from retinode.findings import SHORTLIST_LENGTH, Figure, Modality
from retinode.inference.calibration import calibrate
from retinode.manifest import GeneCalibration, combination
from retinode.training.calibration import IRD
from retinode.training.scoring import Scored, ScoredPatients, patient_scores


def share(name: str, hits: NDArray[np.bool_], patients: int | None = None) -> Figure:
    """A share with its exact 95% interval, which holds only where each patient counts once."""
    value = float(hits.mean())
    if patients is not None and patients != len(hits):
        return Figure(name=name, value=value, patients=patients)
    low, high = binomtest(int(hits.sum()), len(hits)).proportion_ci()
    return Figure(name=name, value=value, interval=(float(low), float(high)), patients=len(hits))


def gene_figures(
    images: Mapping[Modality, Scored], calibrations: Mapping[str, GeneCalibration]
) -> tuple[Figure, ...]:
    """For the patients who have every modality, ranked as they would be served."""
    patients = patient_scores(images)
    probabilities = calibrate(patients.scores, calibrations[combination(images)])
    found = np.argsort(-probabilities, axis=1, kind="stable") == patients.labels[:, None]
    return tuple(share(f"top-{k} accuracy", found[:, :k].any(axis=1)) for k in (1, SHORTLIST_LENGTH))


def screener_figures(patients: ScoredPatients, threshold: float) -> tuple[Figure, ...]:
    suggested, has_ird = patients.scores[:, IRD] >= threshold, patients.labels == IRD
    return share("sensitivity", suggested[has_ird]), share("specificity", ~suggested[~has_ird])


def mactel_figures(volumes: Scored) -> tuple[Figure, ...]:
    error = np.abs(volumes.probabilities.mean(axis=1).argmax(axis=1) - volumes.labels)
    patients = len(np.unique(volumes.patients))
    return share("exact grade", error == 0, patients), share("within one grade", error <= 1, patients)
