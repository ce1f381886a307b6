"""The worker's jobs, run by hand: the real store, models, reports and peers, without the job engine."""

import os
from copy import deepcopy
from datetime import timedelta
from pathlib import Path

import pytest
from pydicom.uid import generate_uid

from retinode.errors import RetinodeError
from retinode.imaging.phantoms import Phantom, make_study
from retinode.reporting.report import Format
from retinode.service import actions, deliveries, revisions
from retinode.service.overview import list_studies, study_history
from retinode.service.retries import retry_delay
from retinode.settings.node import Settings
from retinode.store.tables import now
from tests.support.instances import instance
from tests.support.outside import free_port
from tests.support.site import states


@pytest.fixture
def database(each_database):
    return each_database


def test_pacs_gets_the_report_at_once_and_the_ehr_only_after_review(site, right):
    study = site.work(right)
    assert states(study) == [{"pacs": "sent", "ehr": "waiting"}]
    assert (study.status, site.ehr.transactions) == ("waiting", [])
    assert "retinode release 1 --revision 1" in study.next_step
    for number, reviewer, message in [(2, "Reviewer", "no revision 2"), (1, " ", "Name the reviewer")]:
        with pytest.raises(RetinodeError, match=message):
            actions.release(site.store, "1", number, reviewer)

    assert actions.release(site.store, study.uid, 1, "Reviewer") == ["ehr"]
    assert site.work().status == "sent"
    assert len(site.ehr.resources("DiagnosticReport")) == 1
    journal = [
        (each.event, each.destination or each.person) for each in study_history(site.store, "1").journal
    ]
    assert journal == [
        *[("received", None), ("reported", None), ("queued", "pacs"), ("waiting", "ehr"), ("sent", "pacs")],
        *[("released", "Reviewer"), ("queued", "ehr"), ("sent", "ehr")],
    ]
    with pytest.raises(RetinodeError, match="not waiting"):
        actions.release(site.store, "1", 1, "Reviewer")


def test_a_waiting_revision_that_is_superseded_is_never_sent(site, right, left):
    site.work(right)
    site.receive(left)
    with pytest.raises(RetinodeError, match="being analysed again"):
        actions.release(site.store, "1", 1, "Reviewer")
    assert [each["ehr"] for each in states(site.work())] == ["superseded", "waiting"]
    with pytest.raises(RetinodeError, match="superseded"):
        actions.release(site.store, "1", 1, "Reviewer")
    assert site.ehr.transactions == []


def test_a_report_with_an_alert_waits_everywhere_unless_it_is_a_demonstration(site, models):
    site.change("ehr", release="auto")
    healthy = make_study(Phantom(0), eyes="R", modalities=["faf"])["faf_R"]
    assert states(site.work(healthy, called="RETINODE_IRD")) == [{"pacs": "waiting", "ehr": "waiting"}]
    assert site.pacs.files == {}
    site.models = models.demo
    site.change("ehr", release="after_review")
    actions.rerun(site.store, "1")
    study = site.work()
    assert "screener_contradicts_route" in (study.revisions[1].folder / Format.FINDINGS).read_text()
    assert states(study)[1] == {"pacs": "sent", "ehr": "sent"}


def test_only_a_change_or_a_rerun_makes_a_revision(site, right):
    site.work(right, called="RETINODE_IRD")
    header = {key: right.get(key) for key in ("StudyInstanceUID", "PatientID", "PatientName")}
    study = site.work(right, instance(**header, QualityControlSubject="YES"), called="RETINODE_IRD")
    assert (len(study.revisions), len(site.srs)) == (1, 1)
    assert len(site.work(right, called="RETINODE_MACTEL").revisions) == 2
    actions.rerun(site.store, "1")
    assert (len(site.work().revisions), len(site.srs)) == (3, 3)


def test_after_an_outage_stored_revisions_go_in_order_and_no_other_destination_waited(site, right, left):
    site.change("ehr", release="auto")
    site.change("pacs", port=free_port())
    site.work(right)
    study = site.work(left)
    assert states(study) == [{"pacs": "queued", "ehr": "sent"}] * 2
    assert [revision.deliveries[0].attempts for revision in study.revisions] == [2, 0]
    assert "did not answer" in study.reason
    assert (len(site.ehr.transactions), len(site.ehr.resources("DiagnosticReport"))) == (2, 1)

    site.change("pacs", port=site.pacs.destination.port)
    assert site.work().status == "sent"
    first, second = site.srs
    [series] = second.PredecessorDocumentsSequence[0].ReferencedSeriesSequence
    assert series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == first.SOPInstanceUID
    stored = (study.revisions[0].folder / Format.SR).read_bytes()
    assert site.pacs.files[first.SOPInstanceUID][-2000:] == stored[-2000:]


def test_back_off_grows_and_never_gives_up():
    assert [retry_delay(n).total_seconds() for n in (1, 2, 3, 9, 10, 10**6)] == [1, 2, 4, 256, 300, 300]
    assert [retry_delay(3, asked).total_seconds() for asked in (1, 900, 1e30)] == [4, 900, 86400]


def test_a_real_patient_is_held_under_the_demonstration_bundle_until_a_real_one_is_there(site, models, right):
    del right.QualityControlSubject
    site.models = models.demo
    study = site.work(right)
    assert (study.status, study.revisions, study.images, site.pacs.files) == ("held", (), 1, {})
    assert "demonstration bundle" in study.reason
    site.models = models.clinical
    assert actions.rerun_held(site.store) == [study.id]
    assert states(site.work())[0]["pacs"] == "sent"


def test_mixed_identities_hold_the_study_until_a_corrected_resend(site, right, left):
    stranger = deepcopy(left)
    stranger.PatientID = "ANOTHER"
    study = site.work(right, stranger)
    assert (study.status, site.pacs.files) == ("held", {})
    assert "disagree on the patient ID" in study.reason
    assert (site.work(left).images, len(site.srs)) == (2, 1)


def test_the_same_id_from_callers_with_other_issuers_is_another_patient(site, right, left):
    site.configure(caller_issuers={"CLINIC": "ELSEWHERE"})
    site.receive(right)
    assert "who issued the patient ID" in site.work(left, caller="CLINIC").reason


def test_an_unsent_report_never_goes_to_a_patient_who_was_corrected_away(site, right):
    wrong = deepcopy(right)
    wrong.PatientID = "WRONG"
    site.receive(wrong)
    site.analyse()
    site.receive(right)
    assert site.courier.ready(10) == []
    assert [each["pacs"] for each in states(site.work())] == ["superseded", "sent"]
    assert {each.PatientID for each in site.pacs.instances} == {right.PatientID}


def test_without_an_issuer_nothing_goes_to_the_ehr(site, right):
    site.change("ehr", release="auto")
    site.configure(issuer="")
    study = site.work(right)
    assert (states(study), site.ehr.transactions) == ([{"pacs": "sent", "ehr": "held"}], [])
    assert "Set issuer" in study.reason
    assert "rerun" in study.reason
    site.configure(issuer="HOSPITAL")
    actions.rerun(site.store, "1")
    assert site.work().status == "sent"


def test_a_rerun_frees_a_held_delivery_without_a_second_report_or_review(site, right):
    patient = site.ehr.stored.pop("Patient/1")
    site.work(right)
    actions.release(site.store, "1", 1, "Reviewer")
    assert (site.work().status, site.ehr.stored) == ("held", {})
    site.ehr.stored["Patient/1"] = patient
    assert actions.rerun_held(site.store) == [1]
    assert (states(site.work()), len(site.srs)) == ([{"pacs": "sent", "ehr": "sent"}], 1)


def test_a_delivery_to_a_removed_destination_is_held_and_a_rerun_drops_it(site, right):
    site.receive(right)
    site.analyse()
    site.configure(destinations=(site.ehr.destination,))
    assert "no longer configured" in site.work().reason
    actions.rerun(site.store, "1")
    assert states(site.work()) == [{"pacs": "dropped", "ehr": "waiting"}]


def test_a_study_with_nothing_relevant_gets_no_report_and_only_unfinished_ones_are_always_listed(site):
    site.work(instance(), instance(PatientID="A", StudyInstanceUID="2.25.2"))
    site.receive(instance(StudyInstanceUID="2.25.2"))
    assert (site.work(instance()).status, site.pacs.files) == ("ignored", {})
    assert [(study.id, study.status) for study in list_studies(site.store, 1)] == [
        (3, "ignored"),
        (2, "held"),
    ]


def test_a_job_that_runs_twice_or_is_overtaken_makes_no_second_or_stale_revision(
    site, right, left, monkeypatch
):
    site.receive(right)
    [study] = site.reviser.ready(10)
    store_report = revisions.store_report
    with monkeypatch.context() as patch:
        patch.setattr(revisions, "store_report", lambda *given: site.receive(left) or store_report(*given))
        site.reviser.run(study.id, study.job)
    assert list(site.store.spool.root.rglob("revision-*")) == []
    [study] = site.reviser.ready(10)
    site.reviser.run(study.id, study.job)
    site.reviser.run(study.id, study.job)
    assert (len(site.work().revisions), len(site.srs)) == (1, 1)


def test_a_crash_after_sending_and_before_recording_files_nothing_twice(site, right, monkeypatch):
    site.change("ehr", release="auto")
    site.receive(right)
    site.analyse()
    deliver = deliveries.kinds.deliver
    with monkeypatch.context() as patch:
        patch.setattr(deliveries.kinds, "deliver", lambda *given: deliver(*given) or exit("killed"))
        for delivery in site.courier.ready(10):
            with pytest.raises(SystemExit):
                site.courier.run(delivery.id, delivery.job)
    filed = dict(site.pacs.files), set(site.ehr.stored)
    assert (len(filed[0]), site.work().status) == (2, "sent")
    assert (site.pacs.files, set(site.ehr.stored)) == filed


def test_a_study_is_not_ready_in_its_quiet_period_or_while_an_image_of_it_arrives(site, right, left):
    site.receive(right)
    [study] = site.reviser.ready(10)
    folder, before, after = (
        site.store.spool.incoming,
        1,
        int((now() + timedelta(seconds=1)).timestamp() * 1e9),
    )
    for started, content, is_ready in [
        (before, None, False),  # its header is not in yet, so it may be this study's
        (after, None, True),
        (before, instance(StudyInstanceUID=generate_uid()), True),
        (after, left, False),
    ]:
        path = folder / f"{started}-a.part"
        content.save_as(path, enforce_file_format=True) if content else path.touch()
        assert bool(site.reviser.ready(10)) == is_ready
        if content is not left:
            path.unlink()
    site.reviser.run(study.id, study.job)  # began before the image did
    assert list_studies(site.store)[0].revisions == ()
    path.unlink()
    assert site.reviser.ready(10)
    site.configure(listener=Settings().listener)
    site.receive(left)
    assert site.reviser.ready(10) == []


def test_a_full_disk_delays_a_study_and_an_unforeseen_error_holds_it_without_its_text(
    site, right, monkeypatch
):
    def fail(error):
        raise error

    site.receive(right)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: fail(OSError(28, "Secret")))
        study = site.work()
        assert (study.status, "No space left" in study.reason) == ("queued", True)
        patch.setattr(revisions, "analyse_study", lambda *_, **__: fail(KeyError("Secret")))
        study = site.work()
        assert (study.status, study.reason) == ("held", "Analysis failed with KeyError; the log says where.")
    actions.rerun(site.store, "1")
    assert len(site.work().revisions) == 1


def test_a_study_that_keeps_crashing_the_worker_is_set_aside(site, right):
    site.receive(right)
    [study] = site.reviser.ready(10)
    for _ in range(revisions.MAX_CRASHES):
        with site.store.reading() as session:
            job = session.get_one(type(study), study.id).job
        site.reviser.record_crash(study.id, job)
    assert site.work().reason == revisions.CRASHES_THE_WORKER


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_study_whose_scan_was_lost_from_the_spool_is_held_until_it_is_resent(site, right, damage):
    site.receive(right)
    damage(next(site.store.spool.root.rglob("*.dcm")))
    assert "Resend it" in site.work().reason
    assert len(site.work(right).revisions) == 1


def test_a_rerun_asked_for_during_an_analysis_is_not_lost(site, right, monkeypatch):
    site.work(right)
    read_report = revisions.read_report
    with monkeypatch.context() as patch:
        patch.setattr(
            revisions, "read_report", lambda *given: actions.rerun(site.store, "1") and read_report(*given)
        )
        site.work(right)
    assert len(site.work().revisions) == 2
