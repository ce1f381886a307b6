"""From a cohort's sheet to one task of a bundle."""

import json
import shutil
from collections.abc import Collection
from pathlib import Path

from retinode.bundle import MANIFEST_NAME, Bundle, set_task
from retinode.errors import RetinodeError
from retinode.findings import Modality, Task
from retinode.training.calibration import as_served
from retinode.training.cohort.listing import Role
from retinode.training.cohort.uses import CohortFile, TrainingCohort, for_training
from retinode.training.evaluation.card import write_card
from retinode.training.examples import Examples, Split, patients_by_class
from retinode.training.progress import say
from retinode.training.recipes import GeneRecipe, ImageRecipe, load_recipe
from retinode.training.recipes.files import BASE_KEY, recipe_path
from retinode.training.workspace import workspace

LEAST_CLASS_SHARE = 0.9  # of the classes, in which a modality must have training patients


def train(
    file: CohortFile,
    task: Task,
    recipe: str | Path,
    out: Path,
    *,
    seed: int = 0,
    test_patients: Collection[str] | None = None,
    weights: str | None = None,
) -> Bundle:
    """Add or replace a task of the bundle at `out`. The same call resumes a run that was stopped.

    `test_patients` replaces the sheet's split with a fold, and `weights` the recipe's.
    """
    if file.gradings and task is not Task.MACTEL:
        raise RetinodeError("Gradings are for the task mactel. The other tasks read the cohort's labels.")
    with workspace(out, task) as work:
        if weights:
            recipe = _with_weights(recipe, task, weights, work)
        if task is Task.MACTEL:
            from retinode.training.mactel.train import train_from_cohort

            train_from_cohort(file, recipe, out, work, seed=seed, test_patients=test_patients)
        else:
            loaded = load_recipe(recipe, task, GeneRecipe if task is Task.GENES else ImageRecipe)
            data = for_training(
                file, task, loaded.preparation, loaded.split, out, work, test_patients=test_patients
            )
            say("\n".join(data.account()))
            _install(_train_images(data, loaded, work, seed), task, out)
    bundle = Bundle.open(out)
    write_card(bundle)
    return bundle


def _with_weights(recipe: str | Path, task: Task, weights: str, work: Path) -> Path:
    keys = {BASE_KEY: recipe_path(recipe, task).absolute(), "weights": weights}
    if (folder := Path(weights).expanduser()).is_dir():
        keys["weights"] = folder.absolute()
    lines = (f"{key} = {json.dumps(str(value), ensure_ascii=False)}\n" for key, value in keys.items())
    (path := work / "recipe.toml").write_text("".join(lines), encoding="utf-8")
    return path


def _train_images(data: TrainingCohort, recipe: ImageRecipe, work: Path, seed: int) -> Bundle:
    """A bundle of this one task, in `work`."""
    images, folder = _usable_modalities(data, recipe), work / "bundle"
    from retinode.training import tasks  # TensorFlow takes seconds to load, so a cohort's faults come first

    if isinstance(recipe, GeneRecipe):
        tasks.train_genes(folder, images, data.classes, recipe, data.origin, seed, work)
    elif data.task is Task.SCREENER:
        tasks.train_screener(folder, images[Modality.FAF], recipe, data.origin, seed, work)
    else:
        tasks.train_quality(folder, images, recipe, data.origin, seed, work)
    entry = Bundle.open(folder).manifest.tasks[data.task]
    return set_task(folder, data.task, entry.model_copy(update={"seen": data.record(folder)}))


def _usable_modalities(data: TrainingCohort, recipe: ImageRecipe) -> dict[Modality, Split[Examples]]:
    training, validation, test = map(data.part, Role)
    if data.task is not Task.QUALITY:  # which judges each scan alone, whatever the visit
        validation, test = as_served(validation), as_served(test)
    images, least = {}, recipe.split.min_patients
    for modality in data.cohort.modalities:
        split = Split(*(part.examples(modality, data.classes) for part in (training, validation, test)))
        patients = patients_by_class([split.training])
        absent = [name for label, name in enumerate(data.classes) if not patients[label]]
        if (count := len(set(split.training.patients))) < least:
            say(f"{modality.name} is left out: it has {count} training patient(s), and needs {least}.")
        elif len(patients) < LEAST_CLASS_SHARE * len(data.classes):
            say(f"{modality.name} is left out: it has no training patient in {', '.join(absent)}.")
        elif not len(split.calibration):
            say(f"{modality.name} is left out: no validation patient has it at their latest visit.")
        else:
            images[modality] = split
            if absent:
                say(f"{modality.name} has no training patient in {', '.join(absent)}, and cannot name it.")
    if not images:
        raise RetinodeError("No modality has enough patients to train on.")
    return images


def _install(staged: Bundle, task: Task, out: Path) -> None:
    """Files are named by their hashes, so nothing that a node serves changes until the manifest does."""
    out.mkdir(parents=True, exist_ok=True)
    for path in staged.folder.iterdir():
        if path.name != MANIFEST_NAME:
            Path(shutil.move(path, out / f"{path.name}.part")).replace(out / path.name)
    set_task(out, task, staged.manifest.tasks[task])
