import os
import socket
import subprocess
import sys

import numpy as np
import pytest

from retinode.bundle import Bundle
from retinode.errors import RetinodeError
from retinode.inference import choice
from retinode.inference.engine import Engine, OpenVino
from retinode.inference.models import Models
from tests.support.outside import require_tool

compilation = pytest.importorskip("retinode.inference.compilation")

DEMO = Bundle.open("demo")
GRAPH = DEMO.read(DEMO.manifest.screener.graphs[0])
SIZE = DEMO.manifest.screener.preparation.size
PIXELS = np.random.default_rng(0).integers(0, 256, (5, SIZE, SIZE), np.uint8)

SERVING = """
import socket, sys, numpy
from retinode.bundle import Bundle
from retinode.inference import choice
from retinode.inference.models import Models
choice.SMALL_BYTES = 0
bundle = Bundle.open("demo")
only_screener = bundle.manifest.model_copy(update={"genes": None, "mactel": None})
models = Models.load(Bundle(bundle.folder, only_screener), "cpu")
models.screener.networks[0](numpy.zeros((1, *[only_screener.screener.preparation.size] * 2)))
print(models.identity.engine)
socket.create_connection(("127.0.0.1", int(sys.argv[1])))
"""


def test_openvino_gives_onnx_runtimes_answers_alone_or_in_a_batch(tmp_path):
    expected, network = (
        Engine().load(GRAPH).run(PIXELS.astype(np.float32)),
        OpenVino(folder=tmp_path).load(GRAPH),
    )

    for name, values in network(PIXELS).items():
        np.testing.assert_allclose(values, expected[name], rtol=1e-3, atol=1e-4)
        np.testing.assert_array_equal(values[3:4], network(PIXELS[3:4])[name])


def test_a_compiled_graph_is_used_again_unless_it_is_damaged(tmp_path, monkeypatch):
    engine = OpenVino(folder=tmp_path / "compiled")
    expected = engine.load(GRAPH)(PIXELS)["embedding"]
    (path,) = engine.folder.iterdir()
    with monkeypatch.context() as patch:
        patch.delattr(compilation, "_compile")
        np.testing.assert_array_equal(engine.load(GRAPH)(PIXELS)["embedding"], expected)

    content = path.read_bytes()
    path.unlink()
    path.write_bytes(content[:4096] + bytes(4096) + content[8192:])
    np.testing.assert_array_equal(engine.load(GRAPH)(PIXELS)["embedding"], expected)


def test_graphs_that_went_unused_for_long_make_room(tmp_path):
    (stale := tmp_path / "stale").touch()
    os.utime(stale, (0, 0))
    OpenVino(folder=tmp_path).load(GRAPH)
    assert [path == stale for path in tmp_path.iterdir()] == [False]


def test_a_folder_that_cannot_be_written_costs_only_time(tmp_path):
    (tmp_path / "file").touch()
    served = OpenVino(folder=tmp_path / "file" / "compiled").load(GRAPH)(PIXELS)
    np.testing.assert_allclose(
        served["probabilities"], Engine().load(GRAPH)(PIXELS)["probabilities"], atol=1e-4
    )


def test_only_large_tasks_go_to_openvino_and_findings_say_which(tmp_path, monkeypatch):
    assert Models.load(DEMO, "cpu").identity.engine == Engine().name

    without_genes = Bundle(DEMO.folder, DEMO.manifest.model_copy(update={"genes": None}))
    sizes = {task: len(DEMO.read(entry.graphs[0])) for task, entry in without_genes.manifest.tasks.items()}
    monkeypatch.setattr(choice, "SMALL_BYTES", max(sizes.values()))
    identity = Models.load(without_genes, "cpu", data_dir=tmp_path).identity

    assert f"OpenVINO {compilation.VERSION} on CPU ({max(sizes, key=sizes.get)})" in identity.engine
    assert f"{Engine().name} ({min(sizes, key=sizes.get)})" in identity.engine
    assert identity.precision == "fp32"
    assert len(list((tmp_path / "compiled").iterdir())) == 1


@pytest.mark.skipif(Engine.choose().device == "cuda", reason="there is a GPU")
def test_a_gpu_that_was_asked_for_and_is_missing_is_an_error():
    with pytest.raises(RetinodeError, match="no usable GPU"):
        Models.load(DEMO, "cuda")


def test_serving_opens_no_connection_and_leaves_no_identifier(tmp_path):
    (home := tmp_path / "home").mkdir()
    strace = [require_tool("strace"), "-f", "--seccomp-bpf", "-e", "connect,sendto", "-o", tmp_path / "trace"]
    with socket.create_server(("127.0.0.1", 0)) as ours:  # shows that the trace would see one
        port = ours.getsockname()[1]
        # A bare environment, since the telemetry keeps quiet by itself where CI is set.
        command = [*strace, sys.executable, "-c", SERVING, str(port)]
        result = subprocess.run(command, env={"HOME": str(home)}, capture_output=True, text=True, check=True)

    assert result.stdout.startswith("OpenVINO")
    (connection,) = (line for line in (tmp_path / "trace").read_text().splitlines() if "AF_INET" in line)
    assert f"htons({port})" in connection
    assert [path.parent.name for path in home.rglob("*") if path.is_file()] == ["compiled"]
