import stat
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from datetime import timedelta

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import select, text
from sqlalchemy.exc import IntegrityError

from retinode.errors import RetinodeError
from retinode.settings.node import Settings
from retinode.store.database import MIGRATIONS, SCHEMA_VERSION, Store, declared_tables
from retinode.store.spool import Spool
from retinode.store.tables import InstanceRow, StudyRow, StudyState, now
from tests.support.instances import arrive, instance
from tests.support.postgresql import postgresql


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def settings(request, tmp_path_factory):
    data_dir = tmp_path_factory.mktemp("store") / "100% odd? #name"
    if request.param == "sqlite":
        yield Settings(data_dir=data_dir)
    else:
        with postgresql() as url:
            yield Settings(data_dir=data_dir, database_url=url)


@pytest.fixture
def store(settings):
    with Store.open(settings) as store:
        yield store


def rows(store, image):
    with store.reading() as session:
        study = session.scalars(select(StudyRow).filter_by(uid=image.StudyInstanceUID)).one()
        return study, session.scalars(study.instances.select()).all()


def test_migrations_build_exactly_the_declared_tables(store):
    assert ScriptDirectory(MIGRATIONS).get_heads() == [str(SCHEMA_VERSION)]
    with store.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), declared_tables()) == []


def test_each_arrival_restarts_the_quiet_period(store, settings):
    first = instance()
    arrive(store, settings, first)
    before, _ = rows(store, first)
    arrive(store, settings, instance(StudyInstanceUID=first.StudyInstanceUID))
    after, instances = rows(store, first)
    assert len(instances) == 2
    assert after.state == StudyState.QUEUED
    assert after.job != before.job
    assert before.due_at < after.due_at == after.last_received_at + timedelta(seconds=30)


def test_an_identical_resend_only_adds_its_route(store, settings):
    image = instance()
    arrive(store, settings, image, called="RETINODE_IRD")
    arrive(store, settings, image, called="RETINODE_MACTEL")
    _, [only] = rows(store, image)
    assert only.route == ["ird", "mactel"]


def test_a_corrected_resend_replaces_the_instance_and_both_files_stay(store, settings):
    wrong = instance(PatientID="WRONG")
    right = deepcopy(wrong)
    right.PatientID = "RIGHT"
    for sent, current in ([wrong, right], "RIGHT"), ([wrong], "WRONG"):
        arrive(store, settings, *sent)
        study, instances = rows(store, wrong)
        assert (
            [row.patient["id"] for row in instances if not row.replaced_at] == [study.patient_id] == [current]
        )
        assert [(store.spool.root / row.path).stat().st_size for row in instances] == [instances[0].size] * 2


def test_simultaneous_senders_make_one_study(store, settings):
    images = [instance(StudyInstanceUID="2.25.1") for _ in range(6)]
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda image: arrive(store, settings, deepcopy(image)), images * 2))
    assert len(rows(store, images[0])[1]) == 6


def test_a_nul_in_a_name_does_not_lose_the_image(store, settings):
    image = instance(PatientID="A\0B")
    arrive(store, settings, image)
    assert rows(store, image)[1][0].patient["id"] == "A\0B"


def test_database_errors_do_not_quote_patient_data(store):
    names = dict.fromkeys(("sop_instance_uid", "sop_class_uid", "sha256", "path", "caller"), "Secret")
    with pytest.raises(IntegrityError) as raised, store.writing() as session:
        session.add(
            InstanceRow(
                study_id=0, size=0, sending=1, origin="live", route=[], patient={}, received_at=now(), **names
            )
        )
    assert "Secret" not in str(raised.value)


def test_sqlite_commits_reach_the_disk_and_only_the_service_can_read_them(tmp_path):
    settings = Settings(data_dir=tmp_path / "new" / "data")
    with Store.open(settings) as store, store.reading() as session:
        assert session.scalar(text("PRAGMA journal_mode")) == "wal"
        assert session.scalar(text("PRAGMA synchronous")) == 2  # FULL
        store.spool.keep_revision("1.2", 1, {"report.pdf": b"x"})
        modes = {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
    assert modes == {0o600, 0o700}


@given(uid=st.sampled_from(["..", "../../x", "/etc", "a\\..\\b", "\0"]) | st.text())
def test_no_uid_leads_out_of_the_spool(tmp_path_factory, uid):
    spool = Spool(tmp_path_factory.mktemp("spool"))
    (spool.incoming / "image").touch()
    path = (spool.root / spool.keep_image(spool.incoming / "image", uid, "0" * 64)).resolve(strict=True)
    assert path.parents[2] == spool.root / "studies"


def test_a_newer_releases_database_is_refused(tmp_path):
    with Store.open(Settings(data_dir=tmp_path)) as store, store.writing() as session:
        session.execute(text(f"UPDATE alembic_version SET version_num = '{SCHEMA_VERSION + 1}'"))
    with pytest.raises(RetinodeError, match="newer Retinode"), Store.open(Settings(data_dir=tmp_path)):
        pass


@pytest.mark.parametrize(
    ("changes", "create", "message"),
    [
        ({"data_dir": "absent"}, False, "--config"),
        ({"data_dir": "file/data"}, True, "data_dir file/data cannot be used"),
        ({"database_url": "mysql://user:secret@127.0.0.1/db"}, True, "must look like postgresql://"),
        ({"database_url": "secret"}, True, "must look like postgresql://"),
    ],
)
def test_a_store_that_cannot_be_opened_says_why(tmp_path, monkeypatch, changes, create, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    with (
        pytest.raises(RetinodeError, match=message) as raised,
        Store.open(Settings(**changes), create=create),
    ):
        pass
    assert "secret" not in str(raised.value)
    assert not (tmp_path / "absent").exists()
