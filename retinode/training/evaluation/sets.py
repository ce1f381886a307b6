"""Calibration as measured: reliability, and the served LAC sets beside APS and RAPS."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from retinode.findings import SHORTLIST_LENGTH
from retinode.inference.calibration import MIN_CALIBRATION_PATIENTS, Labels, fit_set_threshold, in_set
from retinode.inference.engine import Floats
from retinode.training.cohort.splitting import shuffled
from retinode.training.evaluation import page, plots
from retinode.training.evaluation.accuracy import in_brief
from retinode.training.evaluation.bootstrap import shares
from retinode.training.evaluation.card import describe_calibration
from retinode.training.evaluation.cases import Cases
from retinode.training.evaluation.page import Block, Cell
from retinode.training.evaluation.results import Part, Table

Conformity = Callable[[Floats], Floats]  # from probabilities; a set holds the classes that conform enough
Sets = NDArray[np.bool_]

_COMPARED_AT = 0.9
_COVERAGES = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99)


def adaptive(probabilities: Floats, penalty: float = 0, free: int = SHORTLIST_LENGTH) -> Floats:
    """APS (Romano, Sesia and Candès 2020), randomised. With a penalty on each class beyond the first
    `free`, RAPS (Angelopoulos and others 2021)."""
    order = np.argsort(-probabilities, axis=1, kind="stable")
    place = np.argsort(order, axis=1)
    mass = np.take_along_axis(np.take_along_axis(probabilities, order, axis=1).cumsum(axis=1), place, axis=1)
    draws = np.random.RandomState(0).uniform(size=(len(probabilities), 1))
    return np.asarray(draws * probabilities - mass - penalty * np.maximum(place + 1 - free, 0))


METHODS: dict[str, Conformity] = {"LAC": np.asarray, "APS": adaptive, "RAPS": partial(adaptive, penalty=0.01)}


def conformal_sets(
    conformity: Conformity, known: Floats, labels: Labels, new: Floats, coverage: float
) -> Sets | None:
    """For `new` patients, from the probabilities of `known` ones. None if those are too few."""
    threshold = fit_set_threshold(conformity(known)[np.arange(len(labels)), labels], coverage)
    return None if threshold is None else in_set(conformity(new), threshold)


def calibration(cases: Cases, validation: Cases) -> Part:
    lines = {"raw mean": cases.raw}
    if any(case.calibration for case in cases):
        lines["served"] = cases.probabilities
    outcomes = {name: (each.argmax(axis=1) == cases.labels, each.max(axis=1)) for name, each in lines.items()}
    reliability = plots.reliability_plot(outcomes, "score of the first choice", "share in which it is right")
    compared, drawn = _compare_methods(cases, validation)
    return Part("Calibration", [*_as_served(cases), page.side_by_side(reliability, *drawn), compared])


def _as_served(cases: Cases) -> list[Block | Table]:
    items: list[Block | Table] = []
    if uncalibrated := cases.where(lambda case: not case.calibration):
        words = f"{len(uncalibrated)} of {len(cases)} patients get model scores"
        items.append(page.caution(f"{words}: the bundle has no calibration for their modalities."))
    if with_set := cases.with_sets():
        row = {
            name: cell for name, cell in in_brief(with_set).items() if not name.startswith(("top", "with"))
        }
        row |= shares({"empty": with_set.sets.sum(axis=1) == 0}, with_set.families)
        items.append(
            Table("served_sets", "", {"served sets": row}, "Coverage: the set holds the true class.")
        )
    else:
        items.append(page.text("No patient gets a prediction set, so no coverage is claimed."))
    if fitted := cases.members[0].calibrations:
        notes = (page.text(f"{name}: {describe_calibration(each)}.") for name, each in fitted.items())
        items.append(page.folded(f"How the {_whose(cases)} was calibrated", *notes))
    return items


def _whose(cases: Cases) -> str:
    return "bundle" if all(case.model is cases.members[0].model for case in cases) else "first fold's bundle"


def _compare_methods(cases: Cases, validation: Cases) -> tuple[Block | Table, list[Block]]:
    if len(validation) >= MIN_CALIBRATION_PATIENTS:
        pairs, source = [(validation, cases)], f"on {len(validation)} validation patients"
    else:
        half = set(shuffled(sorted(set(cases.families)), 0)[::2])
        one, other = (
            cases.where(lambda case: case.family in half),
            cases.where(lambda case: case.family not in half),
        )
        pairs, source = [(one, other), (other, one)], "on each half of these families, for the other half"
    labels = np.concatenate([new.labels for _, new in pairs])
    families = [family for _, new in pairs for family in new.families]
    sets = {
        name: {aim: found for aim in _COVERAGES if (found := _pooled(method, pairs, aim)) is not None}
        for name, method in METHODS.items()
    }
    if not sets["LAC"]:
        need = f"{MIN_CALIBRATION_PATIENTS} validation patients, or twice as many test patients"
        return page.text(f"Comparing LAC with APS and RAPS needs {need}."), []

    def covered(found: Sets) -> Sets:
        return np.asarray(found[np.arange(len(labels)), labels])

    def draw(axes: Axes) -> None:
        for name, by_aim in sets.items():
            sizes = [found.sum(axis=1).mean() for found in by_aim.values()]
            axes.plot(
                sizes, [covered(found).mean() for found in by_aim.values()], "o-", markersize=3, label=name
            )
        axes.set(xlabel="mean set size", ylabel="coverage")
        axes.legend(loc="lower right")

    rows: dict[str, dict[str, Cell]] = {
        name: {
            **shares({"coverage": covered(by_aim[_COMPARED_AT])}, families),
            "mean set size": float(by_aim[_COMPARED_AT].sum(axis=1).mean()),
        }
        for name, by_aim in sets.items()
    }
    caption = (
        f"{_COMPARED_AT:.0%} sets with one threshold for all modalities, fitted {source}. Reports use LAC."
    )
    return Table("conformal_methods", "method", rows, caption), [
        page.plot(draw, "Coverage against set size.")
    ]


def _pooled(method: Conformity, pairs: Sequence[tuple[Cases, Cases]], coverage: float) -> Sets | None:
    found = [
        conformal_sets(method, known.probabilities, known.labels, new.probabilities, coverage)
        for known, new in pairs
    ]
    made = [each for each in found if each is not None]
    return np.concatenate(made) if len(made) == len(found) else None
