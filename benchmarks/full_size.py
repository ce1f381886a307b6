"""A bundle of the papers' seventeen networks, made by the product's own export, and studies to give it.

Its classes are stand-ins: the first four "genes" are the Kermany classes, and the first three "grades" are
normal, drusen and neovascular AMD. Only the OCT and MacTel heads are fitted.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.linear_model import LogisticRegression

from benchmarks import kermany
from benchmarks.full_size_coatnets import (
    BACKBONES,
    SIZE,
    pixels_of,
    read_weights,
    train_backbones,
    weights_path,
)
from benchmarks.full_size_studies import write_studies
from retinode.bundle import MANIFEST_NAME, Bundle, add_file, set_task
from retinode.findings import Modality, Task
from retinode.genes import EYE2GENE_CLASSES
from retinode.imaging.phantoms import Phantom, draw_faf, draw_ir
from retinode.imaging.preparation import crop_view, resize
from retinode.inference.engine import Engine
from retinode.manifest import (
    CHEW_GRADES,
    Ensemble,
    GeneManifest,
    ImagePreparation,
    MacTelManifest,
    ScreenerManifest,
    ViewPreparation,
)
from retinode.training.examples import Examples
from retinode.training.export import export, export_image_classifier
from retinode.training.framework import keras, tf
from retinode.training.mactel.recipe import ScaleRecipe
from retinode.training.mactel.scale import fit_scale
from retinode.training.networks import Classifier, backbone
from retinode.training.precision import LEAST_CASES, with_precision_trial

PRETRAINED = "timm/tf_efficientnet_b0.ns_jft_in1k"
CLASSES = ("NORMAL", "DRUSEN", "CNV", "DME")
STAGES = CLASSES[:3]
FITTED_IMAGES = 200
MEMBERS = {Modality.FAF: range(1, 6), Modality.IR: range(6, 11), Modality.OCT: range(11, 16)}
SCREENER = 0
ORIGIN = {"trained_on_phantoms": True, "data": "A stand-in for timing, fitted briefly on Kermany OCT2017"}


def split(kermany_folder: Path) -> tuple[list[kermany.Row], list[kermany.Row]]:
    """Training and held-out rows, by patient."""
    rows = kermany.read_rows(kermany_folder)
    held_out = kermany.folds(rows)[0]
    return tuple([row for row in rows if (row["patient_id"] in held_out) == each] for each in (False, True))


def examples(rows: Sequence[kermany.Row], pixels: np.ndarray) -> Examples:
    labels = np.array([CLASSES.index(row["label"]) for row in rows])
    _, patients = np.unique([row["patient_id"] for row in rows], return_inverse=True)
    return Examples(pixels, np.arange(len(rows)), labels, patients)


def volumes(rows: Sequence[kermany.Row]) -> Examples:
    """Each staged B-scan as a volume whose views are all the same."""
    staged = [row for row in rows if row["label"] in STAGES]
    images = (np.asarray(Image.open(row["path"]).convert("L")) for row in staged)
    views = np.stack([[crop_view(image, ViewPreparation(), None)] for image in images])
    return examples(staged, np.broadcast_to(views, (len(views), ViewPreparation().views, *views.shape[2:])))


def build(folder: Path, kermany_folder: Path) -> None:
    """Whatever `folder` lacks."""
    write_studies(folder / "studies")
    training, held_out = split(kermany_folder)
    if not weights_path(folder, BACKBONES - 1).exists():
        train_backbones(training, folder)
    bundle = folder / "bundle"
    done = Bundle.open(bundle).manifest.tasks if (bundle / MANIFEST_NAME).exists() else {}
    fitted = [
        training[index] for index in np.random.default_rng(0).permutation(len(training))[:FITTED_IMAGES]
    ]
    if Task.MACTEL not in done:
        entry = with_precision_trial(
            bundle, mactel(bundle, volumes(fitted)), {Modality.OCT: volumes(held_out)}
        )
        set_task(bundle, Task.MACTEL, entry)
    if Task.SCREENER not in done:
        genes, screener = coatnets(folder, fitted)
        validation = {Modality.OCT: examples(held_out, pixels_of(held_out))} | _en_face_phantoms()
        set_task(bundle, Task.GENES, with_precision_trial(bundle, genes, validation))
        set_task(bundle, Task.SCREENER, with_precision_trial(bundle, screener, validation))


def _linear_head(features: np.ndarray, labels: np.ndarray, outputs: int) -> list[np.ndarray]:
    """A softmax layer's weights. Outputs beyond the labels get no probability to speak of."""
    centre, spread = features.mean(axis=0), features.std(axis=0).mean()
    fitted = LogisticRegression(C=0.05, max_iter=1000).fit((features - centre) / spread, labels)
    kernel, spare = fitted.coef_.T / spread, outputs - len(fitted.classes_)
    bias = np.pad(fitted.intercept_ - centre @ kernel, (0, spare), constant_values=-20)
    return [np.pad(kernel, ((0, 0), (0, spare))).astype(np.float32), bias.astype(np.float32)]


def mactel(bundle: Path, training: Examples) -> MacTelManifest:
    body = backbone("efficientnet-b0", training.shape[1:], PRETRAINED)
    views = export(lambda pixels: {"features": body(pixels)[0]}, "pixels", training.pixels(0)[:1])
    features = Engine().load(views)(training.store[:, 0])["features"]
    kernel, bias = _linear_head(features, training.labels, len(CHEW_GRADES))

    def join(each: tf.Tensor) -> dict[str, tf.Tensor]:
        mean = tf.reduce_mean(each, axis=1)
        return {"probabilities": tf.nn.softmax(mean @ kernel + bias), "embedding": mean}

    scale = fit_scale(features, training.labels, training.patients, ScaleRecipe(method="pca", guided=True))
    repeated = np.repeat(features[:1, None], ViewPreparation().views, axis=1)
    graphs = {"views": views, "head": export(join, "features", repeated), "scale": scale.graph()}
    files = {name: add_file(bundle, f"mactel-{name}.onnx", graph) for name, graph in graphs.items()}
    return MacTelManifest(**ORIGIN, **files, classes=CHEW_GRADES, preparation=ViewPreparation())


def coatnets(folder: Path, rows: Sequence[kermany.Row]) -> tuple[GeneManifest, ScreenerManifest]:
    """The OCT members are neighbouring steps of one run, and share a head fitted on the middle one."""
    body, training = backbone("coatnet0", (SIZE, SIZE)), examples(rows, pixels_of(rows))

    def graph(number: int, classes: int, weights: list[np.ndarray] | None = None) -> bytes:
        body.set_weights(read_weights(weights_path(folder, number)))
        keras.utils.set_random_seed(number)
        softmax = keras.layers.Dense(classes, activation="softmax")
        head = keras.Sequential([keras.Input(body.outputs[0].shape[1:]), softmax])
        softmax.set_weights(weights or softmax.get_weights())
        print(f"Exporting CoAtNet0 {number}", flush=True)
        return export_image_classifier(Classifier(body, head, None), training.pixels(slice(1)))

    def ensemble(name: str, numbers: Sequence[int], *head: object) -> Ensemble:
        graphs = [add_file(folder / "bundle", f"{name}.onnx", graph(number, *head)) for number in numbers]
        return Ensemble(graphs=graphs)

    genes = len(EYE2GENE_CLASSES)
    features = Engine().load(graph(MEMBERS[Modality.OCT][2], genes))(training.store)["embedding"]
    heads = {Modality.OCT: _linear_head(features, training.labels, genes)}
    ensembles = {kind: ensemble(f"genes-{kind}", MEMBERS[kind], genes, heads.get(kind)) for kind in MEMBERS}
    common = {**ORIGIN, "preparation": ImagePreparation()}
    return (
        GeneManifest(**common, classes=EYE2GENE_CLASSES, ensembles=ensembles),
        ScreenerManifest(**common, ensemble=ensemble("screener", [SCREENER], 2), threshold=0),
    )


def _en_face_phantoms() -> dict[Modality, Examples]:
    """No real FAF or IR cohort is public."""
    numbers, drawn = np.arange(LEAST_CASES), {}
    for modality, draw in {Modality.FAF: draw_faf, Modality.IR: draw_ir}.items():
        pixels = np.stack(
            [resize(draw(Phantom(seed), "R", SIZE), ImagePreparation()) for seed in range(LEAST_CASES)]
        )
        drawn[modality] = Examples(pixels, numbers, np.zeros_like(numbers), numbers)
    return drawn
