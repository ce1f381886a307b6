"""The figures that a bundle's reports quote, from patients who were neither fitted nor calibrated on."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from retinode.findings import SHORTLIST_LENGTH, Figure, Modality
from retinode.manifest import GeneCalibration
from retinode.training.calibration import IRD
from retinode.training.evaluation.bootstrap import exact
from retinode.training.evaluation.metrics import ranks, top_ks
from retinode.training.scoring import Scored, ScoredPatients, served

# A gate's sensitivity could be to either kind of scan, so reports spell it out.
GATE_FIGURES = {"sensitivity": "gradable scans kept", "specificity": "ungradable scans rejected"}


def share(name: str, hits: NDArray[np.bool_], patients: int | None = None) -> Figure:
    """A share with its exact 95% interval, which holds only where each patient counts once."""
    value = float(hits.mean())
    if patients is not None and patients != len(hits):
        return Figure(name=name, value=value, patients=patients)
    interval = exact(int(hits.sum()), len(hits)).interval
    return Figure(name=name, value=value, interval=interval, patients=len(hits))


def gene_figures(
    images: Mapping[Modality, Scored], calibrations: Mapping[str, GeneCalibration]
) -> tuple[Figure, ...]:
    """Every patient, ranked as they would be served from the modalities that they have."""
    by_modality = {modality: scored.by_patient() for modality, scored in images.items()}
    label_of = {patient: label for each in images.values() for patient, label in each.label_of().items()}
    if not label_of:
        return ()
    probabilities = np.array(
        [
            served(
                {name: each[patient] for name, each in by_modality.items() if patient in each}, calibrations
            )
            for patient in label_of
        ]
    )
    rank = ranks(probabilities, np.array(list(label_of.values())))
    return tuple(share(f"top-{k} accuracy", rank <= k) for k in quoted_ks(probabilities.shape[1]))


def quoted_ks(classes: int) -> list[int]:
    return [k for k in top_ks(classes) if k in (1, SHORTLIST_LENGTH)]


def screener_figures(patients: ScoredPatients, threshold: float) -> tuple[Figure, ...]:
    suggested, has_ird = patients.scores[:, IRD] >= threshold, patients.labels == IRD
    hits = {"sensitivity": suggested[has_ird], "specificity": ~suggested[~has_ird]}
    return tuple(share(name, each) for name, each in hits.items() if len(each))
