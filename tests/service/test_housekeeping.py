"""Retention, sweeps, erasure and backups, on both databases."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest
from pydicom.uid import generate_uid
from sqlalchemy import update
from typer.testing import CliRunner

from retinode.cli.commands import erase as erase_command
from retinode.errors import RetinodeError
from retinode.service import actions, audit, erasure, housekeeping, revisions
from retinode.service.overview import list_studies
from retinode.settings.node import Settings
from retinode.settings.upkeep import RetentionSettings
from retinode.store import backup, retention
from retinode.store.database import Store, declared_tables
from retinode.store.tables import StudyRow, now
from retinode.store.upkeep_tables import HousekeepingRow
from tests.support.instances import changed
from tests.support.running_node import write_config
from tests.support.site import Site

ROOMY = RetentionSettings(max_disk_percent=100)


@pytest.fixture
def database(each_database):
    return each_database


@pytest.fixture
def site(site):
    site.change("ehr", release="auto")
    return site


def another_study(image, **attributes):
    return changed(image, StudyInstanceUID=generate_uid(), SOPInstanceUID=generate_uid(), **attributes)


def after(site, days, limits=ROOMY):
    retention.enforce(site.store, limits, now() + timedelta(days=days))


def images(site):
    return list(site.store.spool.root.glob("studies/*/*/*.dcm"))


def test_old_images_go_then_reports_and_a_late_image_is_held(site, right, left):
    site.work(right)
    [image] = images(site)
    image.with_name("cache").mkdir()
    after(site, ROOMY.image_days - 1)
    assert image.exists()
    after(site, ROOMY.image_days + 1)
    assert [path.name[:10] for path in image.parent.iterdir()] == ["revision-1"]
    site.work(another_study(right, StudyDate="20000101"))  # an earlier visit does not reopen it
    assert site.study(1).status == "sent"

    site.work(left)
    assert site.study(1).status == "held"
    site.work(right)  # now all of it is back
    assert len(site.study(1).revisions) == 2
    after(site, ROOMY.report_days + 1)
    assert (list_studies(site.store), image.parent.exists()) == ([], False)
    assert site.work(left).reason == revisions.WAS_REMOVED
    actions.rerun(site.store, right.StudyInstanceUID)
    assert len(site.work().revisions) == 1


def test_a_full_disk_takes_nothing_recent_unfinished_or_needed_by_what_is(site, right):
    site.work(another_study(right, StudyDate="20000101"))  # the prior of a study that waits
    site.change("ehr", release="after_review")
    site.work(right)
    site.configure(destinations=(site.pacs.destination,))
    site.work(another_study(right, PatientID=""))
    site.work(another_study(right, PatientID="DONE"))
    site.change("pacs", shadow=True)
    site.work(another_study(right, PatientID="SHADOW"))
    site.receive(another_study(right, PatientID="NEW"))
    statuses = ["queued", "shadow", "sent", "held", "waiting", "sent"]
    assert [each.status for each in list_studies(site.store)] == statuses

    crowded = RetentionSettings(max_disk_percent=1e-9)
    after(site, crowded.min_image_days - 1, crowded)
    assert len(images(site)) == 6
    after(site, crowded.min_image_days + 1, crowded)
    assert [site.study(n).journal[-1].event == "purged" for n in range(1, 7)] == [0, 0, 0, 1, 1, 0]
    after(site, 2 * ROOMY.report_days)
    assert ([each.id for each in list_studies(site.store)], len(images(site))) == ([6, 5, 3, 2, 1], 4)


def test_a_new_visit_keeps_the_images_that_its_trend_reads(site, right):
    site.work(another_study(right, StudyDate="20000101"))
    with site.store.writing() as session:
        session.execute(update(StudyRow).values(last_received_at=now() - timedelta(days=5000)))
    site.work(right)
    after(site, 0)
    assert len(images(site)) == 2


def test_workers_take_turns_and_a_clock_that_leaps_ahead_expires_nothing(site, right):
    with ThreadPoolExecutor(4) as workers:
        assert len(list(filter(None, workers.map(housekeeping.take_turn, [site.store] * 4)))) == 1
    site.work(right)
    before = now() - timedelta(days=20 * 365)
    with site.store.writing() as session:
        session.execute(update(HousekeepingRow).values(began_at=before, believed_at=before))
        session.execute(update(StudyRow).values(last_received_at=before))
    turns = []
    housekeeping.keep_house(site.settings.model_copy(update={"retention": ROOMY}), site.store, turns.append)
    assert (turns, len(images(site))) == ([before + timedelta(days=1)], 1)


def test_sweeps_remove_only_old_files_without_a_record_and_find_a_lost_job(site, right):
    site.work(right)
    [image] = images(site)
    kept = set(image.parent.rglob("*"))
    leftovers = [image.with_name("0.dcm"), image.with_name("revision-2-x"), site.store.spool.incoming / "tmp"]
    for path in leftovers:
        path.touch()
    for path in [*kept, *leftovers]:
        os.utime(path, (0, 0))
    (fresh := image.with_name("1.dcm")).touch()
    housekeeping.sweep_leftovers(site.store, image.parent.parent.name)
    assert (set(image.parent.rglob("*")), leftovers[-1].exists()) == (kept | {fresh}, False)

    site.receive(another_study(right, StudyDate="20990101"))
    with site.store.writing() as session:
        session.execute(update(StudyRow).values(job=None, due_at=None))
    housekeeping.requeue_jobless(site.store)
    assert site.work().status == "sent"


def everything_in(site):
    with site.store.engine.connect() as connection:
        rows = [connection.execute(table.select()).all() for table in declared_tables().sorted_tables]
    files = [path.read_bytes() for path in site.settings.data_dir.rglob("*") if path.is_file()]
    return repr([list(map(tuple, each)) for each in rows]).encode() + b"".join(files)


def test_erasing_leaves_no_trace_of_a_patient_and_all_of_another(site, right, left):
    site.configure(destinations=(site.pacs.destination,))
    gone = {"PatientID": "GONE-ID", "PatientName": "Gonename^A"}
    site.work(another_study(left, StudyDate="20000101", **gone))
    site.work(changed(right, **gone))
    site.receive(right)  # it was the wrong patient's
    site.analyse()
    with pytest.raises(RetinodeError, match="still being withdrawn"):
        erasure.erase(site.store, site.settings, "GONE-ID")
    site.work(another_study(left, IssuerOfPatientID="CLINIC", PatientID=right.PatientID))
    assert b"Gonename" in everything_in(site)

    assert erasure.erase(site.store, site.settings, "GONE-ID") == 2
    assert sorted(each.study for each in audit.trail(site.store) if each.action == "erased") == [1, 2]
    assert [text for text in (b"GONE-ID", b"Gonename") if text in everything_in(site)] == []
    assert [(each.id, each.status) for each in list_studies(site.store)] == [(3, "sent"), (2, "sent")]
    actions.resend(site.store, site.settings, "2", "pacs", 2)
    for patient_id, message in [("GONE-ID", "holds nothing"), (right.PatientID, "--issuer one of")]:
        with pytest.raises(RetinodeError, match=message):
            erasure.erase(site.store, site.settings, patient_id)
    assert erasure.erase(site.store, site.settings, right.PatientID, "CLINIC") == 1
    assert len(images(site)) == 1


def test_the_erase_command_asks_first(site, right, database, tmp_path):
    site.receive(right)
    config = write_config(tmp_path / "node.toml", data_dir=".", **database)
    for answer, left_over in [("n", 1), ("y", 0)]:
        CliRunner().invoke(erase_command.app, [right.PatientID, "--config", config], input=answer)
        assert len(images(site)) == left_over


def test_a_backup_restores_on_either_database_and_carries_on(site, right, left, postgresql, tmp_path_factory):
    site.change("ehr", release="after_review")
    site.work(right)
    site.receive(another_study(left, StudyDate="20990101"))
    folder = tmp_path_factory.mktemp("backup")
    assert backup.back_up(site.store, folder) == 2
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.rglob("*")} == {0o600, 0o700}
    with pytest.raises(RetinodeError, match="not empty"):
        backup.back_up(site.store, folder)
    with pytest.raises(RetinodeError, match="already has studies"):
        backup.restore(folder, site.store)

    url = None if site.settings.database_url else postgresql.new_database()
    place = Settings(data_dir=tmp_path_factory.mktemp("restored"), database_url=url)
    with Store.open(place) as store:
        with pytest.raises(RetinodeError, match="not a complete backup"):
            backup.restore(site.settings.data_dir, store)
        assert backup.restore(folder, store) == 2
        restored = Site(site.settings, store, site.models, site.pacs, site.ehr)
        assert restored.study(1).journal == site.study(1).journal
        assert sorted(map(Path.read_bytes, images(restored))) == sorted(map(Path.read_bytes, images(site)))
        actions.release(store, "1", 1, "Reviewer")
        assert restored.work(another_study(right, StudyDate="20990202")).id == 3
        assert (restored.study(1).status, restored.study(2).status, len(site.srs)) == ("sent", "waiting", 3)


def test_a_backup_that_has_lost_files_restores_only_when_told_to(site, right, tmp_path_factory):
    site.work(right)
    folder = tmp_path_factory.mktemp("backup")
    backup.back_up(site.store, folder)
    [image] = folder.glob("spool/studies/*/*/*.dcm")
    with Store.open(Settings(data_dir=tmp_path_factory.mktemp("restored"))) as store:
        for damage in (lambda: image.write_bytes(image.read_bytes()[:-1]), image.unlink):
            damage()
            with pytest.raises(RetinodeError, match="has lost"):
                backup.restore(folder, store)
        (folder / backup.MARKER).write_text("")
        assert backup.restore(folder, store) == 1


def test_a_backup_without_the_spools_volume_is_not_complete(site, right, tmp_path_factory):
    site.work(right)
    folder = tmp_path_factory.mktemp("backup")
    site.store.spool.root.rename(site.settings.data_dir / "away")
    with pytest.raises(RetinodeError, match="is incomplete"):
        backup.back_up(site.store, folder)
    assert not (folder / backup.MARKER).exists()
