"""The MacTel paper's continuous scale, and the deterministic map that serves it."""

from dataclasses import dataclass
from importlib import import_module

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from scipy.stats import spearmanr
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold

from retinode.errors import RetinodeError
from retinode.inference.engine import Floats
from retinode.training.examples import Indices
from retinode.training.mactel.recipe import ScaleRecipe

WORST = 100.0
LINE_LIKE = 0.8  # of the plane's variance, along its line
FAITHFUL = 0.9  # the served map's correlation with the positions that it was fitted to
_MAP_PENALTY = 0.001
_GUIDED_LAYOUTS = 5
_FOLDED_BELOW = 0.02  # PCA's correlation with the training grades
_ORDINAL_PENALTIES = (0.0001, 0.001, 0.01, 0.1)


@dataclass(frozen=True)
class Affine:
    weights: Floats
    bias: Floats

    def __call__(self, points: Floats) -> Floats:
        return np.asarray(points @ self.weights + self.bias)

    def then(self, other: "Affine") -> "Affine":
        return Affine(self.weights @ other.weights, other(self.bias))


@dataclass(frozen=True)
class Scale:
    """Each map goes from an embedding to a plane whose first axis is its fitted line, from 0 to 100."""

    plane: Affine
    pca_plane: Affine  # the paper's ablation
    along_line: float  # the share of the plane's variance
    fidelity: float

    @property
    def warnings(self) -> list[str]:
        problems = {
            f"The embedding is not line-like: {self.along_line:.0%} of its variance lies along its line, "
            "so one number leaves much of it out.": self.along_line < LINE_LIKE,
            f"The served map follows the embedding loosely: their positions correlate at "
            f"{self.fidelity:.2f}.": self.fidelity < FAITHFUL,
        }
        return [problem for problem, is_present in problems.items() if is_present]

    def graph(self) -> bytes:
        """In double precision, so that no rounding depends on the batch."""
        constants: dict[str, object] = {"best": 0.0, "worst": WORST, "first": 0}
        constants |= {"weights": self.plane.weights, "bias": self.plane.bias}
        constants |= {"pca_weights": self.pca_plane.weights, "pca_bias": self.pca_plane.bias}
        nodes = [helper.make_node("Cast", ["embedding"], ["wide"], to=TensorProto.DOUBLE)]
        for kind in ("", "pca_"):
            nodes += [
                helper.make_node("Gemm", ["wide", f"{kind}weights", f"{kind}bias"], [f"{kind}point"]),
                helper.make_node("Gather", [f"{kind}point", "first"], [f"{kind}position"], axis=1),
                helper.make_node("Clip", [f"{kind}position", "best", "worst"], [f"{kind}severity"]),
            ]
        graph = helper.make_graph(
            [*nodes, helper.make_node("Identity", ["point"], ["plane"])],
            "scale",
            [helper.make_tensor_value_info("embedding", TensorProto.FLOAT, ["N", len(self.plane.weights)])],
            [
                helper.make_tensor_value_info("severity", TensorProto.DOUBLE, ["N"]),
                helper.make_tensor_value_info("plane", TensorProto.DOUBLE, ["N", 2]),
                helper.make_tensor_value_info("pca_severity", TensorProto.DOUBLE, ["N"]),
            ],
            [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
        )
        model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
        return bytes(model.SerializeToString())


def fit_scale(embeddings: Floats, grades: Indices, patients: Indices, recipe: ScaleRecipe) -> Scale:
    """From training volumes alone.

    `UMAP.transform` would place a scan differently in every batch, so a linear map to UMAP's plane is served.
    Having no cliffs between UMAP's islands, it also turns a small change in an eye into a small one in score.
    """
    embeddings = embeddings.astype(np.float64)
    if not np.ptp(embeddings, axis=0).any():
        raise RetinodeError("The network gives every volume the same features, so there is no scale to fit.")
    reduce = _ordinal_scores(embeddings, grades, patients) if recipe.guided else None
    points = reduce(embeddings) if reduce else embeddings

    def served(plane: Floats) -> Affine:
        to_plane = _ridge(points, plane, _MAP_PENALTY)
        whole = reduce.then(to_plane) if reduce else to_plane
        return whole.then(onto_fitted_line(whole(embeddings), grades))

    def order(plane: Floats) -> float:
        return float(spearmanr(served(plane)(embeddings)[:, 0], grades).statistic)

    plane = principal = _principal_plane(points)
    if recipe.method == "umap":
        # Now and then a layout folds the chain of grades back on itself, which PCA's plane cannot.
        layouts = []
        for attempt in range(_GUIDED_LAYOUTS if recipe.guided else 1):
            layouts.append(_umap_plane(points, grades, recipe, attempt))
            if order(layouts[-1]) >= order(principal) - _FOLDED_BELOW:
                break
        plane = max(layouts, key=order)
    to_plane, turned = served(plane), onto_fitted_line(plane, grades)(plane)
    return Scale(
        to_plane,
        served(principal),
        along_line=float(turned[:, 0].var() / turned.var(axis=0).sum()),
        fidelity=float(np.corrcoef(turned[:, 0], to_plane(embeddings)[:, 0])[0, 1]),
    )


def onto_fitted_line(plane: Floats, grades: Indices) -> Affine:
    """Turns and stretches a plane so that its points' line runs from 0 at the mild end to 100 at the severe.

    The line minimises perpendicular distances, because UMAP's axes point in no particular direction.
    """
    axes = PCA(2).fit(plane).components_.T
    if np.cov(plane @ axes[:, 0], grades)[0, 1] < 0:
        axes = -axes
    along, across = (plane @ axes).T
    stretch = WORST / np.ptp(along)
    return Affine(stretch * axes, -stretch * np.array([along.min(), across.mean()]))


def check_tracks_grades(severities: Floats, grades: Indices, least: float) -> float:
    """Spearman's correlation. UMAP's points need not lie along a line, and then a projection is noise."""
    correlation = float(spearmanr(severities, grades).statistic) if np.ptp(severities) else 0.0
    if not correlation >= least:
        raise RetinodeError(
            f"The severity scale does not follow the validation patients' grades: Spearman's correlation is "
            f"{correlation:.2f}, and {least:.2f} is needed. The MacTel model was not saved. Check the "
            "grades, add patients, or try `guided = true` in the recipe's [scale]."
        )
    return correlation


def _umap_plane(points: Floats, grades: Indices, recipe: ScaleRecipe, attempt: int) -> Floats:
    umap = import_module("umap")  # slow to import
    given, start = points, "spectral"
    if recipe.guided:
        given = np.vstack([points, _blends(points, grades)])
        # UMAP stretches each axis of its start to one length, which keeps the shape only along a diagonal.
        start = _principal_plane(given) @ np.array([[1, 1], [1, -1]])
    reducer = umap.UMAP(
        n_neighbors=min(recipe.neighbours, len(given) // 2),
        min_dist=0.01,
        n_components=2,
        random_state=42 + attempt,
        n_jobs=1,
        init=start,
        compatibility_layout=True,  # the layout of the paper's version
    )
    return np.asarray(reducer.fit_transform(given)[: len(points)], np.float64)


def _blends(points: Floats, grades: Indices) -> Floats:
    """Points between neighbouring grades. Without them UMAP sees islands, and lays them out in any order."""
    rng = np.random.default_rng(0)
    members = [np.flatnonzero(grades == grade) for grade in np.unique(grades)]
    borders = rng.integers(len(members) - 1, size=len(points))
    milder, worse = (points[[rng.choice(members[each + side]) for each in borders]] for side in (0, 1))
    return np.asarray(milder + rng.random((len(points), 1)) * (worse - milder))


def _ordinal_scores(embeddings: Floats, grades: Indices, patients: Indices) -> Affine:
    """For each grade, a linear score of being beyond it. This drops what tells eyes of any grade apart."""
    beyond = (grades[:, None] > np.unique(grades)[:-1]).astype(np.float64)
    unit = _total_squares(embeddings)
    search = GridSearchCV(
        Ridge(),
        {"alpha": [unit * penalty for penalty in _ORDINAL_PENALTIES]},
        scoring="neg_mean_squared_error",
        cv=GroupKFold(min(5, len(set(patients)))),
        refit=False,
    )
    search.fit(embeddings, beyond, groups=patients)
    return _ridge(embeddings, beyond, _ORDINAL_PENALTIES[search.best_index_])


def _ridge(points: Floats, targets: Floats, penalty: float) -> Affine:
    ridge = Ridge(penalty * _total_squares(points)).fit(points, targets)
    return Affine(np.atleast_2d(ridge.coef_).T, np.atleast_1d(ridge.intercept_))


def _total_squares(points: Floats) -> float:
    return float(len(points) * points.var(axis=0).sum())


def _principal_plane(points: Floats) -> Floats:
    """Two grades give only one ordinal score, and then the second axis is empty."""
    return np.asarray(PCA(2, random_state=0).fit_transform(np.pad(points, ((0, 0), (0, 1)))))
