"""The MacTel paper's continuous scale, and a deterministic map that serves it."""

from importlib import import_module

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from scipy.spatial.distance import cdist
from scipy.special import softmax
from scipy.stats import spearmanr
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge

from retinode.errors import RetinodeError
from retinode.inference.engine import Engine, Floats
from retinode.training.examples import Indices

WORST = 100.0
MOST_LANDMARKS = 64
VOLUMES_PER_LANDMARK = 5


def umap_plane(embeddings: Floats, learning_rate: float) -> Floats:
    """The paper's two-dimensional UMAP of the last feature layer. It never sees a grade."""
    umap = import_module("umap")  # slow to import, and only MacTel needs it

    # The default start can fold a chain of grades back on itself, so start from the principal plane.
    # UMAP stretches each axis of its start to one length, which keeps the shape only along a diagonal.
    start = PCA(2, random_state=0).fit_transform(embeddings) @ np.array([[1, 1], [1, -1]])
    reducer = umap.UMAP(
        min_dist=0.01,
        n_components=2,
        random_state=42,
        n_jobs=1,
        init=start,
        learning_rate=learning_rate,
        compatibility_layout=True,  # the layout of the paper's version
    )
    return np.asarray(reducer.fit_transform(embeddings))


def along_fitted_line(plane: Floats, grades: Indices) -> Floats:
    """Each point's projection on the points' line, from 0 at its mild end to 100 at its severe end.

    The line minimises perpendicular distances, because UMAP's axes point in no particular direction.
    """
    position = PCA(1).fit_transform(plane)[:, 0]
    if np.cov(position, grades)[0, 1] < 0:
        position = -position
    return np.asarray(WORST * (position - position.min()) / np.ptp(position))


def scale_graph(embeddings: Floats, severities: Floats) -> bytes:
    """An ONNX graph from embeddings to severity: a blend of landmarks' values, weighted by nearness.

    `UMAP.transform` would place a scan differently in every batch, and needs a pickle.
    """
    count = int(np.clip(len(embeddings) // VOLUMES_PER_LANDMARK, 2, MOST_LANDMARKS))
    landmarks = KMeans(count, n_init=3, random_state=0).fit(embeddings.astype(np.float64)).cluster_centers_
    reach = np.median(np.sort(cdist(landmarks, landmarks, "sqeuclidean"))[:, 1])
    # A softmax over -|x - landmark|² / reach, in which |x|² cancels.
    weights, bias = 2 * landmarks.T / reach, -np.square(landmarks).sum(axis=1) / reach
    blend = Ridge(alpha=0.1).fit(softmax(embeddings @ weights + bias, axis=1), severities)
    values = blend.coef_ + blend.intercept_
    constants = {"weights": weights, "bias": bias, "values": values, "best": 0, "worst": WORST}
    graph = helper.make_graph(
        [
            helper.make_node("Gemm", ["embedding", "weights", "bias"], ["nearness"]),
            helper.make_node("Softmax", ["nearness"], ["shares"]),
            helper.make_node("MatMul", ["shares", "values"], ["blend"]),
            helper.make_node("Clip", ["blend", "best", "worst"], ["severity"]),
        ],
        "scale",
        [helper.make_tensor_value_info("embedding", TensorProto.FLOAT, ["N", embeddings.shape[1]])],
        [helper.make_tensor_value_info("severity", TensorProto.FLOAT, ["N"])],
        [numpy_helper.from_array(np.asarray(value, np.float32), name) for name, value in constants.items()],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    return bytes(model.SerializeToString())


def check_tracks_grades(scale: bytes, embeddings: Floats, grades: Indices, least: float) -> None:
    """UMAP's points need not lie along a line, and then a projection on one means nothing."""
    correlation = spearmanr(Engine().load(scale)(embeddings)["severity"], grades).statistic
    if not correlation >= least:
        raise RetinodeError(
            f"The severity scale does not follow held-out grades: Spearman's correlation is "
            f"{correlation:.2f}, and {least:.2f} is needed. The MacTel model was not saved."
        )
