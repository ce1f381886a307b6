import io
from datetime import UTC, datetime

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from retinode.bundle import Bundle, add_file, set_task
from retinode.findings import Modality, Task
from retinode.identity import Patient
from retinode.imaging.files import read_headers
from retinode.imaging.phantoms import Phantom, make_study, save_study
from retinode.imaging.preparation import prepare_images
from retinode.imaging.selection import select
from retinode.inference.models import Models
from retinode.manifest import Ensemble, ImagePreparation, QualityManifest
from retinode.reporting import wording
from retinode.reporting.attention import attention_overlays
from retinode.reporting.render import render
from retinode.service.pipeline import History, analyse_study
from retinode.settings.node import Settings
from retinode.settings.routes import DEFAULT_ROUTES
from tests.support.bundles import altered_bundle

PATIENT = Patient(issuer="HOSPITAL", id="PHANTOM-5", is_phantom=True)


def brightness_graph(classes):
    """Scores class 1 highest where the mean grey level is over 20, and attends to what is bright."""
    constants = {
        "channel": np.array([1]),
        "slope": np.eye(classes, dtype=np.float32)[1][None, None],
        "level": np.array(20, np.float32),
    }
    nodes = [
        helper.make_node("Unsqueeze", ["pixels", "channel"], ["images"]),
        helper.make_node("AveragePool", ["images"], ["cells"], kernel_shape=[8, 8], strides=[8, 8]),
        helper.make_node("Squeeze", ["cells", "channel"], ["attention"]),
        helper.make_node("Flatten", ["cells"], ["embedding"]),
        helper.make_node("ReduceMean", ["pixels"], ["mean"], axes=[1, 2]),
        helper.make_node("Sub", ["mean", "level"], ["excess"]),
        helper.make_node("Mul", ["excess", "slope"], ["logits"]),
        helper.make_node("Softmax", ["logits"], ["probabilities"]),
    ]
    pixels, *outputs = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
        for name in ("pixels", "probabilities", "embedding", "attention")
    )
    weights = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "brightness", [pixels], outputs, weights)
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8
    ).SerializeToString()


def faf_study(visit=0):
    return make_study(Phantom(seed=5, gene="CHM", visit=visit), modalities=[Modality.FAF])


def redraw(image, change):
    image.PixelData = change(image.pixel_array.copy()).astype(np.uint8).tobytes()


def files_of(study, folder):
    return read_headers(save_study(study, folder))[0]


def report_on(files, models, **options):
    analysis = analyse_study(files, PATIENT, DEFAULT_ROUTES["RETINODE_IRD"], models, Settings(), **options)
    return analysis.report(1, None, datetime.now(UTC))


@pytest.fixture(scope="module")
def gated(tmp_path_factory):
    folder = altered_bundle(tmp_path_factory.mktemp("gated") / "bundle").folder
    ensemble = Ensemble(graphs=[add_file(folder, "gate.onnx", brightness_graph(2))])
    gate = QualityManifest(
        trained_on_phantoms=True,
        data="none",
        preparation=ImagePreparation(size=64),
        ensembles={Modality.FAF: ensemble},
        threshold=0.5,
    )
    return Models.load(set_task(folder, Task.QUALITY, gate))


def test_a_scan_that_the_gate_rejects_is_left_out_of_every_task_with_the_reason(gated, tmp_path):
    study = faf_study()
    redraw(study["faf_L"], lambda pixels: pixels // 8)
    files = files_of(study, tmp_path)

    report = report_on(files, gated)

    assert {scan.eye for scan in report.findings.scans} == {"R"}
    (entry,) = report.findings.left_out
    assert (entry.eye, "quality model" in entry.reason) == ("L", True)
    assert wording.performance(report.findings)[-1].startswith("Quality gate")
    assert render(report)
    assert not report_on(files, Models.load(Bundle.open("demo"))).findings.left_out


def test_the_gate_judges_earlier_visits_too(gated, tmp_path):
    earlier = faf_study()
    for image in earlier.values():
        redraw(image, lambda pixels: pixels // 8)
    history = History([files_of(earlier, tmp_path / "earlier")], use_for_genes=True)

    findings = report_on(files_of(faf_study(1), tmp_path / "today"), gated, history=history).findings

    assert (findings.genes.visits, findings.earlier_visits) == (1, ())


def test_similar_cases_are_the_nearest_references_by_cosine(tmp_path):
    bundle = Bundle.open("demo")
    models, files = Models.load(bundle), files_of(faf_study(), tmp_path)
    manifest = bundle.manifest.genes
    references = np.load(io.BytesIO(bundle.read(manifest.ensembles[Modality.FAF].familiarity.references)))
    network = models.genes.classifiers[Modality.FAF].networks[0]
    ours = [
        network(prepare_images(scan, manifest.preparation).pixels)["embedding"][0]
        for scan in select(files, Settings().selection).scans
    ]
    cosines = [
        max(theirs @ each / np.linalg.norm(theirs) / np.linalg.norm(each) for each in ours)
        for theirs in references["embeddings"].astype(float)
    ]

    genes = report_on(files, models).findings.genes

    assert [case.similarity for case in genes.similar_cases] == pytest.approx(
        sorted(cosines)[:-4:-1], abs=1e-5
    )
    assert genes.similar_cases[0].gene == "CHM"
    assert genes.attention == ()


def test_attention_is_drawn_where_the_network_attended_in_each_eye(tmp_path):
    manifest = Bundle.open("demo").manifest.genes
    graph = add_file(tmp_path / "bundle", "attending.onnx", brightness_graph(len(manifest.classes)))
    changes = {
        "ensembles": {Modality.FAF: Ensemble(graphs=[graph])},
        "preparation": ImagePreparation(size=64),
    }
    models = Models.load(set_task(tmp_path / "bundle", Task.GENES, manifest.model_copy(update=changes)))
    study, cells = faf_study(), {"R": (1, 6), "L": (5, 2)}
    for eye, cell in cells.items():
        bright = np.zeros((8, 8))
        bright[cell] = 1
        redraw(
            study[f"faf_{eye}"],
            lambda pixels, bright=bright: np.maximum(pixels // 3, 200 * np.kron(bright, np.ones((96, 96)))),
        )

    report = report_on(files_of(study, tmp_path / "study"), models)

    overlays = attention_overlays(report)
    assert [each.eye for each in report.findings.genes.attention] == list(overlays) == ["R", "L"]
    for eye, jpeg in overlays.items():
        red, _, blue = np.asarray(Image.open(io.BytesIO(jpeg)).resize((8, 8), Image.BOX), int).transpose(
            2, 0, 1
        )
        assert np.unravel_index((red - blue).argmax(), (8, 8)) == cells[eye]
