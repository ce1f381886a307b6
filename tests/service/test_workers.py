"""Workers as real processes that die, pause, crash and hang, on both databases."""

import os
import signal
import socket
from contextlib import ExitStack
from datetime import timedelta
from functools import partial

import psutil
import pytest
from pydicom.uid import generate_uid
from sqlalchemy import NullPool, create_engine, select, text, update

from benchmarks.soak import soak
from retinode.service import housekeeping, revisions
from retinode.service import worker as workflows
from retinode.service.overview import study_history
from retinode.service.stand_ins import pacs_stand_in
from retinode.settings.node import load_settings
from retinode.store.database import Store
from retinode.store.tables import DeliveryRow, InstanceRow, StudyRow, now
from retinode.store.upkeep_tables import WorkerRow
from tests.support.bundles import altered_bundle
from tests.support.instances import arrive, changed
from tests.support.machines import Machine
from tests.support.outside import eventually, free_port
from tests.support.relay import Relay
from tests.support.running_node import write_config

# Python runs this at each start, so it reaches the process that analyses a study alone.
TRAP = """
import os, signal, sys, threading

def hook(event, about):
    if event == "open" and str(about[0]) == {path!r} and os.path.exists({armed!r}):
        {action}

sys.addaudithook(hook)
"""
CRASH, HANG, PAUSE = "os.abort()", "threading.Event().wait()", "os.kill(os.getpid(), signal.SIGSTOP)"


def load_trap(script):
    if script.exists():
        os.environ["PYTHONPATH"] = str(script.parent)
        exec(script.read_text(), {})


class Fleet:
    def __init__(self, folder, parts, database):
        self.folder, self._parts, self._database = folder, parts, database
        self.pacs = parts.enter_context(pacs_stand_in())
        self.configure()
        self.store = parts.enter_context(Store.open(self.settings))

    def configure(self, **changes):
        settings = {"listener": {"quiet_seconds": 0}, "destinations": [self.pacs.destination], **changes}
        console = {"port": free_port()}
        self.config = write_config(self.folder / "node.toml", console=console, **settings, **self._database)
        self.settings = load_settings(self.config)

    def trap(self, path, action):
        """What a worker that starts from now on does on opening this image. Returns the way to mend it."""
        script = self.folder / "sitecustomize.py"
        script.write_text(TRAP.format(path=str(path), armed=str(script), action=action))
        return script.unlink

    def worker(self, host="one", prepare=None):
        prepare = prepare or partial(load_trap, self.folder / "sitecustomize.py")
        return self._parts.enter_context(Machine(self.config, "worker", host, prepare))

    def receive(self, image):
        """As a new patient's study. Returns its file in the spool."""
        uid = generate_uid()
        arrive(self.store, self.settings, changed(image, StudyInstanceUID=uid, PatientID=uid[-12:]))
        return self.store.spool.root / self.value(InstanceRow.path, InstanceRow.id.desc())

    def value(self, column, order=None):
        """Of the first row."""
        with self.store.reading() as session:
            return session.scalar(select(column).order_by(column.class_.id if order is None else order))

    def wait_for(self, number, status, meanwhile=lambda: None):
        def reached():
            meanwhile()
            study = study_history(self.store, str(number))
            return study.status == status and study

        return eventually(reached, 180)


@pytest.fixture
def fleet(tmp_path, database):
    with ExitStack() as parts:
        yield Fleet(tmp_path, parts, database)


@pytest.fixture
def fleet_on_each(tmp_path, each_database):
    with ExitStack() as parts:
        yield Fleet(tmp_path, parts, each_database)


def test_a_paused_workers_study_moves_to_another_and_its_waking_does_no_harm(fleet_on_each, right):
    fleet = fleet_on_each
    fleet.configure(worker={"dead_after_seconds": 2})
    path = fleet.receive(right)
    mend = fleet.trap(path, PAUSE)
    paused = fleet.worker("one")
    eventually(lambda: psutil.Process(paused.process.pid).status() == psutil.STATUS_STOPPED)
    name = fleet.value(StudyRow.worker)
    mend()
    other = fleet.worker("two")
    fleet.wait_for(1, "sent")
    other.kill()
    paused.signal(signal.SIGCONT)
    fleet.receive(right)
    fleet.wait_for(2, "sent")  # by the one that woke, so its old job is over
    assert len(fleet.wait_for(1, "sent").revisions) == 1
    assert (len(list(path.parent.glob("revision-*"))), len(fleet.pacs.files)) == (1, 4)
    assert fleet.value(WorkerRow.name, WorkerRow.id.desc()) == name


def test_kills_never_set_a_study_aside(fleet, right):
    mend = fleet.trap(fleet.receive(right), HANG)
    worker = fleet.worker()
    for kills in range(2 * revisions.MAX_CRASHES):
        eventually(lambda: hurry(fleet) or is_claimed_after(fleet, kills))  # noqa: B023
        worker.signal(signal.SIGSTOP)  # so that it starts no process after the kill
        os.killpg(worker.process.pid, signal.SIGKILL)
        worker.kill()
        if kills == 2 * revisions.MAX_CRASHES - 1:
            mend()
        worker.start()
    assert "delayed" not in [each.event for each in fleet.wait_for(1, "sent", lambda: hurry(fleet)).journal]


def is_claimed_after(fleet, kills):
    return fleet.value(StudyRow.interruptions) == kills and fleet.value(StudyRow.worker)


def hurry(fleet):
    """Skip the back-off."""
    with fleet.store.writing() as session:
        session.execute(update(StudyRow).where(StudyRow.due_at > now()).values(due_at=now()))


def test_a_study_that_crashes_its_process_is_set_aside_while_the_rest_go_on(fleet, right):
    fleet.trap(fleet.receive(right), CRASH)
    fleet.receive(right)
    worker = fleet.worker()
    held = fleet.wait_for(1, "held", worker.revive)
    assert held.reason == revisions.CRASHES_THE_WORKER
    assert fleet.wait_for(2, "sent").revisions[0].created_at < held.journal[-1].at
    assert worker.log.count("] working ") == 3  # it died twice, and watched the other crashes


def test_a_hung_analysis_ends_the_worker_and_then_only_a_process_of_its_own(fleet, right):
    fleet.configure(worker={"hung_after_seconds": 1})
    fleet.trap(fleet.receive(right), HANG)
    with fleet.store.writing() as session:  # as after one such death, and two such processes
        session.execute(update(StudyRow).values(interruptions=1, crashes=revisions.MAX_CRASHES - 1))
    worker = fleet.worker()
    assert fleet.wait_for(1, "held", worker.revive).reason == revisions.CRASHES_THE_WORKER
    assert (worker.log.count("] working "), worker.log.count("Timeout (")) == (2, 2)


def test_sigterm_lets_a_delivery_finish_and_leaves_nothing_claimed(fleet, right):
    with socket.create_server(("127.0.0.1", 0)) as door:
        slow = fleet.pacs.destination.model_copy(update={"port": door.getsockname()[1]})
        fleet.configure(destinations=[slow])
        fleet.receive(right)
        worker = fleet.worker()
        door.settimeout(120)
        waiting = door.accept()[0]
        worker.wait_until_ready().signal(signal.SIGTERM)
        eventually(lambda: "] stopping" in worker.log)
        Relay(door, fleet.pacs.destination.port).join(waiting)
    worker.process.join(60)
    assert (worker.process.exitcode, study_history(fleet.store, "1").status) == (0, "sent")
    assert (fleet.value(DeliveryRow.worker), fleet.value(WorkerRow.name)) == (None, None)


def upgrade():
    """To a release that also keeps house every second, and keeps no ended workflow."""
    workflows.WORKFLOW_VERSION, workflows.WORKFLOWS_KEPT = "next", timedelta()
    housekeeping.FIRST_AFTER = housekeeping.INTERVAL = timedelta(seconds=1)


def test_work_survives_an_upgrade_and_a_new_bundle_and_ended_workflows_are_purged(fleet_on_each, right):
    fleet = fleet_on_each
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hanging = fleet.pacs.destination.model_copy(update={"port": silent.getsockname()[1]})
        fleet.configure(destinations=[hanging])
        fleet.receive(right)
        mend = fleet.trap(fleet.receive(right), HANG)
        fleet.receive(right)
        old = fleet.worker()
        eventually(lambda: fleet.value(DeliveryRow.worker))
        old.kill()  # with one study on its way, one in analysis and one in the queue
    mend()
    fleet.configure(bundle=altered_bundle(fleet.folder / "bundle", mactel=None).folder)
    fleet.worker(prepare=upgrade)
    assert [len(fleet.wait_for(number, "sent").revisions) for number in (1, 2, 3)] == [1, 1, 1]
    with fleet.store.reading() as session:
        first, second, third = (session.get(StudyRow, n).current.bundle_hash for n in (1, 2, 3))
    assert first != second == third
    assert len(fleet.pacs.files) == 6
    engine = create_engine(fleet.store.jobs_url, poolclass=NullPool)
    table = "workflow_status" if engine.name == "sqlite" else "dbos.workflow_status"
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as jobs:
        versions = text(f"SELECT DISTINCT application_version FROM {table}")
        eventually(lambda: jobs.scalars(versions).all() == ["1"])  # what the old release left is kept longer


def test_images_are_scored_in_the_quiet_period_and_a_clock_set_back_strands_nothing(fleet, right):
    fleet.configure(listener={"quiet_seconds": 3600})
    path = fleet.receive(right)
    fleet.worker()
    eventually(lambda: len(list(path.with_name("cache").glob("*"))) >= 3)
    assert study_history(fleet.store, "1").revisions == ()
    ahead = now() + timedelta(days=365)  # where the clock stood when the image came
    with fleet.store.writing() as session:
        session.execute(update(StudyRow).values(last_received_at=ahead, scheduled_at=ahead, due_at=ahead))
    fleet.wait_for(1, "sent")


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_short_soak_keeps_every_promise(tmp_path, kind):
    outcome = soak(tmp_path, kind, studies=10, kills=4, outages=3, seed=0)
    assert outcome.faults == []
    assert (outcome.counts["studies"], outcome.counts["images"], outcome.counts["kills"]) == (10, 11, 4)
