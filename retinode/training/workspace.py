"""The private folder beside a bundle, where training keeps what it needs to resume."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from retinode.errors import RetinodeError
from retinode.findings import Task

_SAVED = "saved"
_LOCK = "lock"


def work_folder(out: Path) -> Path:
    return out.resolve().with_name(f"{out.resolve().name}.work")


@contextmanager
def workspace(out: Path, task: Task) -> Iterator[Path]:
    """Removed on success. After a failure only saved progress stays, and no patient's pixels.

    A bundle's tasks train one at a time, since each takes its split from those before it.
    """
    root = work_folder(out)
    work = root / task
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = FileLock(root / _LOCK).acquire(blocking=False)
    except Timeout as error:
        raise RetinodeError(f"Another process is training {out}. Wait until it ends.") from error
    except OSError as error:
        raise RetinodeError(f"Cannot write to {root}, beside the bundle: {error.strerror}.") from error
    try:
        with lock:
            work.mkdir(mode=0o700, exist_ok=True)
            _clear(work)  # of what a killed run left
            try:
                yield work
                shutil.rmtree(work / _SAVED, ignore_errors=True)
            finally:
                _clear(work)
    finally:
        with suppress(OSError):  # a folder that holds saved progress stays
            work.rmdir()
            (root / _LOCK).unlink(missing_ok=True)
            root.rmdir()


def saved_progress(work: Path, name: str, *inputs: str | bytes) -> Path:
    """A folder for a step's progress. What the step saved from any other inputs is discarded."""
    digest = hashlib.sha256()
    for part in inputs:
        digest.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    folder = work / _SAVED / name / digest.hexdigest()[:32]
    folder.mkdir(parents=True, exist_ok=True)
    for stale in set(folder.parent.iterdir()) - {folder}:
        shutil.rmtree(stale)
    return folder


def _clear(work: Path) -> None:
    for path in set(work.iterdir()) - {work / _SAVED}:
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            with suppress(PermissionError):  # Windows keeps a file while it is mapped
                path.unlink()
