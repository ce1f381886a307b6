"""The plots that every classifier's page has."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix, precision_recall_curve, roc_curve

from retinode.inference.engine import Floats
from retinode.training.evaluation.cases import Cases
from retinode.training.evaluation.page import COLOURS, MUTED, Block, plot

Outcomes = Mapping[str, tuple[NDArray[np.bool_], Floats]]  # per line: what was true, and its score

POOLED = "all classes pooled"
_NUMBERED_CLASSES = 12


def roc_plot(lines: Outcomes, caption: str, point: tuple[float, float] | None = None) -> Block:
    def draw(axes: Axes) -> None:
        _unit_square(axes, "1 – specificity", "sensitivity", diagonal=True)
        for name, (truth, scores) in lines.items():
            axes.plot(*roc_curve(truth, scores)[:2], **_line_style(name, len(lines)))
        if point:
            axes.plot(*point, "o", color="black", label="operating point")
        _legend(axes, "lower right")

    return plot(draw, caption)


def precision_recall_plot(lines: Outcomes, caption: str) -> Block:
    def draw(axes: Axes) -> None:
        _unit_square(axes, "recall", "precision", diagonal=False)
        for name, (truth, scores) in lines.items():
            precision, recall, _ = precision_recall_curve(truth, scores)
            axes.plot(recall, precision, drawstyle="steps-post", **_line_style(name, len(lines)))
        _legend(axes, "lower left")

    return plot(draw, caption)


def reliability_plot(lines: Outcomes, score: str, outcome: str) -> Block:
    def draw(axes: Axes) -> None:
        _unit_square(axes, score, outcome, diagonal=True)
        for name, (truth, scores) in lines.items():
            bins = int(np.clip(len(truth) // 15, 1, 10))
            share, mean = calibration_curve(truth, scores.clip(0, 1), n_bins=bins, strategy="quantile")
            axes.plot(mean, share, "o-", markersize=4, label=name)
        _legend(axes, "upper left")

    return plot(
        draw, "Cases in groups of equal size. Scores that can be read as chances lie on the diagonal."
    )


def confusion_plot(cases: Cases) -> Block:
    named = cases.probabilities.argmax(axis=1)
    shown = np.union1d(cases.labels, named)
    counts = confusion_matrix(cases.labels, named, labels=range(len(cases.classes)))[np.ix_(shown, shown)]
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    names, is_small = [cases.classes[each] for each in shown], len(shown) <= _NUMBERED_CLASSES

    def draw(axes: Axes) -> None:
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
        axes.set_xticks(range(len(names)), names, rotation=90)
        axes.set_yticks(range(len(names)), names)
        axes.tick_params(length=0, labelsize=9 if is_small else 7)
        axes.set(xlabel="named first", ylabel="true class")
        for row, column in zip(*counts.nonzero(), strict=True):
            ink = "white" if shares[row, column] > 0.5 else "black"
            size = 9 if is_small else 6
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=ink, size=size)

    side = float(np.clip(1.5 + 0.2 * len(shown), 4, 9.5))
    return plot(
        draw, "Patients by true class and first choice, shaded by their share of the row.", (side, side)
    )


def _unit_square(axes: Axes, across: str, up: str, *, diagonal: bool) -> None:
    axes.set(xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    if diagonal:
        axes.plot([0, 1], [0, 1], ":", color=MUTED)


def _line_style(name: str, lines: int) -> dict[str, Any]:
    """Lines too many to tell apart by colour are faint and unnamed."""
    if name == POOLED:
        return {"label": name, "color": COLOURS[1], "linewidth": 2}
    return {"label": name} if lines <= len(COLOURS) else {"color": COLOURS[0], "alpha": 0.15, "linewidth": 1}


def _legend(axes: Axes, place: Literal["lower right", "lower left", "upper left"]) -> None:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc=place)
