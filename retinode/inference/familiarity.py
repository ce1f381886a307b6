"""Whether a scan is like the training data, by the cosine distance to its nearest reference case."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from retinode.bundle import Bundle, add_file
from retinode.inference.calibration import Labels
from retinode.inference.engine import Floats
from retinode.manifest import Familiarity

USUAL_MARGIN = 1.5  # a few held-out scans understate how far ordinary ones can lie


@dataclass(frozen=True)
class References:
    embeddings: Floats
    labels: Labels
    max_distance: float

    @classmethod
    def load(cls, bundle: Bundle, familiarity: Familiarity) -> Self:
        with np.load(io.BytesIO(bundle.read(familiarity.references)), allow_pickle=False) as arrays:
            return cls(_unit(arrays["embeddings"]), arrays["labels"], familiarity.max_distance)

    def distances(self, embeddings: Floats) -> Floats:
        return np.asarray(1 - (_unit(embeddings) @ self.embeddings.T).max(axis=1))

    def nearest(self, embeddings: Floats, count: int) -> list[tuple[int, float]]:
        """The label and cosine similarity of the cases that are most like any of these images."""
        similarities = (_unit(embeddings) @ self.embeddings.T).max(axis=0).clip(-1, 1)
        best = np.argsort(-similarities, kind="stable")[:count]
        return [(int(self.labels[index]), float(similarities[index])) for index in best]

    def are_far_from(self, embeddings: Floats) -> bool:
        """Judges one scan, by the median of its images."""
        return bool(np.median(self.distances(embeddings)) > self.max_distance)


def fit_familiarity(
    folder: Path,
    name: str,
    references: Floats,
    labels: Labels,
    held_out: Floats,
    quantile: float = 0.995,
    margin: float = USUAL_MARGIN,
) -> Familiarity:
    """Store training embeddings, and allow `margin` times the distance of most held-out ones."""
    stored = _unit(references).astype(np.float16)
    distances = References(_unit(stored), labels, 0).distances(held_out)
    content = io.BytesIO()
    np.savez(content, embeddings=stored, labels=labels.astype(np.int16))
    return Familiarity(
        references=add_file(folder, f"{name}-references.npz", content.getvalue()),
        max_distance=margin * float(np.quantile(distances, quantile)),
    )


def _unit(vectors: Floats) -> Floats:
    wide = vectors.astype(np.float32)
    return np.asarray(wide / np.maximum(np.linalg.norm(wide, axis=1, keepdims=True), 1e-12))
