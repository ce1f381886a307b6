"""A cohort for training, and the part of one that a bundle may be calibrated or evaluated on."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from retinode.bundle import MANIFEST_NAME, Bundle
from retinode.errors import RetinodeError
from retinode.findings import Modality, Task
from retinode.genes import is_gene_class
from retinode.inference.engine import Engine
from retinode.inference.models import QualityModel
from retinode.manifest import QUALITY_CLASSES, SCREENER_CLASSES, ImagePreparation, StoredFile, ViewPreparation
from retinode.settings.selection import SelectionSettings
from retinode.training.cohort.gradings import Gradings
from retinode.training.cohort.ledger import record_roles, seen_roles
from retinode.training.cohort.listing import Listing, Role, read_listing
from retinode.training.cohort.prepared import Cohort, prepare_cohort
from retinode.training.cohort.scans import Reader, Stage
from retinode.training.cohort.splitting import SplitRules, split_patients, strata_of
from retinode.training.examples import Examples, Origin, Split

Preparation = ImagePreparation | ViewPreparation


@dataclass(frozen=True)
class CohortFile:
    """A cohort as the user names it."""

    path: Path
    label_column: str = "label"
    gradings: Path | None = None  # dated MacTel grades, in place of labels
    other_site: bool = False  # none of its patients can be among those that the bundle has seen
    selection: SelectionSettings = SelectionSettings()  # noqa: RUF009

    def listing(self, task: Task, order: Sequence[str] = ()) -> Listing:
        return read_listing(
            self.path, task, label_column=None if self.gradings else self.label_column, order=order
        )

    def prepare(
        self,
        task: Task,
        preparation: Preparation,
        bundle: Bundle | None,
        work: Path,
        order: Sequence[str] = (),
    ) -> Cohort:
        """Through the bundle's quality gate, where it has one. Pixels go into `work`."""
        listing = self.listing(task, order)
        gate = bundle.manifest.quality if bundle and task is not Task.QUALITY else None
        quality = QualityModel.load(bundle, gate, Engine.choose()) if bundle and gate else None
        gradings = Gradings.read(self.gradings, order) if self.gradings else None
        cohort = prepare_cohort(listing, Reader(task, preparation, self.selection, quality), work, gradings)
        if not cohort.entries:
            raise RetinodeError(
                "\n  ".join([f"{self.path} has no scan that {task} can use.", *account(cohort)])
            )
        return cohort


@dataclass(frozen=True)
class TrainingCohort:
    task: Task
    cohort: Cohort
    classes: tuple[str, ...]
    roles: Mapping[str, Role]

    @property
    def origin(self) -> Origin:
        phantoms = any(entry.is_phantom for entry in self.cohort.entries)
        kind = "phantoms" if phantoms else "patients"
        return Origin(f"a site's own cohort of {len(self.roles)} {kind}", phantoms)

    def part(self, role: Role) -> Cohort:
        return self.cohort.where(lambda entry: self.roles[entry.patient] is role)

    def split(self, modality: Modality) -> Split[Examples]:
        """Validation patients are never used to choose a model, so they are the calibration patients."""
        return Split(*(self.part(role).examples(modality, self.classes) for role in Role))

    def record(self, folder: Path) -> StoredFile:
        """The task's `seen`."""
        return record_roles(folder, self.task, self.cohort, self.roles)

    def account(self) -> list[str]:
        strata = strata_of(self.cohort, self.classes)
        counts = Counter((strata[patient], role) for patient, role in self.roles.items())
        table = [
            f"{name or 'no label'}: " + ", ".join(f"{counts[name, role]} {role}" for role in Role)
            for name in (*self.classes, "")
            if name in strata.values()
        ]
        lines = [*account(self.cohort), "Patients by class and split:", *(f"  {line}" for line in table)]
        if self.task is Task.GENES and (others := [name for name in self.classes if not is_gene_class(name)]):
            lines.append(f"A node will not serve this bundle, as these are not genes: {', '.join(others)}.")
        return lines


def for_training(
    file: CohortFile,
    task: Task,
    preparation: Preparation,
    rules: SplitRules,
    out: Path,
    work: Path,
    order: Sequence[str] = (),
    *,
    test_patients: Collection[str] | None = None,
) -> TrainingCohort:
    """Split as the other tasks of the bundle at `out` are.

    `order` names ordinal classes, mildest first. `test_patients` replaces the sheet's split with a fold.
    """
    bundle = Bundle.open(out) if (out / MANIFEST_NAME).exists() else None
    cohort = file.prepare(task, preparation, bundle, work, order)
    if test_patients is not None:
        cohort = cohort.with_test_patients(test_patients)
    classes = tuple(order) or classes_of(cohort, task, rules)
    if task is Task.GENES:
        cohort = cohort.where(lambda entry: entry.label in classes, Stage.RARE_CLASS)
    seen = seen_roles(cohort, bundle, replacing=task, other_site=file.other_site) if bundle else {}
    data = TrainingCohort(task, cohort, classes, split_patients(cohort, classes, rules, seen))
    trained = {entry.label for entry in data.part(Role.TRAIN).entries} & set(classes)
    if len(trained) < 2 or (task is not Task.MACTEL and trained != set(classes)):
        enough = f", with at least {rules.min_patients} patients each" if task is Task.GENES else ""
        problem = f"Training needs two classes or more{enough}, and training patients in every class."
        raise RetinodeError("\n  ".join([problem, *data.account()]))
    return data


def classes_of(cohort: Cohort, task: Task, rules: SplitRules) -> tuple[str, ...]:
    patients = Counter(label for label, _ in {(each.label, each.patient) for each in cohort.entries} if label)
    match task:
        case Task.GENES:
            return tuple(sorted(name for name, count in patients.items() if count >= rules.min_patients))
        case Task.SCREENER:
            return SCREENER_CLASSES
        case Task.QUALITY:
            return QUALITY_CLASSES
        case Task.MACTEL:
            return tuple(sorted(patients, key=int))


def held_out(file: CohortFile, cohort: Cohort, bundle: Bundle, role: Role) -> Cohort:
    """The patients who may serve in `role`, which is validation (to calibrate) or test. Notes say who not."""
    seen = seen_roles(cohort, bundle, other_site=file.other_site)
    # Where a sheet has no validation rows, training drew those patients from its train rows.
    drawn = {patient for patient, had in seen.items() if had is role is Role.VALIDATION}
    listed = cohort.where(
        lambda each: (
            each.source.role in (None, role) or (each.source.role is Role.TRAIN and each.patient in drawn)
        )
    )
    reasons = {
        Role.TRAIN: "was trained on",
        Role.VALIDATION: "was calibrated on",
        Role.TEST: "keeps for testing",
    }
    barred = Counter(seen[patient] for patient in listed.present if seen.get(patient, role) is not role)
    notes = [
        f"Left out {count} patient(s) whom the bundle {reasons[had]}, counting relatives and shared images."
        for had, count in barred.items()
    ]
    kept = listed.where(lambda entry: seen.get(entry.patient, role) is role)
    if not kept.entries:
        why = notes or [f"No row with a usable scan has the split {role}."]
        raise RetinodeError(" ".join([f"{file.path} has no patient left for {role}.", *why]))
    return replace(kept, notes=(*kept.notes, *notes))


def account(cohort: Cohort) -> list[str]:
    """What was lost at each stage of preparation, and what is left."""
    lines = list(cohort.notes)
    for stage in Stage:
        lost = [loss for loss in cohort.losses if loss.stage is stage]
        lines.append(f"{len(lost):>7} lost: {stage}")
        for reason, count in Counter(loss.reason for loss in lost if loss.reason).most_common(3):
            row = next(loss.source.row for loss in lost if loss.reason == reason)
            lines.append(f"{'':>14}{count} as in row {row}: {reason}")
        if stage is Stage.RARE_CLASS and lost:
            lines.append(f"{'':>14}{', '.join(sorted({loss.source.label for loss in lost}))}")
    kinds = Counter(entry.modality.name for entry in cohort.entries)
    detail = ", ".join(f"{count} {kind}" for kind, count in kinds.items()) or "none"
    return [*lines, f"{len(cohort.entries):>7} scans left ({detail}), of {len(cohort.present)} patients"]
