"""Variations on the demonstration bundle."""

import shutil

from retinode.bundle import DEMONSTRATION_FOLDER, MANIFEST_NAME, Bundle


def altered_bundle(folder, **changes):
    """A copy with tasks changed, as in screener={"threshold": 1}, or gone, as in mactel=None."""
    shutil.copytree(DEMONSTRATION_FOLDER, folder)
    manifest = Bundle.open(folder).manifest
    tasks = {
        task: None if fields is None else getattr(manifest, task).model_copy(update=fields)
        for task, fields in changes.items()
    }
    (folder / MANIFEST_NAME).write_text(manifest.model_copy(update=tasks).model_dump_json())
    return Bundle.open(folder)


def clinical_bundle(folder):
    """Stands for a bundle trained on patients."""
    tasks = Bundle.open("demo").manifest.tasks
    return altered_bundle(folder, **{task: {"trained_on_phantoms": False} for task in tasks})
