"""Faults at the door. What was acknowledged is kept whole, and a sender that tries again gets through."""

import os
import shutil
import signal
import socket
import sqlite3
import stat
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from multiprocessing import get_context
from pathlib import Path
from threading import Event
from types import SimpleNamespace

import psycopg
import pytest
from pydicom import uid
from pynetdicom.dsutils import encode
from sqlalchemy import select
from sqlalchemy.engine.default import DefaultDialect

from retinode.errors import PassingFaultError
from retinode.identity import Patient
from retinode.listener import storage
from retinode.listener.retrieval import Retriever
from retinode.listener.server import listening
from retinode.listener.transfers import arriving_images, remove_abandoned
from retinode.reporting.report import MANUFACTURER
from retinode.settings.node import Settings
from retinode.store.database import Store
from retinode.store.tables import InstanceRow, Origin, StudyRow, StudyState
from tests.support import wire
from tests.support.instances import changed, instance
from tests.support.listening import started
from tests.support.orthanc import orthanc
from tests.support.outside import eventually, free_port
from tests.support.postgresql import postgresql
from tests.support.running_node import running_node
from tests.support.spooled import incoming, stored

BUSY = 0xA700
# The calls that change the disk in the course of a C-STORE, each of which a kill may come before or after
STEPS = [(Path, "touch"), (os, "fsync"), (Path, "mkdir"), (Path, "replace"), (DefaultDialect, "do_commit")]


def is_kept(listener, image):
    return any(path.read_bytes().endswith(encode(image, False, True)) for path in stored(listener, image))


@contextmanager
def another_listener(settings):
    settings = settings.model_copy(
        update={"listener": settings.listener.model_copy(update={"port": free_port()})}
    )
    with Store.open(settings) as store, listening(settings, store, MANUFACTURER):
        yield SimpleNamespace(port=settings.listener.port, store=store, settings=settings)


@pytest.fixture(scope="module")
def database_url():
    with postgresql() as url:
        yield url


def die_at_step(settings, moment, ready):
    def dying(call):
        def step(*arguments, **options):
            next(moments) == moment and os.kill(os.getpid(), signal.SIGKILL)
            result = call(*arguments, **options)
            next(moments) == moment and os.kill(os.getpid(), signal.SIGKILL)
            return result

        return step

    moments = iter(range(1000))
    with another_listener(settings) as listener:
        for owner, name in STEPS:
            setattr(owner, name, dying(getattr(owner, name)))
        ready.send(listener.port)
        Event().wait()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_kill_at_any_step_of_a_store_loses_nothing(tmp_path):
    """The first image of a study and the next are recorded in different ways, so each is killed in turn."""
    forking, acknowledged, moment = get_context("fork"), [], 0
    with Store.open(Settings(data_dir=tmp_path / "empty")):
        pass
    while len(acknowledged) < 2:
        settings = Settings(data_dir=shutil.copytree(tmp_path / "empty", tmp_path / str(moment)))
        images = [instance(200_000, StudyInstanceUID="2.25.1") for _ in range(2)]
        ours, theirs = forking.Pipe()
        process = forking.Process(target=die_at_step, args=(settings, moment, theirs), daemon=True)
        process.start()
        acknowledged, moment = [], moment + 1
        with wire.open_association(ours.recv()) as peer, suppress(ConnectionError):
            for image in images:
                peer.sendall(b"".join(wire.store_pdus(image)))
                acknowledged += [image] if wire.read_response(peer) else []
        process.kill()
        process.join()
        with another_listener(settings) as restarted:
            for image in images:
                assert is_kept(restarted, image) == bool(image in acknowledged or stored(restarted, image))
                assert wire.store(restarted.port, image).Status == 0
                assert (is_kept(restarted, image), len(stored(restarted, image))) == (True, 1)
            assert len(list(settings.data_dir.rglob("*.dcm"))) == 2
    assert moment > 4 * len(STEPS)


def test_the_file_its_name_and_its_record_are_synced_in_that_order(tmp_path, monkeypatch):
    def noting(call, what):
        return lambda *arguments: calls.append(what(*arguments)) or call(*arguments)

    calls = []
    with started(tmp_path) as listener:
        kinds = {stat.S_IFREG: "file", stat.S_IFDIR: "folder"}
        monkeypatch.setattr(
            os, "fsync", noting(os.fsync, lambda fd: kinds[stat.S_IFMT(os.fstat(fd).st_mode)])
        )
        monkeypatch.setattr(Path, "replace", noting(Path.replace, lambda *_: "rename"))
        monkeypatch.setattr(
            DefaultDialect, "do_commit", noting(DefaultDialect.do_commit, lambda *_: "commit")
        )
        for new_folders in (3, 0):
            calls.clear()
            assert wire.store(listener.port, instance(StudyInstanceUID="2.25.1")).Status == 0
            assert calls == ["file", *["folder"] * new_folders, "rename", "folder", "commit"]


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """The default reserve, and `room` bytes more for the spool."""

    def usage(path):
        used = sum(file.stat().st_size for file in (tmp_path / "spool").rglob("*") if file.is_file())
        return SimpleNamespace(free=1e9 + disk.room - used)

    disk = SimpleNamespace(room=0)
    monkeypatch.setattr(shutil, "disk_usage", usage)
    return disk


def test_a_disk_that_is_nearly_full_refuses_until_there_is_room(tmp_path, disk):
    small, large = instance(), instance(10_000_000)
    with started(tmp_path) as listener, wire.open_association(listener.port) as peer:
        for disk.room, image, status in [
            (-1, small, BUSY),
            (5e6, large, BUSY),
            (5e6, small, 0),
            (2e7, large, 0),
        ]:
            peer.sendall(b"".join(wire.store_pdus(image)))
            response = wire.read_response(peer)
            assert (response.Status, is_kept(listener, image), incoming(listener)) == (status, not status, [])
            assert not status or "disk_reserve_gb" in response.ErrorComment


def test_fetching_stops_at_the_reserve_and_is_tried_again(tmp_path, tmp_path_factory, disk):
    with orthanc(tmp_path_factory.mktemp("pacs"), dicomweb=True) as pacs:
        for source, method in ((pacs.destination, "get"), (pacs.web_destination, "wado")):
            scan = {
                "SOPClassUID": uid.OphthalmicPhotography8BitImageStorage,
                "StudyInstanceUID": uid.generate_uid(),
            }
            for image in (images := [instance(100_000, Modality="OP", **scan) for _ in range(3)]):
                image.save_as(tmp_path / "upload", enforce_file_format=True)
                pacs.upload(tmp_path / "upload")
            shutil.rmtree(tmp_path / "spool" / "studies", ignore_errors=True)
            settings = Settings(
                data_dir=tmp_path, destinations=[source], priors={"source": "pacs", "method": method}
            )
            with Store.open(settings) as store:
                retriever = Retriever(settings, store, source, MANUFACTURER)
                request = (scan["StudyInstanceUID"], Patient.from_header(images[0], ""), Origin.PRIOR)
                for disk.room, most in ((-1, 0), (150_000, 1)):
                    with pytest.raises(PassingFaultError, match="disk_reserve_gb"):
                        retriever.fetch(*request)
                    assert len([*store.spool.root.rglob("*.dcm"), *store.spool.root.rglob("*.part")]) <= most
                disk.room = 1e6
                retriever.fetch(*request)
                assert all(stored(SimpleNamespace(store=store), image) for image in images)


def test_a_database_that_does_not_answer_is_not_waited_for(tmp_path, monkeypatch):
    image = instance()
    with started(tmp_path) as listener:
        with (
            closing(sqlite3.connect(tmp_path / "database/records.sqlite")) as other,
            monkeypatch.context() as patch,
        ):
            patch.setattr(storage, "DATABASE_SECONDS", 0.2)
            other.execute("BEGIN IMMEDIATE")
            response = wire.store(listener.port, image)
        assert (response.Status, response.ErrorComment) == (BUSY, "The node's database is not answering.")
        assert wire.store(listener.port, image).Status == 0
        assert (is_kept(listener, image), len(stored(listener, image)), incoming(listener)) == (True, 1, [])


def test_images_are_refused_while_postgresql_is_away_and_taken_once_it_is_back(tmp_path, database_url):
    image = instance()
    with (
        another_listener(Settings(data_dir=tmp_path, database_url=database_url)) as listener,
        psycopg.connect(database_url, dbname="template1", autocommit=True) as admin,
    ):
        admin.execute("ALTER DATABASE postgres ALLOW_CONNECTIONS false")
        admin.execute(
            "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE datname = 'postgres'"
        )
        assert (wire.store(listener.port, image).Status, incoming(listener)) == (BUSY, [])
        admin.execute("ALTER DATABASE postgres ALLOW_CONNECTIONS true")
        assert (wire.store(listener.port, image).Status, is_kept(listener, image)) == (0, True)


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_one_study_at_two_listeners_on_many_associations_is_kept_once(tmp_path, database, request):
    url = request.getfixturevalue("database_url") if database == "postgresql" else None
    study_uid = uid.generate_uid()
    images = [instance(StudyInstanceUID=study_uid) for _ in range(4)]
    versions = [*images, changed(images[0], SeriesDescription="Corrected")]
    with ExitStack() as stack, ThreadPoolExecutor(10) as pool:
        pair = [
            stack.enter_context(another_listener(Settings(data_dir=tmp_path, database_url=url))) for _ in "ab"
        ]
        sendings = [(each.port, image, encode(image, False, True)) for image in versions for each in pair]
        assert {response.Status for response in pool.map(lambda each: wire.store(*each), sendings)} == {0}
        assert all(is_kept(pair[0], image) for image in versions)
        with pair[0].store.reading() as session:
            study = session.scalars(select(StudyRow).filter_by(uid=study_uid)).one()
            replaced = session.scalars(select(InstanceRow.replaced_at).filter_by(study_id=study.id)).all()
    assert (study.state, study.sendings, len(replaced), replaced.count(None)) == (StudyState.QUEUED, 1, 5, 4)


@pytest.mark.parametrize("ending", ["close", "reset", "release"])
def test_an_association_dropped_in_an_image_keeps_only_those_before_it(tmp_path, ending):
    whole, cut = instance(), instance(200_000)
    with started(tmp_path) as listener:
        with wire.open_association(listener.port) as peer:
            peer.sendall(b"".join(wire.store_pdus(whole) + wire.store_pdus(cut)[:-1]))
            assert wire.read_response(peer).Status == 0
            eventually(lambda: incoming(listener))
            peer.sendall(wire.RELEASE if ending == "release" else wire.store_pdus(cut)[-1][:-1])
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", ending == "reset", 0))
        eventually(lambda: not incoming(listener))
        assert (is_kept(listener, whole), stored(listener, cut)) == (True, [])


@pytest.mark.parametrize("shift", [-86400, 86400])
def test_a_clock_change_ends_no_transfer_and_revives_no_abandoned_one(tmp_path, monkeypatch, shift):
    image, clock = instance(200_000), time.time
    *first, last = wire.store_pdus(image)
    with started(tmp_path) as listener, wire.open_association(listener.port) as peer:
        peer.sendall(b"".join(first))
        eventually(lambda: incoming(listener))
        (left := listener.store.spool.incoming / "1-a.part").touch()
        monkeypatch.setattr(time, "time", lambda: clock() + shift)
        peer.sendall(last)
        assert (wire.read_response(peer).Status, is_kept(listener, image)) == (0, True)
        assert arriving_images(left.parent, 30) == []
        remove_abandoned(left.parent, 30)
        assert not left.exists()


def test_sigterm_lets_an_image_finish_and_only_the_service_can_read_it(tmp_path):
    def is_refusing():
        with suppress(ConnectionError), wire.connect(node.port):
            return False
        return True

    image = instance(20_000_000)
    command, *pdus = wire.store_pdus(image)
    permissive = ["sh", "-c", 'umask 0; exec "$@"', "sh"]
    with running_node(tmp_path, role="listener", wrapper=permissive) as node, ExitStack() as peers:
        busy, stalled = (peers.enter_context(wire.open_association(node.port)) for _ in range(2))
        stalled.sendall(command)
        busy.sendall(command)
        node.process.terminate()
        eventually(lambda: busy.sendall(pdus.pop(0)) or is_refusing())
        busy.sendall(b"".join(pdus))
        assert wire.read_response(busy).Status == 0
        assert node.process.wait(60) == 0
    [kept] = node.data_dir.rglob("*.dcm")
    assert kept.read_bytes().endswith(encode(image, False, True))
    assert not list(node.data_dir.rglob("*.part"))
    assert {stat.S_IMODE(path.stat().st_mode) for path in node.data_dir.rglob("*")} == {0o600, 0o700}
