"""A cohort's volumes with what a bundle makes of them."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from retinode.findings import Modality
from retinode.inference.engine import Floats
from retinode.inference.models import MacTelModel
from retinode.training.cohort.prepared import Cohort
from retinode.training.cohort.scans import Entry
from retinode.training.examples import UNLISTED, Indices
from retinode.training.mactel.scores import score_volumes


@dataclass(frozen=True)
class ScoredVolumes:
    """Every array has a row for each of the cohort's entries."""

    cohort: Cohort
    classes: tuple[str, ...]
    grades: Indices
    probabilities: Floats
    severities: Floats
    pca_severities: Floats
    plane: Floats

    @classmethod
    def score(cls, model: MacTelModel, cohort: Cohort) -> Self:
        classes = model.manifest.classes
        examples = cohort.examples(Modality.OCT, classes)
        scores = score_volumes(model, examples, "scoring volumes")
        mapped = model.scale(scores.embeddings)
        return cls(
            cohort,
            classes,
            examples.labels,
            scores.probabilities,
            scores.severities,
            mapped["pca_severity"],
            mapped["plane"],
        )

    @property
    def graded(self) -> Indices:
        return np.flatnonzero(self.grades != UNLISTED)

    @property
    def expected_grades(self) -> Floats:
        return np.asarray(self.probabilities @ np.arange(len(self.classes)))


def name_of(entry: Entry, cohort: Cohort) -> str:
    """A volume's file, as the cohort's sheet would name it."""
    return Path(os.path.relpath(entry.path, cohort.sheet.path.parent)).as_posix()
