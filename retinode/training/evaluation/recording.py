"""Changing what a bundle's reports quote."""

from collections.abc import Sequence

from retinode.bundle import DEMONSTRATION_FOLDER, Bundle, set_task
from retinode.errors import RetinodeError
from retinode.findings import Figure, Task
from retinode.manifest import TaskManifest
from retinode.training.cohort.prepared import Cohort
from retinode.training.evaluation.card import write_card

_MEASURED = "; measured on "


def entry_for(bundle: Bundle, task: Task) -> TaskManifest:
    if task not in (tasks := bundle.manifest.tasks):
        raise RetinodeError(f"This bundle has no task {task}. It has: {', '.join(tasks) or 'none'}.")
    return tasks[task]


def check_changeable(bundle: Bundle) -> None:
    if bundle.folder.resolve() == DEMONSTRATION_FOLDER.resolve():
        raise RetinodeError(
            f"The bundle that comes with Retinode stays as it is. Copy {bundle.folder} first."
        )


def has_phantoms(cohort: Cohort) -> bool:
    return any(entry.is_phantom for entry in cohort.entries)


def with_figures(entry: TaskManifest, figures: Sequence[Figure], measured_on: str = "") -> TaskManifest:
    """A report names the data behind its figures, so the two change together."""
    origin = entry.data.partition(_MEASURED)[0]
    data = f"{origin.rstrip('.')}{_MEASURED}{measured_on}" if measured_on else origin
    return entry.model_copy(update={"performance": tuple(figures), "data": data})


def save(bundle: Bundle, task: Task, entry: TaskManifest) -> Bundle:
    """Refuses if the task has changed since `bundle` was opened, as `entry` would undo that."""
    if Bundle.open(bundle.folder).manifest.tasks.get(task) != bundle.manifest.tasks[task]:
        raise RetinodeError(f"The task {task} of {bundle.folder} changed meanwhile. Run this again.")
    changed = set_task(bundle.folder, task, entry)
    write_card(changed)
    return changed
