"""Examples scored by a bundle's graphs, with the code that serves them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from retinode.findings import Modality
from retinode.inference.calibration import calibrate
from retinode.inference.engine import Floats, Network
from retinode.inference.ensembles import patient_mean, score_images
from retinode.manifest import GeneCalibration, combination
from retinode.training.examples import UNLISTED, Examples, Indices

BATCH_SIZE = 32


@dataclass(frozen=True)
class Scored:
    probabilities: Floats  # [examples, networks, classes]
    embeddings: Floats
    labels: Indices
    patients: Indices

    def by_patient(self) -> dict[int, Floats]:
        """The probabilities of each patient who has a class."""
        rows = self.rows_by_patient()
        return {patient: self.probabilities[rows[patient]] for patient in self.label_of()}

    def rows_by_patient(self) -> dict[int, list[int]]:
        rows: dict[int, list[int]] = {}
        for row, patient in enumerate(self.patients.tolist()):
            rows.setdefault(patient, []).append(row)
        return rows

    def label_of(self) -> dict[int, int]:
        """The class of each patient who has one."""
        listed = self.labels != UNLISTED
        return dict(zip(self.patients[listed].tolist(), self.labels[listed].tolist(), strict=True))


@dataclass(frozen=True)
class ScoredPatients:
    scores: Floats  # [patients, classes]
    labels: Indices


def score_examples(networks: Sequence[Network], examples: Examples) -> Scored:
    batches = [
        score_images(networks, examples.pixels(slice(start, start + BATCH_SIZE)))
        for start in range(0, len(examples), BATCH_SIZE)
    ] or [score_images(networks, np.zeros((1, *examples.shape), np.uint8))]  # for the shapes alone
    return Scored(
        np.concatenate([batch.probabilities for batch in batches])[: len(examples)],
        np.concatenate([batch.embeddings for batch in batches])[: len(examples)],
        examples.labels,
        examples.patients,
    )


def patient_scores(images: Mapping[Modality, Scored]) -> ScoredPatients:
    """The raw mean of each patient who has every one of these modalities."""
    by_modality = {modality: scored.by_patient() for modality, scored in images.items()}
    first = next(iter(images.values()))
    label_of = first.label_of()
    patients = [patient for patient in label_of if all(patient in each for each in by_modality.values())]
    scores = [
        patient_mean({modality: each[patient] for modality, each in by_modality.items()})
        for patient in patients
    ]
    labels = np.array([label_of[patient] for patient in patients], np.int64)
    return ScoredPatients(np.reshape(scores, (len(patients), first.probabilities.shape[-1])), labels)


def served(images: Mapping[Modality, Floats], calibrations: Mapping[str, GeneCalibration]) -> Floats:
    """A patient's probabilities in a report: calibrated, if their combination of modalities is."""
    raw, calibration = patient_mean(images), calibrations.get(combination(images))
    return calibrate(raw, calibration) if calibration else raw
