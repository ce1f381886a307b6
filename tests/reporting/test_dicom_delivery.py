import socket
from contextlib import contextmanager
from io import BytesIO
from threading import Event

import pytest
from pydicom import Dataset, dcmread
from pydicom.uid import (
    Comprehensive3DSRStorage,
    EncapsulatedPDFStorage,
    ExplicitVRBigEndian,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
)
from pynetdicom import AE, evt

from retinode.errors import HoldError, PassingFaultError
from retinode.reporting.delivery import deliver
from retinode.reporting.render import render
from retinode.reporting.report import Format, Outgoing
from retinode.service.stand_ins import pacs_stand_in
from retinode.settings.pacs import DicomDestination
from tests.support.orthanc import orthanc
from tests.support.outside import eventually, free_port
from tests.support.reports import REPORTS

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


def at(port, **settings):
    return DicomDestination(
        name="pacs", kind="dicom", host="127.0.0.1", port=port, ae_title="PACS", **settings
    )


@contextmanager
def fussy_pacs(answer=lambda event: 0, classes=(SR, PDF), syntax=ExplicitVRLittleEndian, **settings):
    """Its destination and the instances that it was sent."""
    received = []

    def on_store(event):
        received.append(event.dataset)
        status = Dataset()
        status.Status, status.ErrorComment = answer(event), f"Patient {event.dataset.PatientID}"
        return status

    entity = AE("PACS")
    for sop_class in classes:
        entity.add_supported_context(sop_class, syntax)
    server = entity.start_server(("127.0.0.1", 0), block=False, evt_handlers=[(evt.EVT_C_STORE, on_store)])
    try:
        yield at(server.server_address[1], **settings), received
    finally:
        entity.shutdown()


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
