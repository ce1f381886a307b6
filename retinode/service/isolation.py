"""Analysing a study in a process of its own, once workers have died while they had it.

A worker's death says nothing of its cause. This process's does, since the worker lives to see it: so a
study is set aside only for what it does itself, however often workers are killed.
"""

import faulthandler
import pickle
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import structlog

from retinode.bundle import Bundle
from retinode.errors import PassingFaultError
from retinode.inference.models import Models
from retinode.service.logs import configure_logging, log_journal
from retinode.service.revisions import Reviser
from retinode.settings.node import Settings
from retinode.store.database import Store

SUSPECT_AFTER_INTERRUPTIONS = 2
LOADING_SECONDS = 900
BEGUN = b"begun"
STANDARD_ERROR = 2

log = structlog.get_logger()


def load_models(settings: Settings) -> Models:
    bundle = Bundle.open(settings.bundle)
    return Models.load(bundle, settings.device, settings.precision, data_dir=settings.data_dir)


@contextmanager
def ending_if_hung(seconds: float) -> Iterator[None]:
    """A thread cannot be stopped, so the process ends. This works even if a library keeps Python's lock."""
    faulthandler.dump_traceback_later(seconds, exit=True, file=STANDARD_ERROR)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()


def survives_analysis(settings: Settings, study_id: int, job: str) -> bool:
    """If the worker ends first, the process finishes alone, and commits only if its job is still current."""
    order = pickle.dumps((settings, study_id, job))
    ended = subprocess.run([sys.executable, "-m", __name__], input=order, stdout=subprocess.PIPE, check=False)
    if BEGUN not in ended.stdout:
        raise PassingFaultError("The process that was to analyse the study alone did not start.")
    return ended.returncode == 0


def _analyse_alone() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # they are meant for the worker, which is draining
        signal.signal(number, signal.SIG_IGN)
    configure_logging(sys.stderr)
    settings, study_id, job = pickle.load(sys.stdin.buffer)
    try:
        with Store.open(settings) as store:
            store.on_journal = log_journal
            with ending_if_hung(max(settings.worker.hung_after_seconds, LOADING_SECONDS)):
                reviser = Reviser(settings, store, load_models(settings))
            print(BEGUN.decode(), flush=True)
            with ending_if_hung(settings.worker.hung_after_seconds):
                reviser.run(study_id, job)
    except Exception:  # the process's boundary: a fault of the disk or database is not the study's
        log.exception("job failed", job=job)


if __name__ == "__main__":
    _analyse_alone()
