"""Studies from four senders, through kills and outages. Then everything that docs/reliability.md promises.

    python -m benchmarks.soak sqlite
    python -m benchmarks.soak postgresql

The seed fixes the studies, and which process or peer fails after which study. The instant is left to chance.
"""

import argparse
import os
import random
import sqlite3
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Lock
from urllib.parse import urlsplit

from sqlalchemy import func, select
from sqlalchemy.exc import SQLAlchemyError

from benchmarks import soak_audit
from benchmarks.soak_studies import patient_of, write_studies
from retinode.service.stand_ins import LOOPBACK, Ehr, Pacs, ehr_stand_in, pacs_stand_in
from retinode.settings.node import load_settings
from retinode.store.database import Store
from retinode.store.tables import WORK_TABLES, StudyRow
from retinode.store.upkeep_tables import WorkerRow
from tests.support.machines import FORKS, PRELOADED, Machine
from tests.support.outside import free_port
from tests.support.postgresql import postgresql_server
from tests.support.relay import Relay, relay_to
from tests.support.running_node import storescu, write_config

SENDERS = 4
BACKLOG = 24  # senders wait beyond this, so that faults fall on analyses and deliveries to the very end
PATIENCE_SECONDS = 240  # without any progress


@dataclass
class Soak:
    folder: Path
    store: Store
    machines: list[Machine]
    ports: list[int]
    pacs: Pacs
    ehr: Ehr
    outages: dict[str, Callable[[float], None]]
    acknowledged: list[Path] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    studies_sent: int = 0
    restarting: Lock = field(default_factory=Lock)
    given_up: Event = field(default_factory=Event)

    def wait(self, condition: Callable[[], object]) -> None:
        """For as long as reports keep arriving."""
        progress, since = -1, time.monotonic()
        while not (self.given_up.is_set() or condition()):
            if progress != (progress := len(self.ehr.transactions)):
                since = time.monotonic()
            if time.monotonic() - since > PATIENCE_SECONDS:
                self.given_up.set()
            time.sleep(0.1)

    def send(self, number: int, images: list[Path]) -> None:
        """As a PACS does: each image until it is acknowledged, to whichever listener."""
        self.wait(lambda: number - len(self.ehr.transactions) < BACKLOG)
        choice = random.Random(number).choice

        def is_stored(image: Path) -> bool:
            result = storescu(choice(self.ports), [image], "-v", route="RETINODE", check=False)
            self.counts["sends"] += 1
            return "Received Store Response (Success)" in result.stderr + result.stdout

        for image in images:
            self.wait(partial(is_stored, image))
            if self.given_up.is_set():
                raise TimeoutError(f"No report came for {PATIENCE_SECONDS} s. Use --keep for the logs.")
            self.acknowledged.append(image)
        self.studies_sent += 1

    def kill(self, chance: random.Random, marks: list[int]) -> None:
        """Where there are two workers, the middle kill takes one for good, with a study in its hands."""
        for index, mark in enumerate(marks):
            self.wait(lambda: self.studies_sent >= mark)  # noqa: B023
            time.sleep(chance.uniform(0, 0.3))
            workers = [each for each in self.machines if each.role == "worker"]
            is_final = len(workers) > 1 and index >= len(marks) // 2
            victim = workers[-1] if is_final else chance.choice(self.machines)
            if is_final:
                self.wait(lambda: self._is_analysing(victim) or not self._unfinished())  # noqa: B023
            with self.restarting:
                self._revive(victim)
                victim.kill()
                self.counts["kills"] += 1
                if is_final:
                    self.machines.remove(victim)
                else:
                    victim.start()

    def cut(self, chance: random.Random, marks: list[int]) -> None:
        names = list(self.outages)
        for index, mark in enumerate(marks):
            self.wait(lambda: self.studies_sent >= mark)  # noqa: B023
            name = names[index % len(names)]
            self.outages[name](chance.uniform(0.5, 2.5))
            self.counts[f"outages of the {name}"] += 1

    def supervise(self, is_over: Callable[[], bool]) -> None:
        """A process that starts while the database is away says so and ends, as it would under systemd."""

        def look() -> bool:
            with self.restarting:
                for machine in self.machines:
                    self._revive(machine)
            return is_over() and not self._unfinished()

        self.wait(look)

    def _revive(self, machine: Machine) -> None:
        if not machine.process.is_alive():
            self.counts[f"ends without a kill, with status {machine.process.exitcode}"] += 1
            machine.start()

    def _unfinished(self) -> bool:
        with suppress(SQLAlchemyError), self.store.reading() as session:
            return any(session.scalar(select(func.count(table.due_at))) for table in WORK_TABLES)
        return True

    def _is_analysing(self, machine: Machine) -> bool:
        claimed = select(StudyRow.id).join(WorkerRow, WorkerRow.name == StudyRow.worker)
        with suppress(SQLAlchemyError), self.store.reading() as session:
            return bool(session.scalar(claimed.where(WorkerRow.host == machine.host)))
        return False


def _cut_relay(relay: Relay, seconds: float) -> None:
    relay.down.set()
    time.sleep(seconds)
    relay.down.clear()


def _lock_sqlite(folder: Path, seconds: float) -> None:
    with ExitStack() as locks:
        for path in folder.glob("*.sqlite"):
            locks.enter_context(closing(sqlite3.connect(path, timeout=60))).execute("BEGIN IMMEDIATE")
        time.sleep(seconds)


@contextmanager
def _site(folder: Path, database: str, studies: int) -> Iterator[Soak]:
    with ExitStack() as parts:
        ehr = parts.enter_context(ehr_stand_in(map(patient_of, range(studies))))
        to_ehr = parts.enter_context(relay_to(urlsplit(ehr.destination.url).port))
        pacs = parts.enter_context(pacs_stand_in())
        to_pacs = parts.enter_context(relay_to(pacs.destination.port))
        (folder / "share").mkdir()
        destinations = [
            pacs.destination.model_copy(update={"port": to_pacs.port}),
            ehr.destination.model_copy(update={"url": f"http://{LOOPBACK}:{to_ehr.port}"}),
            {"name": "share", "kind": "folder", "path": "share", "files": ["findings"]},
        ]
        settings = {"destinations": destinations, "worker": {"dead_after_seconds": 10}}
        outages = {"database": partial(_lock_sqlite, folder / "data/database")}
        if database == "postgresql":
            server = parts.enter_context(postgresql_server())
            settings["database_url"] = server.url
            outages["database"] = lambda seconds: (server.crash(), time.sleep(seconds), server.start())
        outages |= {"PACS": partial(_cut_relay, to_pacs), "EHR": partial(_cut_relay, to_ehr)}
        machines, ports = [], [free_port() for _ in range(2 if database == "postgresql" else 1)]
        for number, port in enumerate(ports):
            listener = {"port": port, "quiet_seconds": 0.2, "idle_timeout_seconds": 5}
            console = {"port": free_port()}
            config = write_config(folder / f"{number}.toml", listener=listener, console=console, **settings)
            for role in ("listener", "worker"):
                machines.append(parts.enter_context(Machine(config, role, f"{role}-{number}")))
        for machine in machines:
            machine.wait_until_ready()
        yield Soak(
            folder,
            parts.enter_context(Store.open(load_settings(config))),
            machines,
            ports,
            pacs,
            ehr,
            outages,
        )


def soak(
    folder: Path, database: str, studies: int, kills: int, outages: int, seed: int
) -> soak_audit.Outcome:
    chance = random.Random(seed)
    images = write_studies(folder / "sent", studies)
    # One fault in each stretch of studies, so that a process has usually begun to work again by the next.
    kill_marks, outage_marks = (
        [int((index + chance.random()) * studies / count) for index in range(count)]
        for count in (kills, outages)
    )
    with _site(folder, database, studies) as site, ThreadPoolExecutor(SENDERS) as senders:
        with ThreadPoolExecutor(2) as faults:
            tasks = [
                faults.submit(site.kill, random.Random(chance.random()), kill_marks),
                faults.submit(site.cut, random.Random(chance.random()), outage_marks),
                *(senders.submit(site.send, number, paths) for number, paths in enumerate(images)),
            ]
            try:
                site.supervise(lambda: all(task.done() for task in tasks))
            finally:
                site.given_up.set()
        for task in tasks:
            task.result()
        return soak_audit.audit(folder, site.store, site.pacs, site.ehr, site.acknowledged, site.counts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", choices=["sqlite", "postgresql"])
    for name, default in {"studies": 1000, "kills": 200, "outages": 30, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--keep", type=Path, help="a new folder to work in, and to keep the logs in")
    options = parser.parse_args()
    os.environ["TCP_NODELAY"] = "1"  # for DCMTK
    # Each process runs this file's imports.
    FORKS.set_forkserver_preload([*PRELOADED, soak_audit.__name__, postgresql_server.__module__])
    start = time.monotonic()
    with TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        outcome = soak(
            folder, options.database, options.studies, options.kills, options.outages, options.seed
        )
    for name, count in sorted(outcome.counts.items()):
        print(f"{count:6} {name}")
    print(*outcome.faults or ["Every promise held."], f"{time.monotonic() - start:.0f} s", sep="\n")
    sys.exit(bool(outcome.faults))


if __name__ == "__main__":
    main()
