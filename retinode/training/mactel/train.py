"""Training the MacTel task: the network, its scale, and what is measured on held-out patients."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from retinode.bundle import Bundle, add_file, set_task
from retinode.errors import RetinodeError
from retinode.findings import Modality, Task
from retinode.inference.engine import Engine
from retinode.inference.familiarity import fit_familiarity
from retinode.inference.models import MacTelModel
from retinode.manifest import CHEW_GRADES, MacTelManifest
from retinode.training.cohort.listing import Role
from retinode.training.cohort.uses import CohortFile, for_training
from retinode.training.examples import Examples, Origin, Split, patients_by_class
from retinode.training.mactel.recipe import MacTelRecipe
from retinode.training.mactel.repeatability import LEAST_EYES, repeat_acquisitions, repeatability
from retinode.training.mactel.scale import check_tracks_grades, fit_scale
from retinode.training.mactel.scores import quoted_figures, score_volumes
from retinode.training.precision import with_precision_trial
from retinode.training.progress import say
from retinode.training.recipes import load_recipe

LEAST_PATIENTS = 6


def train_from_cohort(
    file: CohortFile,
    recipe: str | Path,
    out: Path,
    work: Path,
    *,
    seed: int = 0,
    test_patients: Collection[str] | None = None,
) -> Bundle:
    """Add or replace the MacTel task of the bundle at `out`. Progress is saved in `work`."""
    loaded = load_recipe(recipe, Task.MACTEL, MacTelRecipe)
    if file.listing(Task.MACTEL, loaded.classes).is_plain_images:
        one_view = loaded.preparation.model_copy(update={"views": 1})
        loaded = loaded.model_copy(update={"preparation": one_view})
    data = for_training(
        file,
        Task.MACTEL,
        loaded.preparation,
        loaded.split,
        out,
        work,
        loaded.classes,
        test_patients=test_patients,
    )
    say("\n".join(data.account()))
    if data.classes != CHEW_GRADES:
        say(
            f"The grades are {', '.join(data.classes)}, so a node will not serve this model as MacTel. If "
            "they are Chew grades, declare all seven in the recipe: classes = [0, 1, 2, 3, 4, 5, 6]."
        )
    # Patients without a grade play no part in fitting, so they stay free for evaluation.
    graded = {entry.patient for entry in data.cohort.entries if entry.label}
    used = replace(data, roles={patient: role for patient, role in data.roles.items() if patient in graded})
    fitted = {patient for patient, role in used.roles.items() if role is Role.TRAIN}
    repeats = repeat_acquisitions(data.cohort.where(lambda entry: entry.patient not in fitted))
    volumes = data.split(Modality.OCT).map(Examples.listed)
    entry = train_mactel(out, volumes, repeats, data.classes, loaded, used.origin, seed, work)
    entry = with_precision_trial(out, entry, {Modality.OCT: volumes.calibration})
    return set_task(out, Task.MACTEL, entry.model_copy(update={"seen": used.record(out)}))


def train_mactel(
    folder: Path,
    volumes: Split[Examples],
    repeats: Examples,
    classes: tuple[str, ...],
    recipe: MacTelRecipe,
    origin: Origin,
    seed: int,
    work: Path,
) -> MacTelManifest:
    """Writes the task's files into `folder`, unless its scale is refused.

    `repeats` are repeat acquisitions of eyes outside the training set, with a number per eye as `patients`.
    """
    training, validation = volumes.training, volumes.calibration
    patients = patients_by_class([training])
    _check_enough(training, validation)
    if absent := [name for grade, name in enumerate(classes) if not patients[grade]]:
        say(f"Warning: no training patient has grade {', '.join(absent)}, so the model cannot name it.")
    from retinode.training.mactel.network import fit_graphs  # TensorFlow is slow to load; faults come first

    graphs, engine = fit_graphs(training, len(classes), recipe, seed, work), Engine.choose()
    head = engine.load(graphs.head)
    embeddings = np.concatenate([head(each[np.newaxis])["embedding"] for each in graphs.features])
    scale = fit_scale(embeddings, training.labels, training.patients, recipe.scale)
    for warning in scale.warnings:
        say(f"Warning: {warning}")
    files = {"views": graphs.views, "head": graphs.head, "scale": scale.graph()}

    def stored_in(place: Path) -> MacTelManifest:
        views, head, scale = (add_file(place, f"mactel-{name}.onnx", each) for name, each in files.items())
        return MacTelManifest(
            trained_on_phantoms=origin.phantoms,
            data=origin.description,
            recipe=recipe.as_used() | {"seed": seed},
            class_patients={name: patients[grade] for grade, name in enumerate(classes)},
            classes=classes,
            preparation=recipe.preparation,
            views=views,
            head=head,
            scale=scale,
        )

    with TemporaryDirectory(dir=work) as trial:
        entry = stored_in(Path(trial))
        model = MacTelModel.load(set_task(Path(trial), Task.MACTEL, entry), entry, engine)
    held_out = score_volumes(model, validation, "mactel validation")
    correlation = check_tracks_grades(held_out.severities, validation.labels, recipe.scale.least_correlation)
    say(
        f"The scale follows the validation grades with a Spearman correlation of {correlation:.2f}. "
        f"{scale.along_line:.0%} of the embedding's variance lies along its line, and the served map follows "
        f"that line with a correlation of {scale.fidelity:.2f}."
    )
    bound = repeatability(score_volumes(model, repeats, "mactel repeats").severities, repeats.patients)
    say(
        f"A change of severity counts as real beyond {bound.bound:.1f} points, from {bound.eyes} eyes."
        if bound
        else f"No change of severity will count as real. That needs {LEAST_EYES} eyes outside the training "
        f"set that were scanned twice at a visit, and there are {len(set(repeats.patients))}."
    )
    measured = {
        "performance": quoted_figures(model, volumes.test),
        "repeatability": bound,
        "familiarity": fit_familiarity(
            folder,
            "mactel",
            embeddings,
            training.labels,
            held_out.embeddings,
            margin=recipe.familiarity_margin,
        ),
    }
    return stored_in(folder).model_copy(update=measured)


def _check_enough(training: Examples, validation: Examples) -> None:
    if (count := len(set(training.patients))) < LEAST_PATIENTS:
        raise RetinodeError(f"A scale needs {LEAST_PATIENTS} graded training patients, not {count}.")
    if len(set(validation.labels)) < 2:
        raise RetinodeError("The scale cannot be checked: the validation patients need two grades or more.")
