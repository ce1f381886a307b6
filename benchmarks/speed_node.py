"""A real node on loopback: its start, the wait for a report, its memory and its idle load."""

import time
from argparse import Namespace
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from pydicom import dcmread

from benchmarks.full_size_studies import another_study
from retinode.identity import Patient
from retinode.service.actions import find_study
from retinode.service.stand_ins import ehr_stand_in, pacs_stand_in
from retinode.settings.node import load_settings
from retinode.store.database import Store
from retinode.store.tables import now
from tests.support.running_node import RunningNode, running_node

IDLE_SECONDS = 5
PATIENCE_SECONDS = 300


def gigabytes(node: RunningNode) -> float:
    return psutil.Process(node.process.pid).memory_info().rss / 1e9


def send_another(node: RunningNode, options: Namespace, number: int) -> str:
    with TemporaryDirectory() as scratch:
        paths = another_study(options.folder / "studies", number, Path(scratch))
        uid = dcmread(paths[0], stop_before_pixels=True).StudyInstanceUID
        node.send(paths, "-xs")
    return uid


def node(options: Namespace) -> Iterator[tuple[str, str, str]]:
    count, bundle = options.studies or 10, options.bundle or options.folder / "bundle"
    patients = [Patient(id=f"PHANTOM-{n}", issuer="HOSPITAL", birth_date="19700101") for n in range(count)]
    with TemporaryDirectory() as scratch, pacs_stand_in() as pacs, ehr_stand_in(patients) as ehr:
        settings = {
            "bundle": bundle,
            "listener": {"quiet_seconds": options.quiet},
            "destinations": [pacs.destination, ehr.destination],
        }
        start = time.monotonic()
        with running_node(Path(scratch), **settings):
            first_start = time.monotonic() - start
        start = time.monotonic()
        with (
            running_node(Path(scratch), **settings) as running,
            Store.open(load_settings(running.config)) as store,
        ):
            second_start = time.monotonic() - start
            yield "Node ready", f"{second_start:.1f} s; {first_start:.1f} s on its first start", "15 s"
            waits, memory = [], []
            for number in range(count):
                uid, deadline = send_another(running, options, number), time.monotonic() + PATIENCE_SECONDS
                while len(pacs.files) < 2 * (number + 1) or len(ehr.transactions) <= number:
                    assert time.monotonic() < deadline, running.log
                    time.sleep(0.01)
                delivered = now()
                with store.reading() as session:
                    quiet = find_study(session, uid).last_received_at + timedelta(seconds=options.quiet)
                waits.append((delivered - quiet).total_seconds())
                memory.append(gigabytes(running))
            yield (
                f"Quiet period of {options.quiet:g} s over, to SR, PDF and FHIR delivered, {count} studies",
                f"median {np.median(waits):.2f} s, 95th percentile {np.percentile(waits, 95):.2f} s",
                "1 s",
            )
            yield (
                "Node's resident memory",
                f"{memory[0]:.2f} GB after one study, {memory[-1]:.2f} GB after {count}",
                "3 GB",
            )
            running.wait_for("sent", uid=uid)
            yield (
                "Idle node",
                f"{psutil.Process(running.process.pid).cpu_percent(IDLE_SECONDS):.1f}% of a core",
                "3%",
            )


def soak(options: Namespace) -> Iterator[tuple[str, str, str]]:
    count, bundle = options.studies or 500, options.bundle or options.folder / "bundle"
    with (
        TemporaryDirectory() as scratch,
        pacs_stand_in() as pacs,
        running_node(Path(scratch), bundle=bundle, destinations=[pacs.destination]) as running,
    ):
        memory = []
        for number in range(count):
            send_another(running, options, number)
            deadline = time.monotonic() + PATIENCE_SECONDS
            while len(pacs.files) < 2 * number:  # a study is made while the one before is analysed
                assert time.monotonic() < deadline, running.log
                time.sleep(0.05)
            memory.append(gigabytes(running))
    fifths = ", ".join(f"{np.median(each):.2f}" for each in np.array_split(memory, 5))
    yield (
        f"Resident memory in each fifth of {count} studies, {options.bundle or 'full-size'} bundle",
        f"{fifths} GB",
        "Flat",
    )
