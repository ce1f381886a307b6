import json
import re
from contextlib import contextmanager
from threading import Event

import pytest
from pydicom import Dataset

from retinode.errors import HoldError, PassingFaultError
from retinode.reporting.delivery import deliver, probe
from retinode.reporting.delivery.objects import decoded
from retinode.reporting.render import render
from retinode.reporting.report import Format, Outgoing
from retinode.settings.pacs import DicomWebDestination
from tests.support.orthanc import orthanc
from tests.support.outside import free_port
from tests.support.reports import REPORTS
from tests.support.scripted_http import response, scripted_http

REPORT = REPORTS["non_latin_name"]


@pytest.fixture(scope="module")
def outgoing():
    return Outgoing(REPORT, render(REPORT))


def at(url, **settings):
    return DicomWebDestination(name="pacs", kind="dicomweb", url=url, **settings)


def posted(request):
    return decoded(re.search(rb"\r\n\r\n(.*)\r\n--", request.body, re.DOTALL)[1])


def receipt(request, status=200, reason=None):
    item, answer = Dataset(), Dataset()
    item.ReferencedSOPInstanceUID = posted(request).SOPInstanceUID
    if reason:
        item.FailureReason = reason
    answer.add_new("FailedSOPSequence" if reason else "ReferencedSOPSequence", "SQ", [item])
    return [response(status, json.dumps(answer.to_json_dict()).encode())]


@contextmanager
def answering_the_sr(answer, **settings):
    with scripted_http(lambda sent: (answer if posted(sent).Modality == "SR" else receipt)(sent)) as (url, _):
        yield at(url, **settings)


def test_orthanc_ends_with_the_stored_bytes_once_after_being_down(tmp_path, outgoing):
    port = free_port()
    destination = at(f"http://127.0.0.1:{port}/dicom-web")
    with pytest.raises(PassingFaultError, match="cannot be reached"):
        deliver(destination, outgoing)
    with orthanc(tmp_path, dicomweb=True, HttpPort=port) as pacs:
        deliver(destination, outgoing)
        deliver(destination, outgoing)
        assert sorted(pacs.files()) == sorted(outgoing.files[f] for f in (Format.SR, Format.ENCAPSULATED_PDF))
        with pytest.raises(HoldError, match="404"):
            probe(at(f"http://127.0.0.1:{port}/elsewhere"))


SR_FAULTS = {
    "class refused": (lambda sent: receipt(sent, 409, 0x0122), HoldError, "0x0122"),
    "failed under a 202": (lambda sent: receipt(sent, 202, 0xC000), HoldError, "0xC000"),
    "out of resources": (lambda sent: receipt(sent, 409, 0xA700), PassingFaultError, "0xA700"),
    "refused outright": (lambda _: [response(415, REPORT.patient.id.encode())], HoldError, "415"),
    "a login page": (lambda _: [response(200, b"<html>")], HoldError, "does not list it"),
    "an empty receipt": (lambda _: [response(200, b"{}")], HoldError, "does not list it"),
    "dropped": (lambda _: [], PassingFaultError, "broke off"),
}


@pytest.mark.parametrize(("answer", "kind", "cause"), SR_FAULTS.values(), ids=SR_FAULTS)
def test_a_partial_failure_is_not_taken_for_success(outgoing, answer, kind, cause):
    with (
        answering_the_sr(answer) as destination,
        pytest.raises(kind, match=f"only the PDF.*{cause}") as fault,
    ):
        deliver(destination, outgoing)
    assert REPORT.patient.id not in str(fault.value)


def test_a_duplicate_counts_as_stored(outgoing):
    with scripted_http(lambda sent: receipt(sent, 409, 0x0111)) as (url, requests):
        deliver(at(url), outgoing)
    assert [posted(each).SOPInstanceUID for each in requests] == [REPORT.uids.pdf, REPORT.uids.sr]


def test_a_busy_server_is_left_alone_for_as_long_as_it_asks(outgoing):
    with (
        answering_the_sr(lambda _: [response(503, **{"Retry-After": 90})]) as destination,
        pytest.raises(PassingFaultError) as fault,
    ):
        deliver(destination, outgoing)
    assert fault.value.retry_after_seconds == 90


def test_a_slow_server_is_a_passing_fault(outgoing):
    finished = Event()
    with scripted_http(lambda _: finished.wait() and []) as (url, _):
        with pytest.raises(PassingFaultError, match="did not answer"):
            deliver(at(url, timeout_seconds=0.2), outgoing)
        finished.set()
