"""How the grade and the scale agree with the cohort's grades."""

from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np
from matplotlib.axes import Axes
from sklearn.metrics import confusion_matrix

from retinode.inference.engine import Floats
from retinode.training.evaluation import page
from retinode.training.evaluation.bootstrap import Estimate, Values, Weights, bootstrap, ratio, shares
from retinode.training.evaluation.results import Part, Table
from retinode.training.mactel.scores import grade_hits
from retinode.training.mactel.volumes import ScoredVolumes

SAMPLED_PAIRS = 100  # for each combination of grades, as in the paper


def accuracy(volumes: ScoredVolumes) -> dict[str, Estimate]:
    rows = volumes.graded
    return shares(grade_hits(volumes.probabilities[rows], volumes.grades[rows]), _families(volumes))


def correlations(volumes: ScoredVolumes) -> dict[str, Estimate]:
    """Spearman's, with the grades."""
    rows = volumes.graded
    scales = {
        "severity": volumes.severities,
        "PCA severity": volumes.pca_severities,
        "expected grade": volumes.expected_grades,
    }

    def metrics(weights: Weights) -> dict[str, Values]:
        return {name: spearman(each[rows], volumes.grades[rows], weights) for name, each in scales.items()}

    return bootstrap(metrics, _families(volumes))


def spearman(first: np.ndarray, second: np.ndarray, weights: Weights) -> Values:
    """In each resample, as if every row were repeated as often as it was drawn."""

    def centred_ranks(values: np.ndarray) -> Weights:
        order = np.argsort(values, kind="stable")
        below = np.vstack([np.zeros(weights.shape[1]), weights[order].cumsum(axis=0)])
        start, end = (below[np.searchsorted(values[order], values, side)] for side in ("left", "right"))
        return np.asarray((start + end - below[-1]) / 2)

    x, y = centred_ranks(first), centred_ranks(second)
    xy, xx, yy = ((weights * a * b).sum(axis=0) for a, b in ((x, y), (x, x), (y, y)))
    return ratio(xy, np.sqrt(xx * yy))


def by_grade(volumes: ScoredVolumes) -> Part:
    rows, classes = volumes.graded, volumes.classes
    grades, severities = volumes.grades[rows], volumes.severities[rows]
    named = volumes.probabilities[rows].argmax(axis=1)
    counts = confusion_matrix(grades, named, labels=range(len(classes))).tolist()
    confusion = {
        name: {f"named {other}": count for other, count in zip(classes, row, strict=True)}
        for name, row in zip(classes, counts, strict=True)
    }

    def draw(axes: Axes) -> None:
        present = np.unique(grades)
        axes.boxplot([severities[grades == each] for each in present], positions=present, showfliers=False)
        axes.plot(
            grades + np.random.default_rng(0).uniform(-0.15, 0.15, len(rows)), severities, ".", alpha=0.4
        )
        axes.set_xticks(range(len(classes)), classes)
        axes.set(xlabel="grade", ylabel="severity", ylim=(-3, 103))

    table = Table("confusion", "true grade", confusion, "Volumes by true grade and the grade named first.")
    return Part(
        "By grade", [table, page.plot(draw, "Each volume's severity, by its true grade.", (6.5, 3.5))]
    )


def consistency(volumes: ScoredVolumes) -> Part:
    """The paper's experiment: differences in severity within random pairs, for each two grades."""
    differences, classes = dict(_sampled_differences(volumes)), volumes.classes
    if not differences:
        return Part("Consistency", [])
    rows: dict[str, dict[str, page.Cell]] = {
        f"{classes[milder]} against {classes[worse]}": {
            "mean difference": float(each.mean()),
            "standard deviation": float(each.std()),
            "share in order": float((each < 0).mean()) if milder < worse else None,
        }
        for (milder, worse), each in differences.items()
    }

    def draw(axes: Axes) -> None:
        count = len(classes)
        for (milder, worse), each in differences.items():
            cell = axes.inset_axes((milder / count, 1 - (worse + 1) / count, 0.92 / count, 0.8 / count))
            cell.hist(each, np.linspace(-100, 100, 42).tolist(), color=page.COLOURS[milder == worse])
            cell.axvline(0, color=page.MUTED, linewidth=0.8)
            cell.set(xlim=(-100, 100), xticks=[], yticks=[])
            cell.spines["left"].set_visible(False)
        axes.set(xlim=(0, count), ylim=(count, 0), xlabel="first volume's grade", ylabel="second's grade")
        axes.set_xticks(np.arange(count) + 0.46, classes)
        axes.set_yticks(np.arange(count) + 0.6, classes)
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)

    caption = (
        f"The first volume's severity minus the second's, from –100 to 100, in {SAMPLED_PAIRS} random pairs. "
        "A consistent scale centres on the grey zero within a grade, and moves left as the grades part."
    )
    return Part("Consistency", [page.plot(draw, caption, (8, 5)), Table("consistency", "grades", rows)])


def _sampled_differences(volumes: ScoredVolumes) -> Iterator[tuple[tuple[int, int], Floats]]:
    rng = np.random.default_rng(0)
    for pair in combinations_with_replacement(np.unique(volumes.grades[volumes.graded]).tolist(), 2):
        first, second = (volumes.severities[volumes.grades == grade] for grade in pair)
        one, other = (rng.integers(len(each), size=SAMPLED_PAIRS) for each in (first, second))
        if pair[0] == pair[1]:
            if len(first) < 2:
                continue
            other = (one + rng.integers(1, len(first), size=SAMPLED_PAIRS)) % len(first)  # never itself
        yield pair, first[one] - second[other]


def _families(volumes: ScoredVolumes) -> list[str]:
    cohort = volumes.cohort
    return [cohort.family_of[cohort.entries[row].patient] for row in volumes.graded]
