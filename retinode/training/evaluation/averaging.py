"""What each of the ensemble's means adds: over networks, images and modalities."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import product

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from retinode.findings import Modality
from retinode.inference.engine import Floats
from retinode.inference.ensembles import modality_mean, patient_mean
from retinode.manifest import combination
from retinode.training.calibration import modality_combinations
from retinode.training.evaluation import page
from retinode.training.evaluation.accuracy import in_brief
from retinode.training.evaluation.bootstrap import Estimate, bootstrap, ratio, shares
from retinode.training.evaluation.cases import Case, Cases
from retinode.training.evaluation.metrics import ranks
from retinode.training.evaluation.page import Block, Cell
from retinode.training.evaluation.results import Part, Table
from retinode.training.performance import quoted_ks

Images = Mapping[Modality, Floats]  # each [images, networks, classes]

_DRAWS = 10
_WEIGHTS = np.arange(11) / 10


def by_modality(cases: Cases, validation: Cases) -> Part:
    subsets = {combination(each): cases.with_only(each) for each in modality_combinations(cases.modalities)}
    caption = "Every patient who has these modalities, served as if they had no other."
    rows = {name: in_brief(each) for name, each in subsets.items() if each}
    items: list[Block | Table] = [Table("by_modality", "modalities", rows, caption)]
    if len(cases.modalities) > 1:
        why = "The search for modality weights needs the bundle's validation patients in the cohort."
        items.append(modality_weights(cases, validation) if validation else page.text(why))
    return Part("By modality", items)


def modality_weights(test: Cases, validation: Cases) -> Table:
    """The paper's grid search. Of weights that do equally well, the most even win."""
    modalities, k = test.modalities, quoted_ks(len(test.classes))[-1]
    finders = {"validation": _finder(validation, modalities, k), "test": _finder(test, modalities, k)}
    grid = [np.array(each) for each in product(_WEIGHTS, repeat=len(modalities)) if any(each)]
    best = max(grid, key=lambda weights: (finders["validation"](weights).sum(), weights.min(), weights.sum()))
    rows: dict[str, dict[str, Cell]] = {}
    for name, weights in {"equal": np.ones(len(modalities)), "searched": best}.items():
        rows[name] = {modality.name: float(each) for modality, each in zip(modalities, weights, strict=True)}
        for (part, find), cases in zip(finders.items(), (validation, test), strict=True):
            rows[name] |= shares({f"{part} top-{k}": find(weights)}, cases.families)
    caption = (
        f"Weights for the raw mean, searched in steps of 0.1 on {len(validation)} validation patients. "
        "Only the test column is a fair comparison. Reports always weigh modalities equally."
    )
    return Table("modality_weights", "weights", rows, caption)


def _finder(cases: Cases, modalities: list[Modality], k: int) -> Callable[[Floats], NDArray[np.bool_]]:
    absent = np.zeros(len(cases.classes))
    means = np.array(
        [
            [modality_mean(case.images[each]) if each in case.images else absent for each in modalities]
            for case in cases
        ]
    )

    def found(weights: Floats) -> NDArray[np.bool_]:
        scores = weights @ means
        return np.asarray((ranks(scores, cases.labels) <= k) & scores.any(axis=1))

    return found


def ensembles(cases: Cases) -> Part:
    subsets = {modality.name: cases.with_only([modality]) for modality in cases.modalities}
    if len(subsets) > 1:
        subsets["all"] = cases
    measured = {
        name: {level: _accuracy(each, scores) for level, scores in _LEVELS.items()}
        for name, each in subsets.items()
    }
    items: list[Block | Table] = [
        Table(
            f"ensembles_top_{k}",
            f"top-{k} accuracy",
            {name: {level: each[str(k)] for level, each in row.items()} for name, row in measured.items()},
            "Raw scores. A single network's figure is the mean over the ensemble's networks.",
        )
        for k in quoted_ks(len(cases.classes))
    ]
    return Part("Networks and images", [*items, *_by_image_count(cases)])


def _each_network(images: Images) -> Floats:
    count = min(each.shape[1] for each in images.values())
    return np.array(
        [patient_mean({name: each[:, [n]] for name, each in images.items()}) for n in range(count)]
    )


_LEVELS: dict[str, Callable[[Images], Floats]] = {
    "one network, one image": lambda images: np.concatenate(
        [np.concatenate(each) for each in images.values()]
    ),
    "ensemble, one image": lambda images: np.concatenate([each.mean(axis=1) for each in images.values()]),
    "one network, patient": _each_network,
    "ensemble, patient": lambda images: patient_mean(images)[np.newaxis],
}


def _accuracy(cases: Cases, predictions: Callable[[Images], Floats]) -> dict[str, Estimate]:
    """By k, over every prediction that each patient gives."""
    ranked = []
    for case, label in zip(cases, cases.labels, strict=True):
        scores = predictions(case.images)
        ranked.append(ranks(scores, np.full(len(scores), label)))
    counts = np.array([len(each) for each in ranked])
    hits = {str(k): np.array([(each <= k).sum() for each in ranked]) for k in quoted_ks(len(cases.classes))}
    return bootstrap(
        lambda weights: {k: ratio(each @ weights, counts @ weights) for k, each in hits.items()},
        cases.families,
    )


def _by_image_count(cases: Cases) -> list[Block | Table]:
    """The same patients at every count, since those with more images may be easier."""
    most = int(np.median([_image_count(case) for case in cases]))
    if most < 2:
        return []
    enough, rng = cases.where(lambda case: _image_count(case) >= most), np.random.default_rng(0)
    counts = sorted({*(2**power for power in range(most.bit_length())), most})
    rows = {}
    for count in counts:
        found = _accuracy(enough, partial(_drawn, count=count, rng=rng))
        rows[str(count)] = {f"top-{k} accuracy": each for k, each in found.items()}

    def draw(axes: Axes) -> None:
        for measure in rows["1"]:
            axes.plot(
                counts,
                np.array([row[measure].value for row in rows.values()]),
                "o-",
                markersize=4,
                label=measure,
            )
        axes.set_xscale("log")
        axes.set_xticks(counts, list(rows))
        axes.minorticks_off()
        axes.set(xlabel="images per patient", ylim=(0, 1.02))
        axes.legend(loc="lower right")

    caption = f"Images drawn at random, {_DRAWS} times, from the {len(enough)} patients with {most} or more."
    return [
        Table("by_image_count", "images", rows, caption),
        page.plot(draw, "Accuracy against images read."),
    ]


def _image_count(case: Case) -> int:
    return sum(map(len, case.images.values()))


def _drawn(images: Images, count: int, rng: np.random.Generator) -> Floats:
    """The raw means of random choices of a patient's images."""
    pool = [(modality, row) for modality, each in images.items() for row in range(len(each))]
    means = []
    for _ in range(_DRAWS):
        rows: dict[Modality, list[int]] = {}
        for modality, row in (pool[index] for index in rng.permutation(len(pool))[:count]):
            rows.setdefault(modality, []).append(row)
        means.append(patient_mean({modality: images[modality][each] for modality, each in rows.items()}))
    return np.array(means)
