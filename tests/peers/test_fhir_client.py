import json
import ssl
import subprocess
import traceback
from itertools import repeat
from threading import Event
from urllib.parse import parse_qs

import pytest

from retinode.errors import HoldError, PassingFaultError
from retinode.peers.fhir import connect
from retinode.settings.ehr import FhirDestination
from tests.support.outside import free_port, require_tool
from tests.support.scripted_http import response, scripted_http

SYSTEM, PATIENT_ID = "urn:oid:2.999.1", "P0001"
NO_MATCH = response(200, b'{"resourceType": "Bundle"}')
ISSUES = [{"code": "invalid", "diagnostics": PATIENT_ID}, {"code": PATIENT_ID}]
ECHO = json.dumps({"resourceType": "OperationOutcome", "issue": ISSUES}).encode()


def server_at(url, **settings):
    systems = {"HOSPITAL": SYSTEM}
    return connect(FhirDestination(name="ehr", kind="fhir", url=url, patient_id_systems=systems, **settings))


def search(url, value=PATIENT_ID, **settings):
    with server_at(url, **settings) as server:
        return server.find("Patient", SYSTEM, value)


def bundle(**elements):
    return response(200, json.dumps({"resourceType": "Bundle", **elements}).encode())


FAULTS = {
    **{f"HTTP {n}": (response(n, ECHO), PassingFaultError, str(n)) for n in (408, 409, 429, 500, 503)},
    **{f"HTTP {n}": (response(n, ECHO), HoldError, rf"{n} \(invalid\)") for n in (400, 403, 404, 422, 501)},
    "dropped": (b"", PassingFaultError, "broke off"),
    "not HTTP": (f"{PATIENT_ID}\r\n\r\n".encode(), PassingFaultError, "broke off"),
    "login page": (response(200, f"<p>{PATIENT_ID}</p>".encode()), HoldError, "no FHIR Bundle"),
    "paged": (bundle(link=[{"relation": "next", "url": PATIENT_ID}]), HoldError, "several pages"),
}


@pytest.mark.parametrize(("answer", "kind", "reason"), FAULTS.values(), ids=FAULTS)
def test_faults_are_told_apart_and_never_quote_the_server(answer, kind, reason):
    with scripted_http(lambda _: [answer]) as (url, _), pytest.raises(kind, match=reason) as fault:
        search(url)
    assert PATIENT_ID not in "".join(traceback.format_exception(fault.value))
    assert fault.value.__context__ is None


def test_a_server_that_is_down_is_a_passing_fault():
    with pytest.raises(PassingFaultError, match="cannot be reached"):
        search(f"http://127.0.0.1:{free_port()}")


@pytest.mark.parametrize("drips", [False, True])
def test_a_silent_or_dripping_server_times_out(drips):
    finished = Event()

    def answer(_):
        yield response(200)
        while not finished.wait(0.01):
            yield b" " * drips

    with scripted_http(answer) as (url, _), pytest.raises(PassingFaultError, match="did not answer"):
        search(url, timeout_seconds=0.2)
    finished.set()


def test_an_endless_answer_is_refused():
    def answer(_):
        yield response(200)
        yield from repeat(b" " * 2**20)

    with scripted_http(answer) as (url, _), pytest.raises(HoldError, match="too large"):
        search(url)


def test_neither_a_redirect_nor_a_proxy_in_the_environment_is_followed(monkeypatch):
    with (
        scripted_http(lambda _: [NO_MATCH]) as (elsewhere, strays),
        scripted_http(lambda _: [response(307, Location=elsewhere)]) as (url, _),
    ):
        for name in ("http_proxy", "all_proxy", "no_proxy"):
            for spelling in (name, name.upper()):
                monkeypatch.setenv(spelling, "" if name == "no_proxy" else elsewhere)
        with pytest.raises(HoldError, match="Redirects are not followed"):
            search(url)
    assert strays == []


def test_nothing_is_sent_to_a_server_whose_certificate_is_not_trusted(tmp_path):
    command = "req -x509 -newkey ed25519 -nodes -keyout key.pem -out certificate.pem -subj /CN=ehr"
    name = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([require_tool("openssl"), *command.split(), *name], cwd=tmp_path, check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "certificate.pem", tmp_path / "key.pem")
    with (
        scripted_http(lambda _: [NO_MATCH], tls) as (url, requests),
        pytest.raises(PassingFaultError, match="CERTIFICATE_VERIFY_FAILED"),
    ):
        search(url)
    assert requests == []


def test_a_search_value_is_escaped_and_kept_out_of_the_url():
    with scripted_http(lambda _: [NO_MATCH]) as (url, requests):
        assert search(f"{url}/fhir/", r"a|b,c$d\e&f") == []
    (request,) = requests
    assert request.path == "/fhir/Patient/_search"
    assert parse_qs(request.body.decode()) == {"identifier": [SYSTEM + r"|a\|b\,c\$d\\e&f"]}


@pytest.mark.parametrize(
    ("statuses", "kind"),
    [(["200 OK", "422"], HoldError), (["201", "503"], PassingFaultError), (["200"], HoldError)],
)
def test_a_transaction_counts_only_if_every_entry_succeeded(statuses, kind):
    answer = bundle(entry=[{"response": {"status": status}} for status in statuses])
    with scripted_http(lambda _: [answer]) as (url, _), server_at(url) as server, pytest.raises(kind):
        server.transact({"entry": [{}, {}]})
