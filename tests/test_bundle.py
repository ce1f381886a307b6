import json

import pytest

from retinode.bundle import MANIFEST_NAME, Bundle, add_file, set_task
from retinode.errors import RetinodeError
from retinode.findings import Task
from retinode.inference.models import Models
from tests.support.bundles import altered_bundle, clinical_bundle


@pytest.fixture
def bundle(tmp_path):
    return altered_bundle(tmp_path / "bundle")


def test_no_file_of_a_bundle_can_change_unnoticed(bundle):
    files = [path for path in bundle.folder.iterdir() if path.name not in (MANIFEST_NAME, "MODEL_CARD.md")]
    assert len(files) >= 19
    for path in files:
        content = path.read_bytes()
        path.write_bytes(content + b"\0")
        with pytest.raises(RetinodeError, match=f"{path.name} does not match its hash"):
            Models.load(bundle)
        path.write_bytes(content)


def test_replacing_a_task_leaves_the_others_and_removes_its_old_files(bundle):
    before = bundle.manifest
    graph = add_file(bundle.folder, "scale.onnx", b"another graph")

    after = set_task(bundle.folder, Task.MACTEL, before.mactel.model_copy(update={"scale": graph})).manifest

    assert after == Bundle.open(bundle.folder).manifest
    assert (after.genes.hash, after.screener.hash) == (before.genes.hash, before.screener.hash)
    assert after.mactel.hash != before.mactel.hash
    assert after.hash != before.hash
    assert not (bundle.folder / before.mactel.scale.name).exists()
    assert bundle.read(after.mactel.views)


def test_one_task_trained_on_phantoms_makes_a_demonstration_bundle(tmp_path):
    bundle = clinical_bundle(tmp_path / "bundle")
    assert not bundle.manifest.is_demonstration

    assert set_task(
        bundle.folder, Task.SCREENER, Bundle.open("demo").manifest.screener
    ).manifest.is_demonstration


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda manifest: manifest.update(format_version=99), "newer Retinode"),
        (lambda manifest: manifest["mactel"]["head"].update(name="../head.onnx"), "damaged"),
        (lambda manifest: manifest.clear(), "damaged"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_is_refused(bundle, edit, message):
    path = bundle.folder / MANIFEST_NAME
    manifest = json.loads(path.read_text())
    edit(manifest)
    path.write_text(json.dumps(manifest))

    with pytest.raises(RetinodeError, match=message):
        Bundle.open(bundle.folder)


def test_a_folder_without_a_manifest_is_no_bundle(tmp_path):
    with pytest.raises(RetinodeError, match="is not a bundle"):
        Bundle.open(tmp_path)
