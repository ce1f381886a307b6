"""What a network has learnt to tell apart: the paper's UMAP plots and Ward dendrogram."""

import warnings
from collections import Counter
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from scipy.cluster.hierarchy import dendrogram, ward
from sklearn.preprocessing import normalize

from retinode.inference.engine import Floats
from retinode.training.evaluation import page
from retinode.training.evaluation.cases import Cases
from retinode.training.evaluation.page import COLOURS, MUTED, Block
from retinode.training.evaluation.results import Part
from retinode.training.evaluation.subgroups import groups_of

FEWEST_IMAGES = 100  # UMAP takes many seconds to start, and a few points show nothing
_MOST_IMAGES = 4000  # from 4,096 it builds an index, which takes longer still
_PALETTE = [colour for colour in matplotlib.color_sequences["tab20"] if len(set(colour)) > 1]  # without greys


def embeddings(everyone: Cases, *, with_umap: bool) -> Part:
    """From the first network of the first modality. Two folds' networks share no space, so one is shown."""
    fold = everyone.where(lambda case: case.model is everyone.members[0].model)
    modality = fold.modalities[0]
    by_site = groups_of(fold.with_only([modality]), "site")
    images = [
        (vector, case.label, site)
        for site, cases in by_site.items()
        for case in cases
        for scan in case.scans
        for vector in scan.embeddings
    ]
    chosen = np.random.default_rng(0).permutation(len(images))[:_MOST_IMAGES]
    vectors, labels, sites = zip(*(images[index] for index in chosen), strict=True)
    points, space = normalize(np.array(vectors)), "embeddings"
    source = f"{len(points)} {modality.name} images, as one network sees them"
    if reason := _why_no_umap(len(points), with_umap):
        blocks = [page.text(f"No UMAP plot: {reason}.")]
    else:
        points, space = _umap(points), "positions in the UMAP plot"
        blocks = [_scatter(points, labels, f"UMAP of {source}, by class.")]
        if len(by_site) > 1:
            blocks.append(
                _scatter(points, sites, "By site. A site that lies apart has other patients or images.")
            )
    if len(set(labels)) > 2:
        blocks.append(
            _dendrogram(points, labels, f"Ward clustering of the classes' mean {space}, from {source}.")
        )
    return Part("Embeddings", blocks)


def _why_no_umap(images: int, is_wanted: bool) -> str | None:
    if not is_wanted:
        return "it was not asked for"
    if images < FEWEST_IMAGES:
        return f"it needs {FEWEST_IMAGES} images of one modality, and there are {images}"
    return None if find_spec("umap") else "it needs umap-learn, which comes with Retinode's `train` extra"


def _umap(unit_vectors: Floats) -> Floats:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about its optional parts and its threads
        umap = import_module("umap")
        return np.asarray(umap.UMAP(random_state=0, n_epochs=200).fit_transform(unit_vectors))


def _scatter(points: Floats, groups: Sequence[str], caption: str) -> Block:
    counts = Counter(groups)
    colours = COLOURS if len(counts) <= len(COLOURS) else [*_PALETTE[::2], *_PALETTE[1::2]]
    named = sorted(counts, key=lambda name: (-counts[name], name))[: len(colours)]
    style: dict[str, Any] = {
        "s": 16 if len(points) < 1000 else 6,
        "linewidths": 0,
        "rasterized": len(points) > 1000,
    }

    def draw(axes: Axes) -> None:
        if (rest := ~np.isin(groups, named)).any():
            axes.scatter(*points[rest].T, color=MUTED, label=f"{len(counts) - len(named)} others", **style)
        for name, colour in zip(named, colours, strict=False):
            axes.scatter(*points[np.array(groups) == name].T, color=colour, alpha=0.8, label=name, **style)
        axes.set(xticks=[], yticks=[])
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), markerscale=1.5)

    return page.plot(draw, caption, (8, 4.8))


def _dendrogram(points: Floats, labels: Sequence[str], caption: str) -> Block:
    names = sorted(set(labels))
    tree = ward([points[np.array(labels) == name].mean(axis=0) for name in names])

    def draw(axes: Axes) -> None:
        dendrogram(
            tree,
            labels=names,
            ax=axes,
            leaf_rotation=90,
            leaf_font_size=7,
            link_color_func=lambda _: COLOURS[0],
        )
        axes.set(ylabel="distance")

    return page.plot(draw, caption, (float(np.clip(0.3 * len(names), 4.6, 9.5)), 3.5))
