"""The paper recipe on real OCT B-scans: killed and resumed, and its speed beside plain Keras.

python benchmarks/paper_training.py KERMANY_FOLDER [--only resumption|speed]
"""

import argparse
import os
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import kermany
import numpy as np

from retinode.findings import Modality, Task
from retinode.training.cohort.ledger import KEY_VARIABLE
from retinode.training.cohort.uses import CohortFile
from retinode.training.fitting import fit
from retinode.training.framework import attention_models, keras
from retinode.training.networks import Classifier, image_classifier
from retinode.training.pipeline import batches
from retinode.training.recipes import GeneRecipe, load_recipe

RETINODE = [sys.executable, "-m", "retinode"]
BRIEF = 'based_on = "paper"\nmembers = 1\n[oct]\nepochs = 2\n'
ROUNDS = 2
INPUT_BATCHES = 50


def by_class(rows: Sequence[kermany.Row]) -> dict[str, list[kermany.Row]]:
    """One image of each patient."""
    classes = defaultdict(list)
    for row in {row["patient_id"]: row for row in rows}.values():
        classes[row["label"]].append(row)
    return classes


def resumption(rows: Sequence[kermany.Row], patients: int, work: Path) -> None:
    """One real CoAtNet0 for two epochs, killed as soon as the first is saved."""
    chosen = [each[:patients] for each in by_class(rows).values()]
    test = {row["patient_id"] for each in chosen for row in each[:2]}
    cohort = kermany.write_cohort(work / "cohort.csv", [row for each in chosen for row in each], test)
    (work / "brief.toml").write_text(BRIEF)
    train = [*RETINODE, "train", cohort, "--recipe", work / "brief.toml", "--out", work / "bundle"]
    with subprocess.Popen(train, stderr=subprocess.PIPE, text=True) as first:
        saved = next((line for line in first.stderr if "saved at step" in line), None)
        first.kill()
    if not saved or (work / "bundle").exists():
        sys.exit("The first run saved nothing, or wrote a bundle before it was whole.")
    print(f"Killed after: {saved.strip()}", flush=True)
    second = subprocess.run(train, stderr=subprocess.PIPE, text=True, check=False)
    if second.returncode or "Resuming" not in second.stderr:
        sys.exit(f"The second run did not resume and finish:\n{second.stderr}")
    print(*(line for line in second.stderr.splitlines() if "step" in line), sep="\n", flush=True)
    subprocess.run([*RETINODE, "evaluate", work / "bundle", cohort, "--out", work, "--no-umap"], check=True)


class StepClock(keras.callbacks.Callback):
    """Wall and CPU seconds of each step, with its wait for data. `between` runs off the clock."""

    def __init__(self, between: Callable[[int], None] = lambda _: None) -> None:
        super().__init__()
        self.seconds: list[np.ndarray] = []
        self._between = between

    def on_train_batch_begin(self, batch: int, logs: object = None) -> None:
        self._start = now()

    def on_train_batch_end(self, batch: int, logs: object = None) -> None:
        self.seconds.append(now() - self._start)
        self._between(batch)


def now() -> np.ndarray:
    return np.array([time.monotonic(), time.process_time()])


def plain_keras(folder: Path, recipe: GeneRecipe) -> tuple[keras.Model, Iterator]:
    """What the paper describes, written the usual way."""
    size = (recipe.preparation.size,) * 2
    flow = keras.preprocessing.image.ImageDataGenerator(
        horizontal_flip=True,
        brightness_range=(0.5, 1.5),
        preprocessing_function=keras.applications.imagenet_utils.preprocess_input,
    ).flow_from_directory(folder, size, batch_size=recipe.batch_size, seed=0)
    body = attention_models.coatnet.CoAtNet0(input_shape=(*size, 3), num_classes=0, pretrained=None)
    dropped = keras.layers.Dropout(recipe.dropout)(keras.layers.GlobalAveragePooling2D()(body.output))
    model = keras.Model(body.input, keras.layers.Dense(flow.num_classes, activation="softmax")(dropped))
    model.compile(keras.optimizers.Adam(recipe.learning_rate), "categorical_crossentropy")
    return model, flow


def speed(rows: Sequence[kermany.Row], steps: int, batch_size: int, work: Path) -> None:
    """The two take turns, `steps` at a time, so that both meet the same load."""
    recipe = load_recipe("paper", Task.GENES, GeneRecipe)
    recipe = recipe.model_copy(update={"epochs": 1, "batch_size": batch_size})
    count = ROUNDS * steps * recipe.batch_size
    rows = [rows[index] for index in np.random.default_rng(0).permutation(len(rows))[:count]]
    for row in rows:
        link = work / "images" / row["label"] / Path(row["path"]).name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(row["path"])
    file = CohortFile(kermany.write_cohort(work / "speed.csv", rows, set()))
    classes = sorted({row["label"] for row in rows})
    examples = file.prepare(Task.GENES, recipe.preparation, None, work).examples(Modality.OCT, classes)
    plain, flow = plain_keras(work / "images", recipe)
    counts = np.bincount(flow.classes)

    def take_turn(batch: int) -> None:
        if (batch + 1) % steps == 0:
            weights = dict(enumerate(counts.max() / counts))
            plain.fit(flow, steps_per_epoch=steps, class_weight=weights, callbacks=[theirs], verbose=0)

    def build(*arguments: object) -> Classifier:
        network = image_classifier(*arguments)
        untimed = network.model.fit
        network.model.fit = lambda data, callbacks, **more: untimed(
            data, callbacks=[*callbacks, ours], **more
        )
        return network

    ours, theirs = StepClock(take_turn), StepClock()
    fit(build, examples, len(classes), recipe, 0, "retinode")
    compare("Training steps", ours.seconds[1:], theirs.seconds[1:], recipe.batch_size)  # the first compiles
    stream = iter(batches(examples, recipe.model_copy(update={"epochs": INPUT_BATCHES + 1}), 0))
    totals = [[seconds_per_batch(each)] for each in (stream, flow)]
    compare("Input alone, which is what limits a GPU", *totals, recipe.batch_size)


def seconds_per_batch(stream: Iterator) -> np.ndarray:
    next(stream)
    start = now()
    for _ in range(INPUT_BATCHES):
        next(stream)
    return (now() - start) / INPUT_BATCHES


def compare(title: str, ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray], batch_size: int) -> None:
    print(f"{title} (load {os.getloadavg()[0]:.1f}):")
    for index, clock in enumerate(("wall", "CPU")):
        own, plain = (batch_size / median(step[index] for step in each) for each in (ours, theirs))
        print(
            f"  images a {clock} second: Retinode {own:.2f}, plain Keras {plain:.2f}; {own / plain:.2f} times"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=["resumption", "speed"])
    parser.add_argument("--patients", type=int, default=12, help="per class, for the resumption")
    parser.add_argument("--steps", type=int, default=4, help="per turn, for the speed")
    parser.add_argument("--batch-size", type=int, default=4, help="for the speed; 16 needs over 9 GB")
    options = parser.parse_args()
    rows = kermany.read_rows(options.folder)
    with TemporaryDirectory() as work:
        os.environ[KEY_VARIABLE] = str(Path(work, "cohort.key"))
        if options.only != "speed":
            resumption(rows, options.patients, Path(work))
        if options.only != "resumption":
            speed(rows, options.steps, options.batch_size, Path(work))


if __name__ == "__main__":
    main()
