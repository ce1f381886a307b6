"""Listing studies with 1,000 and with 100,000 in the database, side by side.

    python -m benchmarks.listing [--database postgresql]

Each study has an image, a revision and two deliveries. In both databases 20 wait for review, and 20 are due.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import insert, text

from retinode.service.deliveries import Courier
from retinode.service.overview import list_studies, study_history
from retinode.service.revisions import Reviser
from retinode.service.worklist import Query, find_page
from retinode.settings.node import Settings
from retinode.store.database import Store
from retinode.store.tables import DeliveryRow, InstanceRow, RevisionRow, StudyRow, now
from tests.support.postgresql import postgresql_server

SIZES = (1_000, 100_000)
WAITING = 20
ROUNDS = 21
VIEWS: dict[str, Callable[[Store], object]] = {
    "retinode studies": list_studies,
    "retinode studies 500": lambda store: study_history(store, "500"),
    "the console's worklist": lambda store: find_page(store, Query()),
    "a worker's look for deliveries": lambda store: Courier(Settings(), store).ready(10),
    "a worker's look for studies": lambda store: Reviser(Settings(), store, None).ready(10),
}


def fill(store: Store, count: int) -> None:
    at, numbers = now(), range(1, count + 1)
    study = {"state": "reported", "origin": "live", "first_received_at": at, "last_received_at": at}
    image = dict.fromkeys(("sop_instance_uid", "sop_class_uid", "sha256", "path", "caller"), "x")
    image |= {"size": 1, "origin": "live", "sending": 1, "route": [], "patient": {}, "received_at": at}
    revision = {"number": 1, "fingerprint": "x", "bundle_hash": "x", "folder": "x", "created_at": at}
    rows = {
        StudyRow: [study | {"id": n, "uid": f"2.25.{n}", "patient_id": f"P{n}"} for n in numbers],
        InstanceRow: [image | {"study_id": n} for n in numbers],
        RevisionRow: [revision | {"id": n, "study_id": n} for n in numbers],
        DeliveryRow: [
            {"revision_id": n, "destination": name, "is_retraction": False, "state": state}
            | {"due_at": at if state == "queued" else None}
            for n in numbers
            for name, state in zip(
                ("pacs", "ehr"),
                ("sent", "sent") if n % (count // WAITING) else ("queued", "waiting"),
                strict=True,
            )
        ],
    }
    with store.writing() as session:
        for table, values in rows.items():
            session.connection().execute(insert(table), values)
        if store.engine.name == "postgresql":  # as its autovacuum soon would
            session.execute(text("ANALYZE"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", choices=["sqlite", "postgresql"], default="sqlite")
    with ExitStack() as parts:
        server = parser.parse_args().database == "postgresql" and parts.enter_context(postgresql_server())
        stores = []
        for count in SIZES:
            folder = Path(parts.enter_context(TemporaryDirectory()))
            settings = Settings(data_dir=folder, database_url=server.new_database() if server else None)
            stores.append(parts.enter_context(Store.open(settings)))
            fill(stores[-1], count)
        for name, view in VIEWS.items():
            rounds = [[_seconds(view, store) for store in stores] for _ in range(ROUNDS)]
            few, many = map(statistics.median, zip(*rounds, strict=True))
            print(f"{name:32} {few * 1000:6.1f} ms {many * 1000:6.1f} ms  {many / few:.2f} times")


def _seconds(view: Callable[[Store], object], store: Store) -> float:
    start = time.perf_counter()
    view(store)
    return time.perf_counter() - start


if __name__ == "__main__":
    main()
