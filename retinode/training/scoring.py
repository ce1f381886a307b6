"""Examples scored by a bundle's graphs, with the code that serves them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from retinode.findings import Modality
from retinode.inference.engine import Floats, Network
from retinode.inference.ensembles import patient_mean, score_images
from retinode.training.examples import UNLISTED, Examples, Indices

BATCH_SIZE = 32


@dataclass(frozen=True)
class Scored:
    probabilities: Floats  # [examples, networks, classes]
    embeddings: Floats
    labels: Indices
    patients: Indices

    def by_patient(self) -> dict[int, Floats]:
        return {patient: self.probabilities[self.patients == patient] for patient in self.label_of()}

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
    ]
    return Scored(
        np.concatenate([batch.probabilities for batch in batches]),
        np.concatenate([batch.embeddings for batch in batches]),
        examples.labels,
        examples.patients,
    )


def score_volumes(views: Network, head: Network, volumes: Examples) -> Scored:
    outputs = [head(views(volumes.pixels(index))["features"][None]) for index in range(len(volumes))]
    return Scored(
        np.stack([each["probabilities"] for each in outputs]),
        np.concatenate([each["embedding"] for each in outputs]),
        volumes.labels,
        volumes.patients,
    )


def patient_scores(images: Mapping[Modality, Scored]) -> ScoredPatients:
    """The raw mean of each patient who has every one of these modalities."""
    by_modality = {modality: scored.by_patient() for modality, scored in images.items()}
    label_of = next(iter(images.values())).label_of()
    patients = [patient for patient in label_of if all(patient in each for each in by_modality.values())]
    scores = [
        patient_mean({modality: each[patient] for modality, each in by_modality.items()})
        for patient in patients
    ]
    return ScoredPatients(np.array(scores), np.array([label_of[patient] for patient in patients], np.int64))
