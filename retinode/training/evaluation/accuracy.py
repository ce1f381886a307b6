"""How well a gene model ranks: overall, by class, and for patients whose gene it does not know."""

import numpy as np

from retinode.findings import SHORTLIST_LENGTH
from retinode.inference.engine import Floats
from retinode.training.evaluation import page, plots
from retinode.training.evaluation.bootstrap import Estimate, bootstrap, exact, shares
from retinode.training.evaluation.cases import Cases
from retinode.training.evaluation.metrics import classification_metrics, curve_areas, ranks, top_ks
from retinode.training.evaluation.page import Cell
from retinode.training.evaluation.results import Part, Table
from retinode.training.performance import quoted_ks


def overall(cases: Cases) -> Table:
    trained = cases.members[0].model.class_patients
    counts = np.array([trained.get(name, 0) for name in cases.classes])
    if not counts.any():
        counts = np.bincount(cases.labels, minlength=len(cases.classes))
    commonest = [cases.classes[each] for each in np.argsort(-counts, kind="stable")[:SHORTLIST_LENGTH]]
    scores = {
        "served": cases.probabilities,
        "raw mean": cases.raw,
        "baseline": np.tile(counts / counts.sum(), (len(cases), 1)),
    }
    rows = {name: _metrics(cases, each) for name, each in scores.items()}
    for name in ("balanced accuracy", "MAP"):  # one over the number of classes, whoever the patients are
        rows["baseline"][name] = Estimate(rows["baseline"][name].value)
    return Table(
        "overall",
        "",
        rows,
        "Served: what a report gives, calibrated where the bundle is. Raw mean: before calibration. "
        f"Baseline: naming the commonest classes {'in training' if trained else 'among these patients'} for "
        f"everyone ({', '.join(commonest)}). A lower Brier score is better.",
        transposed=True,
    )


def _metrics(cases: Cases, scores: Floats) -> dict[str, Estimate]:
    rank = ranks(scores, cases.labels)
    found = {f"top-{k} accuracy": rank <= k for k in top_ks(len(cases.classes))}
    others = bootstrap(classification_metrics(scores, cases.labels), cases.families)
    return shares(found, cases.families) | others


def in_brief(cases: Cases) -> dict[str, Cell]:
    """For one subgroup."""
    found = {f"top-{k} accuracy": cases.ranks <= k for k in quoted_ks(len(cases.classes))}
    cells: dict[str, Cell] = {"patients": len(cases), **shares(found, cases.families)}
    if with_set := cases.with_sets():
        sets = with_set.sets
        cells["with a set"] = len(with_set)
        cells |= shares({"coverage": sets[np.arange(len(sets)), with_set.labels]}, with_set.families)
        cells["mean set size"] = float(sets.sum(axis=1).mean())
    return cells


def by_class(cases: Cases) -> Part:
    named, once = cases.probabilities.argmax(axis=1), np.ones((len(cases), 1))
    rows: dict[str, dict[str, Cell]] = {}
    curves = {}
    for index, name in enumerate(cases.classes):
        has, scores = cases.labels == index, cases.probabilities[:, index]
        row = rows[name] = {"patients": int(has.sum())}
        for k in quoted_ks(len(cases.classes)):
            row["recall" if k == 1 else f"in top {k}"] = exact(
                int((cases.ranks[has] <= k).sum()), int(has.sum())
            )
        row["precision"] = exact(int(has[named == index].sum()), int((named == index).sum()))
        if has.any() and not has.all():
            curves[name] = has, scores
            row |= {area: float(value[0]) for area, value in curve_areas(scores, has)(once).items()}
    table = Table("by_class", "class", rows, "Exact intervals, which count relatives as independent.")
    if len(curves) > len(page.COLOURS):
        truth, pooled = (np.concatenate(each) for each in zip(*curves.values(), strict=True))
        curves[plots.POOLED] = truth, pooled
    drawn = page.side_by_side(
        plots.roc_plot(curves, "ROC curves: each class against the rest."),
        plots.precision_recall_plot(curves, "Precision and recall: each class against the rest."),
    )
    return Part("By class", [table, *([drawn] if curves else []), plots.confusion_plot(cases)])


def unlisted_genes(listed: Cases, unlisted: Cases) -> Part:
    title = "Unlisted genes"
    if not unlisted:
        return Part(title, [page.text("Not measured: every patient here has one of the model's classes.")])
    caption = (
        "Every shortlist is wrong for a patient whose gene is unlisted, so a confident one misleads. "
        "These patients are in no other figure."
    )
    rows = {"unlisted": _confidence(unlisted), "listed": _confidence(listed)}
    return Part(title, [Table("unlisted_genes", "", rows, caption, transposed=True)])


def _confidence(cases: Cases) -> dict[str, Cell]:
    ordered = -np.sort(-cases.probabilities, axis=1)
    signs = {"first gene scores 50% or more": ordered[:, 0] >= 0.5}
    if len(cases.classes) > SHORTLIST_LENGTH:
        signs["shortlist scores 90% or more"] = ordered[:, :SHORTLIST_LENGTH].sum(axis=1) >= 0.9
    signs["flagged as unfamiliar"] = np.array(
        [any(scan.is_unfamiliar for scan in case.scans) for case in cases]
    )
    with_set = cases.with_sets()
    sizes = with_set.sets.sum(axis=1)
    small = {f"set of 1 to {SHORTLIST_LENGTH} genes": (sizes > 0) & (sizes <= SHORTLIST_LENGTH)}
    return {"patients": len(cases), **shares(signs, cases.families), **shares(small, with_set.families)}
