"""/healthz, /readyz and /metrics. They need no login, and hold no patient data.

A listener or a worker alone serves them without the console's web framework, to stay small.
"""

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any

from prometheus_client import CollectorRegistry, Gauge, Info, ProcessCollector, generate_latest
from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from retinode import __version__
from retinode.service.status import NodeStatus, node_status
from retinode.settings.node import Settings
from retinode.store.database import Store
from retinode.store.tables import StudyRow, now

TEXT = "text/plain; version=0.0.4; charset=utf-8"  # Prometheus's format, which suits the others too

Answer = tuple[HTTPStatus, bytes]


@dataclass(frozen=True)
class Monitor:
    settings: Settings
    store: Store

    @property
    def pages(self) -> dict[str, Callable[[], Answer]]:
        return {"/healthz": self.health, "/readyz": self.readiness, "/metrics": self.metrics}

    def health(self) -> Answer:
        """Says nothing of the database, since a restart would not mend that."""
        return HTTPStatus.OK, b"ok\n"

    def readiness(self) -> Answer:
        try:
            with self.store.reading() as session:
                session.execute(select(StudyRow.id).limit(1))
        except SQLAlchemyError:
            return HTTPStatus.SERVICE_UNAVAILABLE, b"The database does not answer.\n"
        if not os.access(self.store.spool.incoming, os.W_OK):
            return HTTPStatus.SERVICE_UNAVAILABLE, b"The spool cannot be written.\n"
        return HTTPStatus.OK, b"ready\n"

    def metrics(self) -> Answer:
        try:
            return HTTPStatus.OK, generate_latest(_registry(node_status(self.store, self.settings)))
        except (SQLAlchemyError, OSError):
            return HTTPStatus.SERVICE_UNAVAILABLE, b"The database or the spool does not answer.\n"


def _registry(status: NodeStatus) -> CollectorRegistry:
    """Read from the store at each scrape, so every process of a node gives the same figures."""
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    Info("retinode_build", "The running release.", registry=registry).info({"version": __version__})

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"retinode_{name}", meaning, labels, registry=registry)

    gauge("studies", "Studies that the node has a record of.").set(status.studies)
    gauge("workers", "Workers with a recent heartbeat.").set(sum(each.is_alive for each in status.workers))
    gauge("disk_free_bytes", "Free space under the spool.").set(status.disk_free_bytes)
    gauge("disk_total_bytes", "All space under the spool.").set(status.disk_total_bytes)
    received = gauge("last_received_timestamp_seconds", "When an image last arrived; 0 before any.")
    received.set(_timestamp(status.last_received_at))
    unfinished = gauge("unfinished_studies", "Studies that are held, waiting for review or queued.", "status")
    for name, count in status.unfinished.items():
        unfinished.labels(name).set(count)
    deliveries = gauge("deliveries", "Reports and retractions, by where they stand.", "destination", "state")
    sent = gauge("last_sent_timestamp_seconds", "When it last took one; 0 before any.", "destination")
    age = gauge("oldest_queued_delivery_seconds", "Since that report was made or released.", "destination")
    for each in status.destinations:
        sent.labels(each.name).set(_timestamp(each.last_sent_at))
        age.labels(each.name).set((now() - each.queued_since).total_seconds() if each.queued_since else 0)
        for state, count in each.deliveries.items():
            deliveries.labels(each.name, state).set(count)
    return registry


def _timestamp(time: datetime | None) -> float:
    return time.timestamp() if time else 0


@contextmanager
def monitoring(settings: Settings, store: Store, listening: socket.socket) -> Iterator[None]:
    pages = Monitor(settings, store).pages

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            page = pages.get(self.path.partition("?")[0])
            status, body = page() if page else (HTTPStatus.NOT_FOUND, b"The console is not running here.\n")
            self.send_response(status)
            self.send_header("Content-Type", TEXT)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            """A request's text is anyone's, and stays out of the log."""

    with ThreadingHTTPServer(("", 0), Handler, bind_and_activate=False) as server:
        server.socket.close()
        server.socket = listening
        Thread(target=server.serve_forever, args=[0.1], name="monitoring", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
