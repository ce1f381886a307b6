"""The gene shortlist."""

from collections.abc import Sequence

import numpy as np

from retinode.findings import ConformalSet, GeneFindings, Modality
from retinode.inference.calibration import calibrate, in_set
from retinode.inference.engine import Floats
from retinode.inference.ensembles import patient_mean
from retinode.inference.interpretation import attention_maps, similar_cases
from retinode.inference.models import GeneModel
from retinode.inference.reading import Reading, ScoredScan
from retinode.manifest import GeneCalibration, combination


def predict_genes(
    reading: Reading, earlier: Sequence[Reading], model: GeneModel, *, are_all_visits: bool
) -> GeneFindings | None:
    """The mean over every visit's images. Earlier visits add to a usable scan, and never stand in for one."""
    manifest = model.manifest
    seen: set[str] = set()
    current = _score(reading, model, seen)
    if not current:
        return None
    past = {visit: scored for visit in earlier if (scored := _score(visit, model, seen))}
    scans = [*current, *(scan for scored in past.values() for scan in scored)]
    by_modality = _by_modality(scans)
    raw = patient_mean(by_modality)
    calibration = manifest.calibrations.get(combination(by_modality))
    probabilities = _ranked(manifest.classes, calibrate(raw, calibration) if calibration else raw)
    return GeneFindings(
        probabilities=probabilities,
        raw_probabilities=_ranked(manifest.classes, raw),
        calibrated=calibration is not None,
        conformal_set=_conformal_set(probabilities, calibration, 1 + len(past), are_all_visits),
        scans=tuple(scan.source for scan in scans),
        visits=1 + len(past),
        similar_cases=tuple(similar_cases(current, model)),
        attention=tuple(attention_maps(current)),
    )


def _score(reading: Reading, model: GeneModel, seen: set[str]) -> list[ScoredScan]:
    return reading.score(model.classifiers, model.manifest.preparation, seen)


def _by_modality(scans: Sequence[ScoredScan]) -> dict[Modality, Floats]:
    scores: dict[Modality, list[Floats]] = {}
    for scan in scans:
        scores.setdefault(scan.source.modality, []).append(scan.scores.probabilities)
    return {modality: np.concatenate(each) for modality, each in scores.items()}


def _ranked(classes: tuple[str, ...], probabilities: Floats) -> dict[str, float]:
    return {
        classes[index]: float(probabilities[index]) for index in np.argsort(-probabilities, kind="stable")
    }


def _conformal_set(
    probabilities: dict[str, float], calibration: GeneCalibration | None, visits: int, are_all_visits: bool
) -> ConformalSet | None:
    if calibration is None or calibration.set_threshold is None:
        return None
    most = calibration.visits
    members = in_set(np.array(list(probabilities.values())), calibration.set_threshold)
    return ConformalSet(
        genes=tuple(gene for gene, is_member in zip(probabilities, members, strict=True) if is_member),
        coverage=calibration.coverage,
        calibration_patients=calibration.patients,
        calibration_visits=most,
        visits_match=visits == most or (are_all_visits and (most is None or visits < most)),
    )
