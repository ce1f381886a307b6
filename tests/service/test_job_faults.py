"""Jobs whose disk, database, clock or claim fails under them. They are run by hand, on both databases."""

import resource
import signal
from contextlib import contextmanager, suppress
from datetime import timedelta

import pytest
from sqlalchemy import update
from sqlalchemy.exc import OperationalError

from retinode.reporting import delivery as kinds
from retinode.service import actions, revisions
from retinode.service.crew import Member
from retinode.store.tables import DeliveryRow, StudyRow, now
from tests.support.site import open_site, states


@pytest.fixture
def database(each_database):
    return each_database


@contextmanager
def no_room_for(size):
    """The system refuses to let any file grow beyond this."""
    before, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_full_disk_only_delays_a_report(site, right):
    site.receive(right)
    member, [study] = Member(site.store, 30), site.reviser.ready(1)
    assert member.claim(StudyRow, study.id, study.job)
    with no_room_for(1000), suppress(OperationalError):  # SQLite cannot record the fault either
        site.reviser.run(study.id, study.job)
    member.release(StudyRow, study.id, study.job)
    assert (site.study(1).status, list(site.store.spool.root.rglob("revision-*"))) == ("queued", [])
    assert states(site.work()) == [{"pacs": "sent", "ehr": "waiting"}]


def test_a_database_that_goes_away_during_a_delivery_files_nothing_twice(
    models, right, postgresql, tmp_path, monkeypatch
):
    with open_site(models, right, data_dir=tmp_path, database_url=postgresql.new_database()) as site:
        site.configure(destinations=(site.ehr.destination.model_copy(update={"release": "auto"}),))
        site.receive(right)
        site.analyse()
        member, [delivery] = Member(site.store, 30), site.courier.ready(1)
        assert member.claim(DeliveryRow, delivery.id, delivery.job)
        with before_or_after_sending(monkeypatch, after=postgresql.crash), pytest.raises(OperationalError):
            site.courier.run(delivery.id, delivery.job)
        postgresql.start()
        member.release(DeliveryRow, delivery.id, delivery.job)
        assert (site.work().status, len(site.ehr.transactions)) == ("sent", 1)


@contextmanager
def before_or_after_sending(monkeypatch, before=lambda: None, after=lambda: None):
    """Once, around the real thing."""
    with monkeypatch.context() as patch:

        def deliver(*arguments):
            patch.undo()
            before()
            kinds.deliver(*arguments)
            after()

        patch.setattr(kinds, "deliver", deliver)
        yield


def test_a_retraction_waits_for_a_report_that_another_worker_is_sending(site, right):
    site.receive(right)
    site.analyse()
    member, [delivery] = Member(site.store, 30), site.courier.ready(1)
    assert member.claim(DeliveryRow, delivery.id, delivery.job)
    assert not Member(site.store, 30).claim(DeliveryRow, delivery.id, delivery.job)
    with site.store.writing() as session:
        session.execute(update(DeliveryRow).filter_by(id=delivery.id).values(may_have_arrived=True))
    actions.retract(site.store, "1", "Operator")
    assert site.courier.ready(10) == []
    member.release(DeliveryRow, delivery.id, delivery.job)
    assert [each.is_retraction for each in site.courier.ready(10)] == [True]


def test_a_report_that_a_paused_worker_sends_after_its_retraction_is_retracted_again(
    site, right, monkeypatch
):
    site.configure(destinations=(site.ehr.destination.model_copy(update={"release": "auto"}),))
    site.receive(right)
    site.analyse()
    [delivery] = site.courier.ready(1)

    def retract_meanwhile():
        actions.retract(site.store, "1", "Operator")
        assert states(site.work()) == [{"ehr": "superseded", "-ehr": "sent"}]

    with before_or_after_sending(monkeypatch, before=retract_meanwhile):
        site.courier.run(delivery.id, delivery.job)
    site.work()
    assert [each["status"] for each in site.ehr.resources("DiagnosticReport")] == ["entered-in-error"]


def test_a_revision_is_never_dated_before_the_last(site, right, left, monkeypatch):
    site.change("ehr", release="auto")
    with monkeypatch.context() as patch:
        patch.setattr(revisions, "now", lambda: now() + timedelta(days=1))
        site.work(right)
    assert states(site.work(left)) == [{"pacs": "sent", "ehr": "sent"}] * 2
