"""The listener alone, in the test's own process."""

from contextlib import contextmanager
from types import SimpleNamespace

from retinode.listener.server import listening
from retinode.reporting.report import MANUFACTURER
from retinode.settings.node import Settings
from retinode.store.database import Store
from tests.support.outside import free_port


@contextmanager
def started(folder, destinations=(), **options):
    settings = Settings(data_dir=folder, listener={"port": free_port(), **options}, destinations=destinations)
    with Store.open(settings) as store, listening(settings, store, MANUFACTURER):
        yield SimpleNamespace(port=settings.listener.port, store=store, settings=settings)
