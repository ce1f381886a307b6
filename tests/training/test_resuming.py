import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from retinode.errors import RetinodeError
from retinode.findings import Task
from retinode.training import fitting
from retinode.training.fitting import fit
from retinode.training.frozen import cached_features
from retinode.training.networks import image_classifier
from retinode.training.recipes import Augmentation, Recipe
from retinode.training.workspace import saved_progress, work_folder, workspace

RECIPE = Recipe(
    backbone="tiny",
    epochs=3,
    batch_size=6,
    learning_rate=0.01,
    schedule="one-cycle",
    dropout=0.5,
    augmentation=Augmentation(flip=True, brightness=0.1, shift=0.02),
)
LABELS = [0, 1, 2] * 8

TWO_REPLICAS = """
import sys
from pathlib import Path
import numpy as np
from retinode.training import fitting
from retinode.training.examples import Examples
from retinode.training.framework import tf

(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_visible_devices([], "GPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)

from retinode.training.export import export_image_classifier
from retinode.training.networks import image_classifier
from tests.training.test_resuming import RECIPE, stop_at

rows, replicas = np.arange(24), []
pixels = np.random.default_rng(0).integers(0, 50, (24, 16, 16), np.uint8)
pixels[rows % 2 == 1, :8] += 200
recipe = RECIPE.model_copy(update={"epochs": 10})

def build(*arguments):
    replicas.append(tf.distribute.get_strategy().num_replicas_in_sync)
    return image_classifier(*arguments)

def run(work):
    return fitting.fit(build, Examples(pixels, rows, rows % 2, rows), 2, recipe, 0, "bars", work)

whole = run(None)
assert replicas == [2, 1]
assert np.array_equal(np.argmax(whole.model(pixels), axis=1), rows % 2)
export_image_classifier(whole, pixels)
with stop_at(8):
    run(Path(sys.argv[1]))
assert np.allclose(run(Path(sys.argv[1])).model(pixels), whole.model(pixels), atol=1e-6)
"""


@contextmanager
def stop_at(step):
    """As Ctrl-C would, as soon as this step is saved."""

    def say(line):
        if f"saved at step {step}," in line:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fitting, "say", say)
        with pytest.raises(KeyboardInterrupt):
            yield


def weights(network):
    return np.concatenate([each.ravel() for each in network.model.get_weights()])


def test_a_run_stopped_within_an_epoch_ends_as_an_unbroken_one(bars, tmp_path, monkeypatch, capsys):
    examples = bars(LABELS)
    whole = fit(image_classifier, examples, 3, RECIPE, 1, "bars")
    monkeypatch.setattr(fitting, "SECONDS_BETWEEN_SAVES", -1)
    with stop_at(6):
        fit(image_classifier, examples, 3, RECIPE, 1, "bars", tmp_path)
    for step in (6, 12):
        resumed = fit(image_classifier, examples, 3, RECIPE, 1, "bars", tmp_path)
        assert f"Resuming bars after step {step} of 12." in capsys.readouterr().err
        assert np.array_equal(weights(resumed), weights(whole))


def test_other_pixels_settings_or_seeds_never_resume(bars, tmp_path, capsys):
    brief = RECIPE.model_copy(update={"epochs": 1, "augmentation": Augmentation()})
    other_pixels, other_recipe = bars(LABELS, seed=1), brief.model_copy(update={"dropout": 0.4})
    runs = [(bars(LABELS), brief, 1), (other_pixels, brief, 1), (other_pixels, other_recipe, 1)]
    for examples, recipe, seed in [*runs, (other_pixels, other_recipe, 2)]:
        fit(image_classifier, examples, 3, recipe, seed, "bars", tmp_path)
        assert "Resuming" not in capsys.readouterr().err
    assert len(list(tmp_path.rglob("checkpoint"))) == 1


def test_a_digest_follows_labels_and_patients_but_not_their_numbers(write_examples):
    def digest(labels, patients):
        return write_examples(np.zeros((3, 2, 2), np.uint8), labels, patients).digest

    assert digest([0, 0, 1], [1, 1, 2]) == digest([0, 0, 1], [5, 5, 9])
    assert digest([0, 0, 1], [1, 1, 2]) not in (digest([0, 1, 1], [1, 1, 2]), digest([0, 0, 1], [1, 2, 3]))


def test_two_replicas_learn_resume_and_export(tmp_path):
    root = Path(__file__).parents[2]
    command = [sys.executable, "-c", TWO_REPLICAS, tmp_path]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    assert "Resuming bars after step 8" in result.stderr


def test_mixed_precision_learns_resumes_and_gives_a_float32_network(bars, tmp_path):
    examples, computed_in = bars(LABELS), []
    recipe = RECIPE.model_copy(update={"precision": "mixed_float16", "epochs": 15, "dropout": 0.1})

    def build(*arguments):
        network = image_classifier(*arguments)
        computed_in.append(network.backbone.layers[-1].compute_dtype)
        return network

    with stop_at(8):
        fit(build, examples, 3, recipe, 1, "bars", tmp_path)
    network = fit(build, examples, 3, recipe, 1, "bars", tmp_path)
    assert computed_in[1:] == ["float16", "float32"]
    assert np.argmax(network.model(examples.pixels(slice(None))), axis=1).tolist() == LABELS


def test_a_loss_that_is_no_number_stops_the_run(bars):
    with pytest.raises(RetinodeError, match="Lower the learning_rate"):
        fit(image_classifier, bars(LABELS), 3, RECIPE.model_copy(update={"learning_rate": 1e30}), 1, "bars")


@pytest.mark.parametrize("shape", [(30, 4, 4), (30, 3, 4, 4)], ids=["images", "volumes"])
def test_a_frozen_pass_continues_after_a_torn_write(write_examples, tmp_path, shape):
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    examples, seen = write_examples(pixels, [0] * 30), []

    def describe(images):
        seen.append(len(images))
        return images.sum(axis=1)

    cached_features(describe, examples, tmp_path, "bars")
    (file,) = tmp_path.rglob("features")
    file.write_bytes(file.read_bytes()[:-5])
    first_pass = sum(seen)
    assert np.array_equal(cached_features(describe, examples, tmp_path, "bars"), pixels.sum(axis=-2))
    assert sum(seen) - first_pass < first_pass / 3
    other = cached_features(lambda images: images.max(axis=1), examples, tmp_path, "bars")
    assert np.array_equal(other, pixels.max(axis=-2))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_pixels_that_were_read_do_not_stay_resident(write_examples):
    def resident_kilobytes():
        counts = re.findall(r"Rss(?:File|Shmem):\s+(\d+)", Path("/proc/self/status").read_text())
        return sum(map(int, counts))

    examples = write_examples(np.ones((200, 500, 500), np.uint8), [0] * 200)
    before = resident_kilobytes()
    assert all(examples.pixels(index).all() for index in range(200))
    assert resident_kilobytes() - before < 10_000  # of 50,000


def test_the_work_folder_is_private_keeps_only_progress_and_goes_on_success(tmp_path):
    out = tmp_path / "bundle"

    def fail():
        with workspace(out, Task.GENES) as work:
            (work / "faf.pixels").touch()
            (saved_progress(work, "network", "inputs") / "state").touch()
            with workspace(out, Task.SCREENER):
                pass

    with pytest.raises(RetinodeError, match="Another process is training"):
        fail()
    assert work_folder(out).stat().st_mode & 0o077 == 0
    assert not list(tmp_path.rglob("*.pixels"))
    with workspace(out, Task.GENES) as work:
        assert (saved_progress(work, "network", "inputs") / "state").exists()
    assert not list(tmp_path.iterdir())
