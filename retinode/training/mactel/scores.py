"""Volumes scored by the code that serves them."""

from dataclasses import dataclass

import numpy as np

from retinode.findings import Figure
from retinode.inference.engine import Floats
from retinode.inference.mactel import score_volume
from retinode.inference.models import MacTelModel
from retinode.training.examples import Examples
from retinode.training.performance import share
from retinode.training.progress import track


@dataclass(frozen=True)
class Scores:
    probabilities: Floats  # [volumes, grades]
    embeddings: Floats
    severities: Floats


def score_volumes(model: MacTelModel, volumes: Examples, description: str) -> Scores:
    scored = [score_volume(volumes.pixels(row), model) for row in track(range(len(volumes)), description)]
    return Scores(
        np.array([each.probabilities for each in scored]),
        np.array([each.embedding[0] for each in scored]),
        np.array([each.severity for each in scored]),
    )


def grade_hits(probabilities: Floats, grades: np.ndarray) -> dict[str, np.ndarray]:
    error = np.abs(probabilities.argmax(axis=1) - grades)
    return {"exact grade": error == 0, "within one grade": error <= 1}


def quoted_figures(model: MacTelModel, test: Examples) -> tuple[Figure, ...]:
    if not len(test):
        return ()
    hits = grade_hits(score_volumes(model, test, "mactel test").probabilities, test.labels)
    return tuple(share(name, each, len(set(test.patients))) for name, each in hits.items())
