"""The standard study, beside the papers' stack and a straight export."""

import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from benchmarks import full_size
from benchmarks.full_size import MEMBERS, PRETRAINED, SCREENER
from benchmarks.full_size_coatnets import SIZE, read_weights, weights_path
from benchmarks.full_size_studies import another_study
from retinode.bundle import Bundle
from retinode.findings import Indication, Modality
from retinode.imaging.files import read_headers
from retinode.imaging.preparation import prepare_images, prepare_views
from retinode.imaging.scans import Selection, Volume
from retinode.imaging.selection import select
from retinode.inference.analysis import analyse
from retinode.inference.engine import onnxruntime, run_all
from retinode.inference.models import Models
from retinode.inference.threads import together
from retinode.manifest import ImagePreparation, ViewPreparation
from retinode.settings.selection import SelectionSettings
from retinode.training.export.conversion import convert
from retinode.training.framework import keras, tf
from retinode.training.networks import backbone
from retinode.training.networks.trunk import Trunk

ROUTE = frozenset({Indication.IRD, Indication.MACTEL})
VIEWS = "views"
BATCH = 16
PASSES = {"coatnet0": 62, "efficientnet-b0": 40}
KERAS, STRAIGHT = "Keras `predict`", "Straight tf2onnx export on default ONNX Runtime"

Batches = dict[str, np.ndarray]
Timer = Callable[[Batches], float]


def keras_network(name: str) -> tuple[keras.Model, Trunk]:
    """The library's network alone, on three colours, as the papers ran it; and the layer with its weights."""
    size, weights = (SIZE, None) if name == "coatnet0" else (ViewPreparation().size, PRETRAINED)
    (trunk,) = (each for each in backbone(name, (size, size), weights).layers if isinstance(each, Trunk))
    features = trunk.network.outputs[0 if name == "coatnet0" else -1]
    pooled = features if name == "coatnet0" else keras.layers.GlobalAveragePooling2D()(features)
    return keras.Model(trunk.network.input, pooled), trunk


def build(options: Namespace) -> None:
    full_size.build(options.folder, options.kermany)
    build_straight(options.folder)


def build_straight(folder: Path) -> None:
    for name in PASSES:
        if not (path := folder / f"straight-{name}.onnx").exists():
            network, _ = keras_network(name)
            colours = tf.TensorSpec(network.input_shape, tf.float32, "colours")
            path.write_bytes(convert(lambda batch, network=network: {"features": network(batch)}, colours))


def seconds(work: Callable, *arguments: object, **named: object) -> float:
    start = time.perf_counter()
    work(*arguments, **named)
    return time.perf_counter() - start


def selection_of(paths: list[Path]) -> Selection:
    return select(read_headers(paths)[0], SelectionSettings())


def prepared(paths: list[Path]) -> Batches:
    batches = defaultdict(list)
    for scan in selection_of(paths).scans:
        batches[scan.modality].append(prepare_images(scan, ImagePreparation()).pixels)
        if isinstance(scan, Volume):
            batches[VIEWS].append(prepare_views(scan, ViewPreparation()).pixels)
    return {name: np.concatenate(each) for name, each in batches.items()}


def baseline(
    run_coatnet: Callable[[int, np.ndarray], float], run_views: Callable[[np.ndarray], float]
) -> Timer:
    def timer(batches: Batches) -> float:
        colours = {
            name: np.repeat(each[..., None] - np.float32(128), 3, axis=-1) for name, each in batches.items()
        }
        passes = [(SCREENER, Modality.FAF), *((number, kind) for kind in MEMBERS for number in MEMBERS[kind])]
        assert [sum(len(colours[kind]) for _, kind in passes), len(colours[VIEWS])] == list(PASSES.values())
        return sum(run_coatnet(number, colours[kind]) for number, kind in passes) + run_views(colours[VIEWS])

    return timer


def under_keras(folder: Path) -> Timer:
    """One CoAtNet0 takes each member's weights in turn, off the clock."""
    (coatnet, trunk), (efficientnet, _) = map(keras_network, PASSES)

    def run_coatnet(number: int, batch: np.ndarray) -> float:
        trunk.set_weights(read_weights(weights_path(folder, number)))
        return seconds(coatnet.predict, batch, BATCH, verbose=0)

    for network, sizes in ((coatnet, (2, 8, 2)), (efficientnet, (BATCH + 8,))):  # it traces each new shape
        for size in sizes:
            network.predict(np.zeros((size, *network.input_shape[1:]), np.float32), BATCH, verbose=0)
    return baseline(run_coatnet, lambda batch: seconds(efficientnet.predict, batch, BATCH, verbose=0))


def under_straight_export(folder: Path) -> Timer:
    """One CoAtNet0 stands for all, which can only flatter it."""
    coatnet, efficientnet = (
        onnxruntime.InferenceSession(folder / f"straight-{name}.onnx", providers=["CPUExecutionProvider"])
        for name in PASSES
    )

    def run(session: onnxruntime.InferenceSession, batch: np.ndarray) -> float:
        parts = (batch[first : first + BATCH] for first in range(0, len(batch), BATCH))
        return sum(seconds(session.run, None, {"colours": part}) for part in parts)

    for session, size in ((coatnet, 8), (efficientnet, BATCH)):
        run(session, np.zeros((size, *session.get_inputs()[0].shape[1:]), np.float32))
    return baseline(lambda _, batch: run(coatnet, batch), lambda batch: run(efficientnet, batch))


def networks_alone(models: Models, batches: Batches) -> float:
    jobs = [(each.networks, batches[kind]) for kind, each in models.genes.classifiers.items()]
    jobs += [(models.screener.networks, batches[Modality.FAF]), (models.mactel.networks, batches[VIEWS])]
    return seconds(together, lambda job: run_all(*job), jobs)


def from_files(models: Models, paths: list[Path]) -> None:
    findings = analyse(selection_of(paths), ROUTE, models)
    assert (len(findings.genes.scans), len(findings.screener.scans), len(findings.mactel.by_eye)) == (6, 2, 2)


def multiply_adds(graph: bytes) -> int:
    """In one image's convolutions and matrix products."""
    model = onnx.load_from_string(graph)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    values = (*inferred.input, *inferred.value_info, *inferred.output)
    shapes = {each.name: [dim.dim_value or 1 for dim in each.type.tensor_type.shape.dim] for each in values}
    shapes |= {each.name: list(each.dims) for each in inferred.initializer}
    total = 0
    for node in inferred.node:
        if node.op_type in ("Conv", "MatMul"):
            depth = (
                np.prod(shapes[node.input[1]][1:]) if node.op_type == "Conv" else shapes[node.input[1]][-2]
            )
            total += int(np.prod(shapes[node.output[0]]) * depth)
    return total


def peak_multiply_adds(side: int = 3072) -> float:
    """A second, in NumPy's fp32 matrix product on all cores."""
    matrix = np.ones((side, side), np.float32)
    return side**3 / min(seconds(np.matmul, matrix, matrix.copy()) for _ in range(4))


def standard_study(options: Namespace) -> Iterator[tuple[str, str, str]]:
    folder, bundle = options.folder, Bundle.open(options.folder / "bundle")
    ours = {"fp32": Models.load(bundle, "cpu", "fp32", data_dir=folder / "data")}
    if any(entry.reduced_precision for entry in bundle.manifest.tasks.values()):
        fastest = Models.load(bundle, "cpu", data_dir=folder / "data")
        ours[fastest.identity.precision] = fastest
    for network in (
        each for models in ours.values() for each in (*models.genes.networks, *models.screener.networks)
    ):
        network(np.zeros((1, SIZE, SIZE)))
    theirs = {KERAS: under_keras(folder), STRAIGHT: under_straight_export(folder)}
    whole, alone = defaultdict(list), defaultdict(list)
    for number in range(options.rounds):
        with TemporaryDirectory() as scratch:
            paths = another_study(folder / "studies", number, Path(scratch))
            batches, preparing = prepared(paths), seconds(prepared, paths)
            for name, timer in theirs.items():
                alone[name].append(timer(batches))
                whole[name].append(preparing + alone[name][-1])
            for name, models in ours.items():
                alone[name].append(networks_alone(models, batches))
                whole[name].append(seconds(from_files, models, paths))

    def beside_keras(times: dict[str, list[float]], name: str) -> str:
        return f"{median(times[name]):.2f} s, {median(np.divide(times[KERAS], times[name])):.2f}×"

    for name in whole:
        title = f"Retinode, {ours[name].identity.engine}, {name}" if name in ours else name
        target = "" if name in theirs else "1.8×" if name == "fp32" else "3×"
        measured = f"{beside_keras(whole, name)}; networks alone {beside_keras(alone, name)}"
        yield f"Standard study: {title}", measured, target
    graphs = bundle.manifest.screener.graphs[0], bundle.manifest.mactel.views
    work = np.dot([multiply_adds(bundle.read(graph)) for graph in graphs], list(PASSES.values()))
    peak = peak_multiply_adds()
    yield (
        "Networks alone at fp32, as a share of the matrix-multiply peak",
        f"{work / median(alone['fp32']) / peak:.0%} of {2 * peak / 1e9:.0f} GFLOP/s. At the peak, their "
        f"{work / 1e9:.0f} G multiply-adds would be {median(alone[KERAS]) * peak / work:.2f}× Keras",
        "",
    )
