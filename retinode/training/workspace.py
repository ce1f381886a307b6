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


def work_folder(out: Path, task: Task) -> Path:
    return out.resolve().with_name(f"{out.resolve().name}.{task}.work")


@contextmanager
def workspace(out: Path, task: Task) -> Iterator[Path]:
    """Removed on success. After a failure only saved progress stays, and no patient's pixels."""
    work = work_folder(out, task)
    try:
        work.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = FileLock(work / _LOCK).acquire(blocking=False)
    except Timeout as error:
        raise RetinodeError(f"Another process is already training {task} for {out}.") from error
    except OSError as error:
        raise RetinodeError(f"Cannot write to {work}, beside the bundle: {error.strerror}.") from error
    try:
        with lock:
            _clear(work)  # of what a killed run left
            try:
                yield work
            finally:
                _clear(work)
            shutil.rmtree(work / _SAVED, ignore_errors=True)
    finally:
        if not (work / _SAVED).exists():
            shutil.rmtree(work, ignore_errors=True)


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
    for path in set(work.iterdir()) - {work / _SAVED, work / _LOCK}:
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            with suppress(PermissionError):  # Windows keeps a file while it is mapped
                path.unlink()
