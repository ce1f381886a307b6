"""A log without patient data.

Libraries quote header values, URLs and SQL parameters in their messages, warnings and exceptions. So of
anything that Retinode did not word itself, the log keeps only the kind and the place in the code.
"""

import logging
import os
import sys
import threading
import traceback
from pathlib import Path
from typing import TextIO

import structlog
from structlog.typing import EventDict

from retinode.errors import RetinodeError
from retinode.store.tables import JournalRow

log = structlog.get_logger()


def describe(error: BaseException) -> str:
    if isinstance(error, RetinodeError):
        return str(error)
    if isinstance(error, OSError) and error.errno:
        return f"{type(error).__name__}: {os.strerror(error.errno)}"
    return type(error).__name__


def log_journal(entry: JournalRow) -> None:
    about = {name: value for name in ("revision", "destination", "detail") if (value := getattr(entry, name))}
    level = (
        logging.WARNING if entry.event.endswith(("held", "delayed", "failed", "left out")) else logging.INFO
    )
    log.log(level, entry.event, study=entry.study_id, **about)


def configure_logging(stream: TextIO, level: int = logging.INFO) -> None:
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            _without_exception_text,
            structlog.dev.ConsoleRenderer(colors=stream.isatty(), pad_event_to=20, sort_keys=False),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(stream),
    )
    logging.captureWarnings(True)
    logging.basicConfig(handlers=[_LibraryErrors()], force=True)
    # DBOS prints by itself unless it finds a handler.
    logging.getLogger("dbos").handlers = [logging.NullHandler()]
    sys.excepthook = lambda kind, error, trace: log.critical("crashed", exc_info=error)
    threading.excepthook = lambda crash: log.error("a thread crashed", exc_info=crash.exc_value)


class _LibraryErrors(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info and record.exc_info[1]
        # The listener and the deliveries word a peer's faults themselves.
        is_peer_fault = record.name.startswith("pynetdicom") and (not error or isinstance(error, OSError))
        if record.levelno >= logging.ERROR and not is_peer_fault:
            log.warning(
                "library error", at=f"{record.name}:{record.funcName}:{record.lineno}", exc_info=error
            )


def _without_exception_text(logger: object, method: str, event: EventDict) -> EventDict:
    given = event.pop("exc_info", None)
    error = sys.exception() if given is True else given
    if isinstance(error, BaseException):
        frames = traceback.extract_tb(error.__traceback__)[-6:]
        event["error"] = describe(error)
        event["trace"] = ">".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    return event
