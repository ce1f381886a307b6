"""Held-out patients, scored with the code that serves them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Self

import numpy as np
from numpy.typing import NDArray

from retinode.bundle import Bundle
from retinode.findings import Modality
from retinode.inference.calibration import Labels, in_set
from retinode.inference.engine import Engine, Floats
from retinode.inference.ensembles import patient_mean
from retinode.inference.models import Classifier
from retinode.manifest import (
    QUALITY_CLASSES,
    SCREENER_CLASSES,
    GeneCalibration,
    GeneManifest,
    QualityManifest,
    ScreenerManifest,
    combination,
)
from retinode.training.cohort.prepared import Cohort
from retinode.training.cohort.scans import Entry
from retinode.training.evaluation.metrics import ranks
from retinode.training.progress import track
from retinode.training.scoring import score_examples, served

ImageModel = GeneManifest | ScreenerManifest | QualityManifest


@dataclass(frozen=True, eq=False)
class ScoredScan:
    entry: Entry
    probabilities: Floats  # [images, networks, classes]
    embeddings: Floats
    is_unfamiliar: bool


@dataclass(frozen=True, eq=False)
class Case:
    """A patient; for the quality gate, one scan."""

    family: str
    scans: tuple[ScoredScan, ...]
    model: ImageModel  # the one that scored it: in cross-validation, each fold has its own

    @property
    def patient(self) -> str:
        return self.scans[0].entry.patient

    @property
    def label(self) -> str:
        return self.scans[0].entry.label

    @cached_property
    def images(self) -> dict[Modality, Floats]:
        found = defaultdict(list)
        for scan in self.scans:
            found[scan.entry.modality].append(scan.probabilities)
        return {modality: np.concatenate(each) for modality, each in found.items()}

    @property
    def calibrations(self) -> Mapping[str, GeneCalibration]:
        return self.model.calibrations if isinstance(self.model, GeneManifest) else {}

    @cached_property
    def probabilities(self) -> Floats:
        return served(self.images, self.calibrations)

    @property
    def calibration(self) -> GeneCalibration | None:
        return self.calibrations.get(combination(self.images))

    @property
    def set_threshold(self) -> float | None:
        return self.calibration.set_threshold if self.calibration else None


@dataclass(frozen=True, eq=False)
class Cases:
    classes: tuple[str, ...]
    members: tuple[Case, ...]

    def __iter__(self) -> Iterator[Case]:
        return iter(self.members)

    def __len__(self) -> int:
        return len(self.members)

    def where(self, keep: Callable[[Case], object]) -> Self:
        return replace(self, members=tuple(filter(keep, self.members)))

    def listed(self) -> Self:
        return self.where(lambda case: case.label in self.classes)

    def unlisted(self) -> Self:
        return self.where(lambda case: case.label not in self.classes)

    def with_sets(self) -> Self:
        return self.where(lambda case: case.set_threshold is not None)

    def with_only(self, modalities: Collection[Modality]) -> Self:
        """Those who have all of these modalities, as if they had no other."""
        members = (
            replace(case, scans=tuple(scan for scan in case.scans if scan.entry.modality in modalities))
            for case in self
            if set(modalities) <= set(case.images)
        )
        return replace(self, members=tuple(members))

    @property
    def modalities(self) -> list[Modality]:
        return [modality for modality in Modality if any(modality in case.images for case in self)]

    @property
    def families(self) -> list[str]:
        return [case.family for case in self]

    @cached_property
    def labels(self) -> Labels:
        return np.array([self.classes.index(case.label) for case in self], np.int64)

    @cached_property
    def raw(self) -> Floats:
        """The paper's plain mean."""
        return np.reshape([patient_mean(case.images) for case in self], (-1, len(self.classes)))

    @cached_property
    def probabilities(self) -> Floats:
        """As a report gives them."""
        return np.reshape([case.probabilities for case in self], (-1, len(self.classes)))

    @property
    def sets(self) -> NDArray[np.bool_]:
        """Of cases `with_sets`."""
        sets = [in_set(case.probabilities, case.set_threshold or 0) for case in self]
        return np.reshape(sets, (-1, len(self.classes)))

    @cached_property
    def ranks(self) -> Labels:
        return ranks(self.probabilities, self.labels)


def classes_of(model: ImageModel) -> tuple[str, ...]:
    if isinstance(model, GeneManifest):
        return model.classes
    return SCREENER_CLASSES if isinstance(model, ScreenerManifest) else QUALITY_CLASSES


def score_cases(bundle: Bundle, model: ImageModel, cohort: Cohort) -> Cases:
    """`cohort` holds only modalities that the model reads."""
    engine, by_patient = Engine.choose(), defaultdict(list)
    for modality in cohort.modalities:
        classifier = Classifier.load(bundle, model.ensembles[modality], engine)
        for scan in _score_scans(classifier, cohort, modality):
            by_patient[scan.entry.patient].append(scan)
    cases = (
        Case(cohort.family_of[patient], tuple(group), model)
        for patient, scans in sorted(by_patient.items())
        for group in (zip(scans) if isinstance(model, QualityManifest) else [scans])
    )
    return Cases(classes_of(model), tuple(cases))


def _score_scans(classifier: Classifier, cohort: Cohort, modality: Modality) -> Iterator[ScoredScan]:
    entries = [entry for entry in cohort.entries if entry.modality is modality]
    patients = [tuple(each) for _, each in groupby(entries, key=lambda entry: entry.patient)]
    for own in track(patients, f"scoring {modality.name}"):
        scored = score_examples(classifier.networks, replace(cohort, entries=own).examples(modality, ()))
        ends = np.cumsum([len(entry.images) for entry in own])[:-1]
        for entry, probabilities, embeddings in zip(
            own, np.split(scored.probabilities, ends), np.split(scored.embeddings, ends), strict=True
        ):
            is_far = classifier.references is not None and classifier.references.are_far_from(embeddings)
            yield ScoredScan(entry, probabilities, embeddings, is_far)
