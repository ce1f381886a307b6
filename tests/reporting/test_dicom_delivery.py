import socket
from contextlib import contextmanager
from dataclasses import replace
from io import BytesIO
from threading import Event

import pytest
from pydicom import Dataset, dcmread
from pydicom.uid import (
    Comprehensive3DSRStorage,
    EncapsulatedPDFStorage,
    EnhancedSRStorage,
    ExplicitVRBigEndian,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
)
from pynetdicom import evt

from retinode.errors import HoldError, PassingFaultError
from retinode.peers.dicom import VERIFICATION
from retinode.reporting.delivery import deliver, probe, retract
from retinode.reporting.render import render
from retinode.reporting.report import Format, Outgoing
from retinode.service.stand_ins import pacs_stand_in
from retinode.settings.pacs import DicomWebDestination
from tests.support.orthanc import orthanc
from tests.support.outside import eventually, free_port
from tests.support.reports import REPORTS
from tests.support.scripted_dicom import at, scripted_dicom
from tests.support.scripted_http import scripted_http

REPORT = REPORTS["non_latin_name"]
SR, PDF = Comprehensive3DSRStorage, EncapsulatedPDFStorage


@pytest.fixture(scope="module")
def outgoing():
    return Outgoing(REPORT, render(REPORT))


@pytest.fixture(scope="module")
def pacs(tmp_path_factory):
    with orthanc(tmp_path_factory.mktemp("orthanc"), dicomweb=True) as running:
        yield running


def data_set(file):
    """A file's bytes after its meta information, which each receiver writes anew (PS3.10 7.1)."""
    return file[144 + int.from_bytes(file[140:144], "little") :]


def sent_data_sets(outgoing):
    return sorted(data_set(outgoing.files[file]) for file in (Format.SR, Format.ENCAPSULATED_PDF))


@contextmanager
def fussy_pacs(answer=lambda event: 0, classes=(SR, PDF), syntax=ExplicitVRLittleEndian, **settings):
    """Its destination and the instances that it was sent."""
    received = []

    def on_store(event):
        received.append(event.dataset)
        status = Dataset()
        status.Status, status.ErrorComment = answer(event), f"Patient {event.dataset.PatientID}"
        return status

    with scripted_dicom(classes, {evt.EVT_C_STORE: on_store}, syntax, **settings) as destination:
        yield destination, received


def on_sr(action):
    return lambda event: action(event) if event.request.AffectedSOPClassUID == SR else 0


def test_orthanc_ends_with_the_stored_bytes_once_however_often_they_are_sent(pacs, outgoing):
    deliver(pacs.destination, outgoing)
    deliver(pacs.destination, outgoing)
    assert sorted(map(data_set, pacs.files())) == sent_data_sets(outgoing)
    assert [each.SOPInstanceUID for each in pacs.instances(Modality="SR")] == [REPORT.uids.sr]
    assert len(pacs.get("/dicom-web/studies").json()) == 1


@pytest.mark.parametrize("setting", ["ae_title", "calling_ae_title"])
def test_a_title_that_orthanc_does_not_know_is_held(pacs, outgoing, setting):
    with pytest.raises(HoldError, match="rejected the association"):
        deliver(pacs.destination.model_copy(update={setting: "STRANGER"}), outgoing)


def test_orthanc_forwards_a_report_to_the_stand_in(tmp_path, outgoing):
    with pacs_stand_in() as second, orthanc(tmp_path, forward_to=("PACS", second.destination.port)) as first:
        deliver(first.destination, outgoing)
        eventually(lambda: len(second.files) == 2)
    assert {each.SOPInstanceUID for each in second.instances} == {REPORT.uids.sr, REPORT.uids.pdf}


def test_the_stand_in_keeps_the_bytes_that_it_is_sent(outgoing):
    with pacs_stand_in() as stand_in:
        deliver(stand_in.destination, outgoing)
    assert sorted(map(data_set, stand_in.files.values())) == sent_data_sets(outgoing)


def test_a_pacs_with_only_implicit_vr_gets_the_same_content(outgoing):
    with fussy_pacs(syntax=ImplicitVRLittleEndian) as (destination, received):
        deliver(destination, outgoing)
    assert received == [
        dcmread(BytesIO(outgoing.files[file])) for file in (Format.ENCAPSULATED_PDF, Format.SR)
    ]


SR_FAULTS = {
    "class refused": ({"classes": [PDF]}, HoldError),
    "not understood": ({"answer": on_sr(lambda _: 0xC000)}, HoldError),
    "out of resources": ({"answer": on_sr(lambda _: 0xA700)}, PassingFaultError),
    "aborted": ({"answer": on_sr(lambda event: event.assoc.abort() or 0)}, PassingFaultError),
}


@pytest.mark.parametrize(("behaviour", "kind"), SR_FAULTS.values(), ids=SR_FAULTS)
def test_a_refused_sr_does_not_stop_the_pdf_and_is_reported_without_the_patient(outgoing, behaviour, kind):
    with (
        fussy_pacs(**behaviour) as (destination, received),
        pytest.raises(kind, match="stored only the PDF") as fault,
    ):
        deliver(destination, outgoing)
    assert received[0].SOPInstanceUID == REPORT.uids.pdf
    assert REPORT.patient.id not in str(fault.value)


def test_a_pacs_can_be_sent_the_pdf_alone(outgoing):
    with fussy_pacs(objects=["pdf"]) as (destination, received):
        deliver(destination, outgoing)
    assert [each.SOPClassUID for each in received] == [PDF]


@pytest.mark.parametrize("status", [0xB000, 0x0111], ids=["coerced", "duplicate"])
def test_a_warning_or_a_duplicate_counts_as_stored(outgoing, status):
    with fussy_pacs(lambda _: status) as (destination, received):
        deliver(destination, outgoing)
    assert len(received) == 2


def test_a_pacs_that_takes_neither_class_is_held(outgoing):
    with (
        fussy_pacs(syntax=ExplicitVRBigEndian) as (destination, _),
        pytest.raises(HoldError, match="none of"),
    ):
        deliver(destination, outgoing)


def test_a_pacs_that_is_down_or_silent_is_a_passing_fault(outgoing):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for port in (free_port(), silent.getsockname()[1]):
            with pytest.raises(PassingFaultError, match="did not answer"):
                deliver(at(port, timeout_seconds=0.2), outgoing)


def test_a_pacs_that_hangs_on_a_store_is_a_passing_fault(outgoing):
    finished = Event()
    with fussy_pacs(lambda _: finished.wait() and 0, timeout_seconds=0.5) as (destination, _):
        with pytest.raises(PassingFaultError):
            deliver(destination, outgoing)
        finished.set()


def test_a_pacs_that_is_only_queried_is_sent_nothing(outgoing):
    nowhere = at(free_port(), objects=[])
    assert deliver(nowhere, outgoing) is retract(nowhere, outgoing) is None


def test_a_pacs_that_drops_the_connection_after_storing_ends_with_one_report(outgoing):
    def drop_once(event):
        if len(received) == 1:
            event.assoc.dul.socket.close()
        return 0

    with fussy_pacs(drop_once) as (destination, received):
        with pytest.raises(PassingFaultError):
            deliver(destination, outgoing)
        deliver(destination, outgoing)
    assert [each.SOPInstanceUID for each in received] == [REPORT.uids.pdf, REPORT.uids.pdf, REPORT.uids.sr]
    assert received[0] == received[1]


@pytest.mark.parametrize("kind", ["destination", "web_destination"])
def test_awkward_names_arrive_intact_and_a_retraction_adds_one_note(tmp_path, kind):
    patient = REPORT.patient.model_copy(update={"id": "患者|^~&<,$*1", "name": "Пётр<,$|~&^山田"})
    report = REPORT.model_copy(update={"patient": patient})
    outgoing = Outgoing(report, render(report))
    with orthanc(tmp_path, dicomweb=True) as pacs:
        destination = getattr(pacs, kind).model_copy(update={"sr_class": "enhanced"})
        probe(destination)
        assert pacs.files() == []
        for action in (deliver, deliver, retract, retract):
            action(destination, outgoing)
        kept = {each.Modality: each for each in pacs.instances()}
        assert len(pacs.files()) == len(kept) == 3
    assert {(each.PatientID, str(each.PatientName)) for each in kept.values()} == {(patient.id, patient.name)}
    assert kept["SR"].SOPClassUID == EnhancedSRStorage
    rejected = {
        element.value for element in kept["KO"].iterall() if element.keyword == "ReferencedSOPInstanceUID"
    }
    assert rejected == {kept["SR"].SOPInstanceUID, kept["DOC"].SOPInstanceUID}


def test_a_probe_names_what_to_fix_and_stores_nothing():
    with fussy_pacs(classes=[PDF]) as (destination, received):
        probe(destination.model_copy(update={"objects": {"pdf"}}))
        with pytest.raises(HoldError, match="not accept Comprehensive 3D SR Storage or Storage Commitment"):
            probe(destination.model_copy(update={"storage_commitment": True}))
    assert received == []
    with pytest.raises(PassingFaultError, match="Check host and port"):
        probe(destination)


def test_a_probe_heeds_the_answer_to_its_echo():
    with (
        scripted_dicom([VERIFICATION, SR, PDF], {evt.EVT_C_ECHO: lambda _: 0x0122}) as destination,
        pytest.raises(HoldError, match="C-ECHO with status 0x0122"),
    ):
        probe(destination)


def test_only_a_pacs_that_was_reached_may_have_the_report_and_be_owed_a_rejection_note(outgoing):
    def may_have_arrived(destination):
        doubts = [True]  # what the node assumes unless it is told
        with pytest.raises(PassingFaultError):
            deliver(destination, replace(outgoing, set_in_doubt=doubts.append))
        return doubts[-1]

    def web(url):
        return DicomWebDestination(name="pacs", kind="dicomweb", url=url)

    with fussy_pacs(lambda event: 0xA700) as (full, _), scripted_http(lambda request: []) as (dropping, _):
        assert may_have_arrived(full)
        assert may_have_arrived(web(dropping))
        assert not may_have_arrived(full.model_copy(update={"port": free_port()}))
        assert not may_have_arrived(web(f"http://127.0.0.1:{free_port()}"))
