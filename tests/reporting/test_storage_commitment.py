import os
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from threading import Thread

import pytest
from pydicom import Dataset
from pydicom.uid import Comprehensive3DSRStorage, EncapsulatedPDFStorage
from pynetdicom import AE, build_role, evt

from retinode.errors import HoldError, PassingFaultError
from retinode.peers.commitment import STORAGE_COMMITMENT, WELL_KNOWN_INSTANCE
from retinode.reporting.delivery import deliver, probe, retract
from retinode.reporting.render import render
from retinode.reporting.report import Outgoing
from retinode.store import commitments
from tests.support.listening import started
from tests.support.orthanc import orthanc
from tests.support.outside import eventually
from tests.support.reports import REPORTS
from tests.support.scripted_dicom import at, scripted_dicom

REPORT = REPORTS["non_latin_name"]
CLASSES = (Comprehensive3DSRStorage, EncapsulatedPDFStorage)
DROP_REPORTS = "function ReceivedInstanceFilter(tags) return tags.Modality ~= 'SR' end"


@pytest.fixture(scope="module")
def unheard():
    return Outgoing(REPORT, render(REPORT))


@pytest.fixture
def listener(tmp_path):
    with started(tmp_path / "node", [at(104, storage_commitment=True, calling_ae_title="REPORTS")]) as node:
        yield node


@pytest.fixture
def outgoing(unheard, listener):
    return replace(unheard, commitment=partial(commitments.outcome, listener.store))


def answer(association, request, *, failed=False):
    information = Dataset()
    information.TransactionUID = request.TransactionUID
    information.add_new(
        "FailedSOPSequence" if failed else "ReferencedSOPSequence", "SQ", request.ReferencedSOPSequence
    )
    status, _ = association.send_n_event_report(
        information, 1 + failed, STORAGE_COMMITMENT, WELL_KNOWN_INSTANCE
    )
    return status.get("Status")


def answer_later(listener, request, **outcome):
    entity = AE("PACS")
    entity.add_requested_context(STORAGE_COMMITMENT)
    entity.add_requested_context(EncapsulatedPDFStorage)
    role = build_role(STORAGE_COMMITMENT, scp_role=True)
    association = entity.associate("127.0.0.1", listener.port, ae_title="REPORTS", ext_neg=[role])
    # That title is no route, so it takes no images.
    assert [context.abstract_syntax for context in association.accepted_contexts] == [STORAGE_COMMITMENT]
    assert answer(association, request, **outcome) == 0
    association.release()


@contextmanager
def committing_pacs(on_request=lambda event: None, status=0, **settings):
    """Its destination, and the requests for commitment that it has had."""
    requests = []

    def on_action(event):
        requests.append(event.action_information)
        on_request(event)
        return status, None

    handlers = {evt.EVT_C_STORE: lambda _: 0, evt.EVT_N_ACTION: on_action}
    with scripted_dicom(
        [*CLASSES, STORAGE_COMMITMENT], handlers, storage_commitment=True, **settings
    ) as pacs:
        yield pacs, requests


def test_orthanc_commits_through_the_listener_and_not_to_what_it_dropped(tmp_path, listener, outgoing):
    (script := tmp_path / "drop.lua").write_text(DROP_REPORTS)
    with orthanc(tmp_path / "pacs", node_port=listener.port, LuaScripts=[str(script)]) as pacs:
        both = pacs.destination.model_copy(update={"storage_commitment": True})
        pdf = both.model_copy(update={"objects": {"pdf"}})
        probe(both)
        with pytest.raises(HoldError, match="would not commit"):
            deliver(both, outgoing)
        deliver(pdf, outgoing)
        pacs.http.delete(f"/instances/{pacs.get('/instances').json()[0]}").raise_for_status()
        deliver(pdf, outgoing)  # a resend
        assert [each.SOPInstanceUID for each in pacs.instances()] == [REPORT.uids.pdf]
        retract(pdf, outgoing)
    answers = sorted(path.suffix for path in (listener.store.spool.root / "commitments").iterdir())
    assert answers == [".committed", ".committed", ".failed"]


@pytest.mark.parametrize("failed", [False, True])
def test_an_answer_on_the_same_association_is_heard_and_acknowledged(unheard, failed):
    replies = []

    def after_the_response(event):
        def reply(_):
            if not replies:
                replies.append("sent")
                Thread(target=lambda: replies.append(answer(event.assoc, request, failed=failed))).start()

        request = event.action_information
        event.assoc.bind(evt.EVT_PDU_SENT, reply)

    with committing_pacs(after_the_response) as (destination, requests):
        if failed:
            with pytest.raises(HoldError, match="would not commit"):
                deliver(destination, unheard)
        else:
            deliver(destination, unheard)
        eventually(lambda: replies == ["sent", 0], timeout=10)
    asked = {item.ReferencedSOPInstanceUID for item in requests[0].ReferencedSOPSequence}
    assert asked == {REPORT.uids.pdf, REPORT.uids.sr}


def test_a_report_is_not_sent_until_a_late_answer_commits_to_it(listener, outgoing):
    with committing_pacs(timeout_seconds=1) as (destination, requests):
        with pytest.raises(PassingFaultError, match="not yet committed"):
            deliver(destination, outgoing)
        answer_later(listener, requests[0], failed=True)
        with pytest.raises(PassingFaultError, match="not yet committed"):
            deliver(destination, outgoing)
        assert requests[1].TransactionUID != requests[0].TransactionUID
        answer_later(listener, requests[1])
        deliver(destination, outgoing)
    assert len(requests) == 2


def test_a_pacs_that_refuses_or_lacks_the_service_is_held(unheard):
    with committing_pacs(status=0x0124) as (destination, _), pytest.raises(HoldError, match="0x0124"):
        deliver(destination, unheard)
    with (
        scripted_dicom(CLASSES, {evt.EVT_C_STORE: lambda _: 0}, storage_commitment=True) as destination,
        pytest.raises(HoldError, match="does not offer Storage Commitment"),
    ):
        deliver(destination, unheard)


def test_old_answers_are_swept_and_no_uid_becomes_a_path(listener):
    commitments.record(listener.store, "../1", committed=True)
    [old] = (listener.store.spool.root / "commitments").iterdir()
    os.utime(old, (0, 0))
    commitments.record(listener.store, "2", committed=False)
    assert [commitments.outcome(listener.store, uid) for uid in ("../1", "2")] == [None, False]
