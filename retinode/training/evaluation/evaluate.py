"""`retinode evaluate`: choosing the patients whom a bundle has not seen, and measuring it on them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Literal

from retinode.bundle import Bundle
from retinode.errors import RetinodeError
from retinode.findings import Figure, Task
from retinode.manifest import GeneManifest, MacTelManifest
from retinode.sheets import column_name, write_csv
from retinode.training.calibration import as_served
from retinode.training.cohort.ledger import seen_roles
from retinode.training.cohort.listing import Role
from retinode.training.cohort.prepared import Cohort
from retinode.training.cohort.uses import CohortFile, account, held_out
from retinode.training.evaluation import recording
from retinode.training.evaluation.cases import Cases, ImageModel, classes_of, score_cases
from retinode.training.evaluation.folds import assign_folds, train_folds
from retinode.training.evaluation.rankings import read_ranking
from retinode.training.evaluation.report import Trial, write_report
from retinode.training.progress import say
from retinode.training.recipes import GeneRecipe, ImageRecipe, load_recipe

Visits = int | Literal["as served"] | None  # each patient's latest so many; None for all


@dataclass(frozen=True)
class Request:
    file: CohortFile
    out: Path
    task: Task | None = None
    visits: Visits = "as served"
    rankings: Sequence[Path] = ()
    pairs: Path | None = None
    folds: int | None = None
    recipe: str | None = None
    with_umap: bool = True
    record: bool = False


def evaluate(bundle: Bundle, request: Request) -> list[Figure]:
    """Writes the results to `request.out`, and gives the figures that a report would quote."""
    tasks = list(bundle.manifest.tasks)
    task = request.task or (tasks[0] if len(tasks) == 1 else Task.GENES)
    _check(bundle, task, request)
    rankings = [read_ranking(path) for path in request.rankings]
    request.out.mkdir(mode=0o700, parents=True, exist_ok=True)  # it will hold patients' IDs
    TemporaryFile(dir=request.out).close()
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        if task is Task.MACTEL:
            figures, has_phantoms = _mactel(bundle, request, Path(scratch))
        else:
            trial = (_cross_validate if request.folds else _hold_out)(bundle, task, request, Path(scratch))
            figures = write_report(trial, request.out, rankings, with_umap=request.with_umap)
            has_phantoms = trial.has_phantoms
    if request.record:
        if not figures:
            raise RetinodeError("No held-out case has a label, so there are no figures to record.")
        measured_on = "held-out phantoms" if has_phantoms else "a site's held-out patients"
        recording.save(
            bundle, task, recording.with_figures(bundle.manifest.tasks[task], figures, measured_on)
        )
    return figures


def _check(bundle: Bundle, task: Task, request: Request) -> None:
    entry = None if request.folds else recording.entry_for(bundle, task)
    other_visits = request.visits not in ("as served", _served_visits(entry))
    problems = {
        "--folds and --recipe go together.": bool(request.folds) != bool(request.recipe),
        "--folds is for the tasks genes, screener and quality.": request.folds and task is Task.MACTEL,
        "--pairs and --gradings are for the task mactel.": (
            (request.pairs or request.file.gradings) and task is not Task.MACTEL
        ),
        "--ranking and --visits are for the task genes.": (
            (request.rankings or request.visits != "as served") and task is not Task.GENES
        ),
        "Cross-validation measures other models than the bundle's, so it cannot be recorded.": (
            request.record and request.folds
        ),
        "Reports quote figures for the visits that were calibrated on. Leave out --visits to record.": (
            request.record and other_visits
        ),
    }
    if found := [problem for problem, applies in problems.items() if applies]:
        raise RetinodeError(" ".join(found))
    if request.record:
        recording.check_changeable(bundle)


def _served_visits(entry: object) -> int | None:
    calibrations = entry.calibrations.values() if isinstance(entry, GeneManifest) else ()
    return next((each.visits for each in calibrations), 1)


def _mactel(bundle: Bundle, request: Request, work: Path) -> tuple[list[Figure], bool]:
    from retinode.training.mactel import evaluation

    model = recording.entry_for(bundle, Task.MACTEL)
    assert isinstance(model, MacTelManifest)
    whole = request.file.prepare(Task.MACTEL, model.preparation, bundle, work, model.classes)
    cohort = held_out(request.file, whole, bundle, Role.TEST)
    say("\n".join(account(cohort)))
    return evaluation.evaluate(bundle, cohort, request.out, pairs=request.pairs), recording.has_phantoms(
        cohort
    )


def _hold_out(bundle: Bundle, task: Task, request: Request, work: Path) -> Trial:
    file, model = request.file, _model(bundle, task)
    whole = file.prepare(task, model.preparation, bundle, work)
    test = _as_read(held_out(file, whole, bundle, Role.TEST), task, model, request.visits)
    if not any(entry.label in classes_of(model) for entry in test.entries):
        problem = f"No held-out patient of {file.path} has both a class and a modality that the model knows."
        raise RetinodeError(f"{problem} Its classes are {', '.join(classes_of(model))}.")
    say("\n".join(account(test)))
    validation = _validation(file, whole, bundle) if task is Task.GENES else replace(whole, entries=())
    validation = _as_read(validation, task, model, request.visits).where(
        lambda e: e.label in classes_of(model)
    )
    return Trial(
        task,
        everyone=score_cases(bundle, model, test),
        validation=score_cases(bundle, model, validation),
        columns=_subgroup_columns(file, whole, task),
        account=account(test),
        source=f"Held-out cases of {file.path.name}. Model {model.hash[:12]}, from {model.data}.",
        about={"cohort": file.path.name, "task_hash": model.hash},
        has_phantoms=recording.has_phantoms(test),
    )


def _validation(file: CohortFile, whole: Cohort, bundle: Bundle) -> Cohort:
    """Those whom the bundle or, failing that, the sheet gives to validation, and who are not tested."""
    seen = seen_roles(whole, bundle, other_site=file.other_site)
    return whole.where(lambda entry: seen.get(entry.patient, entry.source.role) is Role.VALIDATION)


def _cross_validate(bundle: Bundle, task: Task, request: Request, work: Path) -> Trial:
    """The bundle lends only its quality gate."""
    assert request.folds
    assert request.recipe
    file = request.file
    recipe = load_recipe(request.recipe, task, GeneRecipe if task is Task.GENES else ImageRecipe)
    whole = file.prepare(task, recipe.preparation, bundle, work)
    fold_of = assign_folds(whole, request.folds)
    write_csv(request.out / "folds.csv", ["patient_id", "fold"], fold_of.items())
    scored, tested = [], []
    for trained, patients in train_folds(file, task, request.recipe, fold_of, bundle, request.out):
        model = _model(trained, task)
        fold = held_out(file, whole.with_test_patients(patients), trained, Role.TEST)
        tested.append(_as_read(fold, task, model, request.visits))
        scored.append(score_cases(trained, model, tested[-1]))
    classes = scored[0].classes
    notes = [
        f"Fold {number}: {note}"
        for number, each in enumerate(tested, 1)
        for note in each.notes[len(whole.notes) :]
    ]
    entries = tuple(entry for each in tested for entry in each.entries)
    return Trial(
        task,
        everyone=Cases(classes, tuple(case for cases in scored for case in cases)),
        validation=Cases(classes, ()),  # each fold's validation patients are tested in another
        columns=_subgroup_columns(file, whole, task),
        account=account(replace(whole, entries=entries, notes=(*whole.notes, *notes))),
        source=(
            f"{request.folds}-fold cross-validation of {Path(request.recipe).name} on {file.path.name}. "
            "Each case is scored once, by a model trained without its family."
        ),
        about={"cohort": file.path.name, "folds": request.folds, "recipe": Path(request.recipe).name},
        has_phantoms=recording.has_phantoms(whole),
    )


def _model(bundle: Bundle, task: Task) -> ImageModel:
    model = recording.entry_for(bundle, task)
    assert isinstance(model, ImageModel)
    return model


def _as_read(cohort: Cohort, task: Task, model: ImageModel, visits: Visits) -> Cohort:
    """The scans that a node would give the model."""
    read = cohort.where(lambda entry: entry.modality in model.ensembles)
    notes = []
    if unread := len(cohort.entries) - len(read.entries):
        notes.append(f"Left out {unread} scan(s) of a modality that the model does not read.")
    latest = read
    if task is not Task.QUALITY:  # which judges each scan alone
        latest = as_served(read, _served_visits(model) if visits == "as served" else visits)
    if earlier := len(read.entries) - len(latest.entries):
        notes.append(f"Left out {earlier} scan(s) from earlier visits than a report would read.")
    return replace(latest, notes=(*latest.notes, *notes))


def _subgroup_columns(file: CohortFile, cohort: Cohort, task: Task) -> list[str]:
    """A screener's labels, as written, name the diseases. A gene model's are its classes."""
    label = column_name(file.label_column)
    return [column for column in cohort.sheet.columns if task is not Task.GENES or column != label]
