"""The gene shortlist."""

import numpy as np

from retinode.findings import ConformalSet, GeneFindings
from retinode.inference.calibration import calibrate, in_set
from retinode.inference.engine import Floats
from retinode.inference.ensembles import patient_mean
from retinode.inference.models import GeneModel
from retinode.inference.reading import Reading
from retinode.manifest import GeneCalibration, combination


def predict_genes(reading: Reading, model: GeneModel) -> GeneFindings | None:
    manifest = model.manifest
    by_modality = {
        modality: scores
        for modality, classifier in model.classifiers.items()
        if (scores := reading.score(modality, classifier, manifest.preparation))
    }
    if not by_modality:
        return None
    raw = patient_mean({modality: scores.probabilities for modality, scores in by_modality.items()})
    calibration = manifest.calibrations.get(combination(by_modality))
    probabilities = _ranked(manifest.classes, calibrate(raw, calibration) if calibration else raw)
    return GeneFindings(
        probabilities=probabilities,
        raw_probabilities=_ranked(manifest.classes, raw),
        calibrated=calibration is not None,
        conformal_set=_conformal_set(probabilities, calibration),
        scans=tuple(scan for scores in by_modality.values() for scan in scores.scans),
    )


def _ranked(classes: tuple[str, ...], probabilities: Floats) -> dict[str, float]:
    return {
        classes[index]: float(probabilities[index]) for index in np.argsort(-probabilities, kind="stable")
    }


def _conformal_set(
    probabilities: dict[str, float], calibration: GeneCalibration | None
) -> ConformalSet | None:
    if calibration is None or calibration.set_threshold is None:
        return None
    members = in_set(np.array(list(probabilities.values())), calibration.set_threshold)
    return ConformalSet(
        genes=tuple(gene for gene, is_member in zip(probabilities, members, strict=True) if is_member),
        coverage=calibration.coverage,
        calibration_patients=calibration.patients,
    )
