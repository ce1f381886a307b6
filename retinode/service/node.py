"""Wiring a node's parts into one process."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager

import structlog

from retinode.listener.server import listening
from retinode.reporting.report import MANUFACTURER
from retinode.service.logs import log_journal
from retinode.service.roles import Role
from retinode.settings.node import Settings
from retinode.store.database import Store

log = structlog.get_logger()


@contextmanager
def running(settings: Settings, roles: Collection[Role] = tuple(Role)) -> Iterator[Store]:
    """A node, until the block ends. It listens last and stops listening first."""
    with ExitStack() as parts:
        store = parts.enter_context(Store.open(settings))
        store.on_journal = log_journal
        if Role.WORKER in roles:
            # A listener alone needs neither the models' libraries nor their memory.
            from retinode.service.isolation import load_models
            from retinode.service.worker import working

            models = load_models(settings)
            parts.enter_context(working(settings, store, models))
            if models.is_demonstration:
                log.warning("This is a demonstration bundle. Real patients' studies are kept and held.")
            if settings.shadow:
                log.warning("This is shadow mode. Reports are made and kept, and none is sent.")
            elif not settings.receivers:
                log.warning("No destinations are configured. Reports are made and kept, and none is sent.")
        if Role.LISTENER in roles:
            parts.enter_context(listening(settings, store, MANUFACTURER))
        yield store
