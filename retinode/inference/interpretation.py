"""What may help a reader to weigh a shortlist: similar reference cases, and where a network attended."""

from collections.abc import Iterator, Sequence

import numpy as np

from retinode.findings import AttentionMap, Modality, SimilarCase
from retinode.inference.models import GeneModel
from retinode.inference.reading import ScoredScan

SIMILAR_CASES = 3


def similar_cases(scans: Sequence[ScoredScan], model: GeneModel) -> Iterator[SimilarCase]:
    """Per modality, since each has its own embedding and their similarities cannot be compared."""
    for modality, classifier in model.classifiers.items():
        embeddings = [scan.scores.embeddings for scan in scans if scan.source.modality == modality]
        if classifier.references and embeddings:
            for label, similarity in classifier.references.nearest(np.concatenate(embeddings), SIMILAR_CASES):
                yield SimilarCase(
                    modality=modality, gene=model.manifest.classes[label], similarity=similarity
                )


def attention_maps(scans: Sequence[ScoredScan]) -> Iterator[AttentionMap]:
    for scan in scans:
        if scan.source.modality is Modality.FAF and scan.scores.attention is not None:
            (weights,) = scan.scores.attention.astype(np.float64)
            if weights.max() > 0:
                shares = (weights / weights.max()).clip(0, 1).round(3)
                yield AttentionMap(eye=scan.source.eye, image=scan.source.images[0], weights=shares.tolist())
