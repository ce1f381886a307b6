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
from retinode.training.precision import with_precision_trial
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
    out = out.absolute()  # a folder named demo is not the bundle in the package
    with workspace(out, task) as work:
        if weights:
            recipe = _with_weights(recipe, task, weights, work)
        if task is Task.MACTEL:
            from retinode.training.mactel.train import train_from_cohort

            train_from_cohort(file, recipe, out, work, seed=seed, test_patients=test_patients)
        else:
            loaded = load_recipe(recipe, task, GeneRecipe if task is Task.GENES else ImageRecipe)
            _check_quickly(file, task, loaded)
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


def _check_quickly(file: CohortFile, task: Task, recipe: ImageRecipe) -> None:
    """The sheet, before the seconds that TensorFlow takes to load; the backbone, before hours of scans."""
    file.listing(task)
    from retinode.training.networks import backbone

    backbone(recipe.backbone, (recipe.preparation.size,) * 2, recipe.weights)


def _train_images(data: TrainingCohort, recipe: ImageRecipe, work: Path, seed: int) -> Bundle:
    """A bundle of this one task, in `work`."""
    from retinode.training import tasks

    images, folder = _images(data, recipe.split.min_patients), work / "bundle"
    if isinstance(recipe, GeneRecipe):
        tasks.train_genes(folder, images, data.classes, recipe, data.origin, seed, work)
    elif data.task is Task.SCREENER:
        tasks.train_screener(folder, images[Modality.FAF], recipe, data.origin, seed, work)
    else:
        tasks.train_quality(folder, images, recipe, data.origin, seed, work)
    validation = {modality: split.calibration for modality, split in images.items()}
    entry = with_precision_trial(folder, Bundle.open(folder).manifest.tasks[data.task], validation)
    return set_task(folder, data.task, entry.model_copy(update={"seen": data.record(folder)}))


def _images(data: TrainingCohort, least_patients: int) -> dict[Modality, Split[Examples]]:
    """The modalities that can be learnt. Held-out patients bring only what a node would read of them."""
    learnt = [kind for kind in data.cohort.modalities if _can_learn(data, kind, least_patients)]
    training, validation, test = (
        data.part(role).where(lambda each: each.modality in learnt) for role in Role
    )
    if data.task is not Task.QUALITY:  # which judges each scan alone, whatever the visit
        validation, test = as_served(validation), as_served(test)
    for modality in sorted(set(learnt) - set(validation.modalities)):
        say(f"{modality.name} is left out: no validation patient has it at their latest visit.")
    if not validation.modalities:
        raise RetinodeError("No modality has enough patients to train on.")
    return {
        modality: Split(*(part.examples(modality, data.classes) for part in (training, validation, test)))
        for modality in validation.modalities
    }


def _can_learn(data: TrainingCohort, modality: Modality, least_patients: int) -> bool:
    examples = data.part(Role.TRAIN).examples(modality, data.classes)
    patients, count = patients_by_class([examples]), len(set(examples.patients))
    absent = ", ".join(name for label, name in enumerate(data.classes) if not patients[label])
    if count < least_patients:
        say(f"{modality.name} is left out: it has {count} training patient(s), and needs {least_patients}.")
        return False
    if len(patients) < LEAST_CLASS_SHARE * len(data.classes):
        say(f"{modality.name} is left out: it has no training patient in {absent}.")
        return False
    if absent:
        say(f"{modality.name} has no training patient in {absent}, so it will count against these.")
    return True


def _install(staged: Bundle, task: Task, out: Path) -> None:
    """Files are named by their hashes, so nothing that a node serves changes until the manifest does."""
    out.mkdir(parents=True, exist_ok=True)
    for path in staged.folder.iterdir():
        if path.name != MANIFEST_NAME:
            Path(shutil.move(path, out / f"{path.name}.part")).replace(out / path.name)
    set_task(out, task, staged.manifest.tasks[task])
