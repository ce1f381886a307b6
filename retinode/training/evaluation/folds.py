"""Cross-validation: every family is tested once, by a model that was trained without it."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from retinode.bundle import Bundle, add_file, set_task
from retinode.errors import RetinodeError
from retinode.findings import Task
from retinode.training.cohort.prepared import Cohort
from retinode.training.cohort.splitting import shuffled
from retinode.training.cohort.uses import CohortFile
from retinode.training.progress import say
from retinode.training.train import train


def assign_folds(cohort: Cohort, count: int) -> dict[str, str]:
    """Each patient's fold: from the sheet's `fold` column, or else dealt out by family, class by class."""
    if "fold" in cohort.sheet.columns:
        fold_of = _listed_folds(cohort)
        if (found := len(set(fold_of.values()))) != count:
            raise RetinodeError(f"The fold column of {cohort.sheet.path} names {found} folds, not {count}.")
    else:
        label_of = {cohort.family_of[entry.patient]: entry.label for entry in cohort.entries}
        if len(label_of) < count:
            raise RetinodeError(f"{count} folds need as many families, and the cohort has {len(label_of)}.")
        dealt = sorted(shuffled(list(label_of), 0), key=label_of.__getitem__)
        fold_of = {family: str(place % count + 1) for place, family in enumerate(dealt)}
    return {patient: fold_of[cohort.family_of[patient]] for patient in cohort.present}


def _listed_folds(cohort: Cohort) -> dict[str, str]:
    first: dict[str, tuple[str, int]] = {}
    for source in (entry.source for entry in cohort.entries):
        fold = source.columns.get("fold", "").casefold()
        earlier, row = first.setdefault(cohort.family_of[source.patient], (fold, source.row))
        if not fold:
            cohort.sheet.complain(source.row, "fold is empty.")
        elif earlier and fold != earlier:
            cohort.sheet.complain(
                source.row, f"It shares a patient or family with row {row}, in another fold."
            )
    cohort.sheet.check()
    return {family: fold for family, (fold, _) in first.items()}


def train_folds(
    file: CohortFile, task: Task, recipe: str, fold_of: Mapping[str, str], gate: Bundle, out: Path
) -> Iterator[tuple[Bundle, list[str]]]:
    """Each fold's bundle and test patients. All train through the quality gate of `gate`, if it has one."""
    folds = sorted(set(fold_of.values()))
    for number, fold in enumerate(folds, 1):
        say(f"Fold {number} of {len(folds)}")
        folder = out / "folds" / f"{task}-{number}"
        if task is not Task.QUALITY:
            _copy_gate(gate, folder)
        patients = [patient for patient in fold_of if fold_of[patient] == fold]
        yield train(file, task, recipe, folder, test_patients=patients), patients


def _copy_gate(bundle: Bundle, folder: Path) -> None:
    """Without its record of patients, whose split would overrule the folds."""
    if gate := bundle.manifest.quality:
        ensembles = {
            modality: ensemble.model_copy(
                update={
                    "graphs": tuple(
                        add_file(folder, each.name, bundle.read(each)) for each in ensemble.graphs
                    ),
                    "familiarity": None,
                }
            )
            for modality, ensemble in gate.ensembles.items()
        }
        set_task(folder, Task.QUALITY, gate.model_copy(update={"ensembles": ensembles, "seen": None}))
