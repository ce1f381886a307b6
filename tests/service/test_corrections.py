"""Studies that were wrong: setting images aside, retracting, resending, and shadow mode."""

import json
from copy import deepcopy

import pytest
from pydicom.uid import generate_uid

from retinode.errors import RetinodeError
from retinode.service import actions, deliveries
from retinode.settings.ehr import Hl7Destination
from retinode.settings.folder import FolderDestination
from tests.support.instances import changed, instance
from tests.support.outside import free_port
from tests.support.site import states


def report_statuses(site):
    return [report["status"] for report in site.ehr.resources("DiagnosticReport")]


@pytest.mark.parametrize("fault", [{"PatientID": "WRONG"}, {"PatientName": "Misspelt"}])
def test_a_study_corrected_with_new_instance_uids_is_freed_by_setting_the_earlier_aside(site, right, fault):
    site.work(changed(right, **fault, SOPInstanceUID=generate_uid()))
    study = site.work(right)
    assert (study.status, "retinode set-aside 1 --earlier" in study.next_step) == ("held", True)
    assert actions.set_aside(site.store, "1", None) == (1, 1)
    study = site.work()
    assert (study.images, states(study)[1]["pacs"]) == (1, "sent")
    assert site.srs[-1].PatientID == right.PatientID
    assert len(list(site.store.spool.root.glob("studies/*/*/*.dcm"))) == 2


def test_a_stray_image_is_set_aside_by_naming_the_patient_to_keep(site, right, left):
    study = site.work(right, changed(left, PatientID="STRAY"))
    assert "--keep-patient" in study.next_step
    for keep, message in [(None, "would set no image"), ("NOBODY", "would keep no image")]:
        with pytest.raises(RetinodeError, match=message):
            actions.set_aside(site.store, "1", keep)
    assert actions.set_aside(site.store, "1", right.PatientID) == (1, 1)
    assert (site.work().patient_id, len(site.srs)) == (right.PatientID, 1)


def test_an_unreadable_image_is_in_the_journal_and_the_report_and_alone_holds_its_study(site, right, left):
    del left.SeriesInstanceUID
    study = site.work(left)
    assert (study.status, "cannot be read" in study.reason) == ("held", True)
    site.work(right)
    [entry] = site.report(1).findings.left_out
    assert entry.image.sop_instance_uid == left.SOPInstanceUID
    assert "SeriesInstanceUID" in entry.reason
    assert [each.detail for each in site.study(1).journal if each.event == "left out"] == [
        f"An image cannot be read. {entry.reason}"
    ]


def test_a_change_of_patient_retracts_every_revision_first_and_cites_none(site, right, left):
    site.change("ehr", release="auto")
    site.work(right)
    site.work(left)
    site.ehr.stored["Patient/2"] = second = deepcopy(site.ehr.stored["Patient/1"]) | {"id": "2"}
    second["identifier"][0]["value"] = "RIGHT"
    study = site.work(*(changed(image, PatientID="RIGHT") for image in (right, left)))
    withdrawn = dict.fromkeys(["pacs", "ehr", "-pacs", "-ehr"], "sent")
    assert states(study) == [withdrawn, withdrawn, {"pacs": "sent", "ehr": "sent"}]
    assert report_statuses(site) == ["entered-in-error", "preliminary"]
    arrived = [(each.Modality, each.PatientID) for each in site.pacs.instances][4:]
    assert arrived == [*[("KO", right.PatientID)] * 2, ("DOC", "RIGHT"), ("SR", "RIGHT")]
    assert "PredecessorDocumentsSequence" not in site.srs[-1]

    site.work(right, left)  # and back: the first report's UIDs were rejected, so they cannot be used again
    assert len({each.SOPInstanceUID for each in site.srs}) == 4


def test_a_corrected_name_supersedes_and_retracts_nothing(site, right):
    site.work(changed(right, PatientName="Misspelt"))
    assert states(site.work(right))[0] == {"pacs": "sent", "ehr": "superseded"}
    assert "PredecessorDocumentsSequence" in site.srs[-1]


def test_a_retraction_outlasts_an_outage_and_a_resend_and_ends_only_with_a_rerun(site, right, left):
    site.work(right)
    site.change("pacs", port=free_port())
    assert actions.retract(site.store, "1", "Operator") == ["pacs"]
    study = site.work()
    assert (study.status, "pacs, retraction" in study.reason) == ("queued", True)
    site.change("pacs", port=site.pacs.destination.port)
    study = site.work(right, left)
    assert (study.status, states(study)) == (
        "retracted",
        [{"pacs": "sent", "ehr": "superseded", "-pacs": "sent"}],
    )
    with pytest.raises(RetinodeError, match="is retracted"):
        actions.resend(site.store, site.settings, "1", "pacs")
    actions.rerun(site.store, "1")
    assert states(site.work())[1]["pacs"] == "sent"


def test_a_held_retraction_keeps_the_new_report_back_until_a_person_settles_it(site, right):
    site.work(changed(right, PatientID="WRONG"))
    destinations = site.settings.destinations
    actions.retract(site.store, "1", "Operator")
    site.configure(destinations=destinations[1:])
    assert "retinode settle 1 --at pacs" in site.work().next_step
    actions.rerun_held(site.store)
    assert len(site.work().revisions) == 1
    site.configure(destinations=destinations)
    assert states(site.work(right))[1]["pacs"] == "queued"
    actions.settle(site.store, "1", "pacs", "Operator", is_done=True)
    assert states(site.work())[1]["pacs"] == "sent"


def test_a_report_whose_only_scan_was_set_aside_is_retracted(site, right):
    site.work(right)
    site.work(instance(StudyInstanceUID=right.StudyInstanceUID, PatientID="RIGHT"))
    actions.set_aside(site.store, "1", "RIGHT")
    study = site.work()
    assert (study.status, states(study)[0]["-pacs"]) == ("ignored", "sent")


def test_a_resend_is_the_same_bytes_and_skips_no_review(site, right):
    site.work(right)
    first = dict(site.pacs.files)
    site.pacs.files.clear()
    assert actions.resend(site.store, site.settings, "1", "pacs", 1) == ("queued", "")
    assert actions.resend(site.store, site.settings, "1", "ehr")[0] == "waiting"
    site.work()
    assert (site.pacs.files, site.ehr.transactions) == (first, [])
    with pytest.raises(RetinodeError, match="has: pacs, ehr"):
        actions.resend(site.store, site.settings, "1", "fax")


def test_shadow_mode_sends_nothing_and_ending_it_sends_nothing_old(site, right, left):
    site.change("ehr", release="auto")
    site.receive(right)
    site.analyse()
    site.configure(shadow=True)  # with a delivery already queued
    assert site.work().status == "shadow"
    assert states(site.work(left)) == [{"pacs": "shadow", "ehr": "shadow"}] * 2
    with pytest.raises(RetinodeError, match="shadow mode"):
        actions.resend(site.store, site.settings, "1", "pacs")

    site.configure(shadow=False)
    site.change("ehr", shadow=True)
    assert (site.work(right).status, site.pacs.files) == ("shadow", {})
    actions.resend(site.store, site.settings, "1", "pacs")
    assert (site.work().status, len(site.srs)) == ("sent", 1)
    assert states(site.work(changed(right, AccessionNumber="Z9")))[2] == {"pacs": "sent", "ehr": "shadow"}
    assert site.ehr.transactions == []


@pytest.fixture
def share(site, tmp_path):
    """A folder that does not exist yet."""
    destination = FolderDestination(name="share", kind="folder", path=tmp_path / "share", release="auto")
    site.configure(destinations=(destination,))
    return destination.path


def test_a_report_names_the_last_one_that_its_destination_has(site, share, right, left):
    share.mkdir()
    site.work(right)
    site.configure(shadow=True)
    site.work(left)
    site.configure(shadow=False)
    actions.rerun(site.store, "1")
    site.work()
    first, third = sorted(share.iterdir())
    assert json.loads((third / "index.json").read_text())["replaces"] == first.name


def test_a_receiver_that_was_never_reached_gets_no_retraction(site, right):
    down = Hl7Destination(name="engine", kind="hl7", host="127.0.0.1", port=free_port(), release="auto")
    site.configure(destinations=(down,))
    assert site.work(right).revisions[0].deliveries[0].attempts == 1
    assert actions.retract(site.store, "1", "Operator") == []


def test_a_report_that_is_retracted_on_its_way_is_not_filed(site, share, right, monkeypatch):
    def deliver_after_retraction(*given):
        actions.retract(site.store, "1", "Operator")
        try:
            deliver(*given)
        finally:
            filed.append(list(share.glob("2*")))

    deliver, filed = deliveries.kinds.deliver, []
    monkeypatch.setattr(deliveries.kinds, "deliver", deliver_after_retraction)
    share.mkdir()
    assert (site.work(right).status, filed) == ("retracted", [[]])


def test_a_queued_report_waits_once_its_destination_asks_for_review(site, right):
    site.change("ehr", release="auto")
    site.receive(right)
    site.analyse()
    site.change("ehr", release="after_review")

    assert (states(site.work())[0]["ehr"], site.ehr.transactions) == ("waiting", [])
    actions.release(site.store, "1", 1, "Reviewer")
    assert states(site.work())[0]["ehr"] == "sent"
