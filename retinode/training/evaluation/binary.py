"""The screener and the quality gate: two classes, and a threshold on the second one's score."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from retinode.manifest import GeneManifest
from retinode.training.evaluation import page, plots
from retinode.training.evaluation.bootstrap import Estimate, bootstrap, mean, shares
from retinode.training.evaluation.cases import Cases
from retinode.training.evaluation.metrics import curve_areas
from retinode.training.evaluation.page import Cell
from retinode.training.evaluation.results import Part, Table


def overall(cases: Cases) -> Table:
    truth, passed, scores = cases.labels == 1, _passed(cases), cases.probabilities[:, 1]
    row: dict[str, Cell] = {**_areas(cases), **_rates(cases)}
    row["positive predictive value"] = _share(cases, truth, among=passed)
    row["negative predictive value"] = _share(cases, ~truth, among=~passed)
    row["accuracy"] = _share(cases, truth == passed, among=np.ones(len(cases), bool))
    row |= bootstrap(
        lambda weights: {
            "balanced accuracy": (
                mean(passed, weights * truth[:, None]) + mean(~passed, weights * ~truth[:, None])
            )
            / 2,
            "Brier score": mean((scores - truth) ** 2, weights),
        },
        cases.families,
    )
    caption = (
        f"A score of {_thresholds(cases)} or more counts as {cases.classes[1]}. Predictive values hold only "
        f"where {truth.mean():.0%} of cases are {cases.classes[1]}, as here."
    )
    return Table("overall", "", {"served": row}, caption, transposed=True)


def in_brief(cases: Cases) -> dict[str, Cell]:
    """For one subgroup."""
    return {"cases": len(cases), **_rates(cases), "AUROC": _areas(cases)["AUROC"]}


def operating_point(cases: Cases) -> Part:
    truth, passed, scores = cases.labels == 1, _passed(cases), cases.probabilities[:, 1]
    counts = {
        name: {
            f"called {cases.classes[call]}": int(((truth == has) & (passed == call)).sum()) for call in (1, 0)
        }
        for has, name in reversed(list(enumerate(cases.classes)))
    }
    table = Table("confusion", "true class", counts)
    if truth.all() or not truth.any():
        return Part("Operating point", [table, page.text("Curves need cases of both classes.")])

    def draw(axes: Axes) -> None:
        axes.hist([scores[~truth], scores[truth]], np.linspace(0, 1, 21).tolist(), label=cases.classes)
        axes.vlines(np.unique(_threshold_of(cases)), *axes.get_ylim(), "black", ":", label="threshold")
        axes.set(xlabel="score", ylabel="cases")
        axes.legend()

    lines = {"served": (truth, scores)}
    images = [each.mean(axis=1)[:, 1] for case in cases for each in [np.concatenate([*case.images.values()])]]
    if any(len(each) > 1 for each in images):
        lines["single images"] = np.repeat(truth, [len(each) for each in images]), np.concatenate(images)
    point = float(passed[~truth].mean()), float(passed[truth].mean())
    curves = page.side_by_side(
        plots.roc_plot(lines, "ROC curve.", point),
        plots.precision_recall_plot(lines, "Precision and recall."),
    )
    spread = page.side_by_side(
        page.plot(draw, "Scores by true class."),
        plots.reliability_plot({"served": (truth, scores)}, "score", f"share that is {cases.classes[1]}"),
    )
    return Part("Operating point", [table, curves, spread])


def by_modality(cases: Cases) -> Part:
    rows = {modality.name: in_brief(cases.with_only([modality])) for modality in cases.modalities}
    return Part("By modality", [Table("by_modality", "modality", rows)] if len(rows) > 1 else [])


def _threshold_of(cases: Cases) -> NDArray[np.float64]:
    return np.array([case.model.threshold for case in cases if not isinstance(case.model, GeneManifest)])


def _thresholds(cases: Cases) -> str:
    """Each fold of a cross-validation has its own."""
    return " to ".join(f"{each:.3f}" for each in np.unique(np.quantile(_threshold_of(cases), [0, 1])))


def _passed(cases: Cases) -> NDArray[np.bool_]:
    return cases.probabilities[:, 1] >= _threshold_of(cases)


def _areas(cases: Cases) -> dict[str, Estimate]:
    return bootstrap(curve_areas(cases.probabilities[:, 1], cases.labels == 1), cases.families)


def _rates(cases: Cases) -> dict[str, Estimate]:
    truth, passed = cases.labels == 1, _passed(cases)
    return {
        "sensitivity": _share(cases, passed, among=truth),
        "specificity": _share(cases, ~passed, among=~truth),
    }


def _share(cases: Cases, hits: NDArray[np.bool_], among: NDArray[np.bool_]) -> Estimate:
    return shares({"": hits[among]}, np.array(cases.families)[among].tolist())[""]
