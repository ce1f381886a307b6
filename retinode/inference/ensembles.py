"""Eye2Gene's three means: over a modality's networks, over its images, and over the modalities."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from retinode.findings import Modality
from retinode.imaging.scans import Grey
from retinode.inference.engine import Floats, Network, run_all


@dataclass(frozen=True)
class ImageScores:
    probabilities: Floats  # [images, networks, classes]
    embeddings: Floats  # [images, features], from the first network
    attention: Floats | None = None  # [images, rows, columns], from the first network if it has any


def score_images(networks: Sequence[Network], pixels: Grey) -> ImageScores:
    outputs = run_all(networks, pixels)
    probabilities = np.concatenate([output["probabilities"] for output in outputs], axis=1)
    return ImageScores(probabilities.astype(np.float64), outputs[0]["embedding"], outputs[0].get("attention"))


def modality_mean(probabilities: Floats) -> Floats:
    """From [images, networks, classes] to [classes]."""
    per_image = probabilities.mean(axis=1)
    return np.asarray(per_image.mean(axis=0))


def patient_mean(by_modality: Mapping[Modality, Floats]) -> Floats:
    """Each modality that is present weighs the same, however many images it has."""
    return np.asarray(np.mean([modality_mean(scores) for scores in by_modality.values()], axis=0))
