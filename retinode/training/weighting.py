"""How much each example counts in a loss."""

import numpy as np
from numpy.typing import NDArray

from retinode.training.examples import Indices
from retinode.training.recipes import Weighting


def example_weights(labels: Indices, patients: Indices, weighting: Weighting) -> NDArray[np.float64]:
    """Every class gets the same total, which is what the prior correction later undoes.

    By images these are Eye2Gene's weights: the largest class's number of images over each class's.
    By patients, a patient's images in a class first share one part, however often they attended.
    """
    parts = np.ones(len(labels))
    if weighting == "patients":
        pairs = np.column_stack([patients, labels])
        _, pair, images = np.unique(pairs, axis=0, return_inverse=True, return_counts=True)
        parts = images.mean() / images[pair.ravel()]
    totals = np.bincount(labels, parts)
    return np.asarray(parts * totals.max() / totals[labels])
