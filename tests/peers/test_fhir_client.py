import json
import traceback
from itertools import repeat
from threading import Event
from urllib.parse import parse_qs

import pytest

from retinode.errors import HoldError, PassingFaultError
from retinode.peers import http
from retinode.peers.fhir import connect
from retinode.settings.ehr import FhirDestination
from tests.support.certificates import authority
from tests.support.outside import free_port
from tests.support.scripted_http import json_response, response, scripted_http

SYSTEM, PATIENT_ID = "urn:oid:2.999.1", "P0001"
NO_MATCH = response(200, b'{"resourceType": "Bundle"}')
ISSUES = [{"code": "invalid", "diagnostics": PATIENT_ID}, {"code": PATIENT_ID}]
ECHO = json.dumps({"resourceType": "OperationOutcome", "issue": ISSUES}).encode()


def server_at(url, **settings):
    systems = {"HOSPITAL": SYSTEM}
    return connect(
        FhirDestination(name="ehr", kind="fhir", url=url, patient_id_systems=systems, **settings), {}
    )


def search(url, value=PATIENT_ID, **settings):
    with server_at(url, **settings) as server:
        return server.find("Patient", SYSTEM, value)


def bundle(**elements):
    return response(200, json.dumps({"resourceType": "Bundle", **elements}).encode())


def match(resource_id, **elements):
    identifier = [{"system": SYSTEM, "value": PATIENT_ID}]
    return {"resource": {"resourceType": "Patient", "id": resource_id, "identifier": identifier, **elements}}


def next_page(url):
    return [{"relation": "next", "url": url}]


def outcome(code):
    return {"resourceType": "OperationOutcome", "issue": [{"severity": "error", "code": code}]}


FAULTS = {
    **{f"HTTP {n}": (response(n, ECHO), PassingFaultError, str(n)) for n in (408, 409, 429, 500, 503)},
    **{f"HTTP {n}": (response(n, ECHO), HoldError, rf"{n} \(invalid\)") for n in (400, 403, 404, 422, 501)},
    "dropped": (b"", PassingFaultError, "broke off"),
    "not HTTP": (f"{PATIENT_ID}\r\n\r\n".encode(), PassingFaultError, "broke off"),
    "login page": (response(200, f"<p>{PATIENT_ID}</p>".encode()), HoldError, "no FHIR Bundle"),
    "endless pages": (bundle(link=next_page(PATIENT_ID)), HoldError, "over 20 pages"),
    "error under 200": (json_response(outcome("forbidden")), HoldError, "forbidden"),
    "error as a match": (bundle(entry=[{"resource": outcome("too-costly")}]), HoldError, "too-costly"),
    "throttled under 400": (json_response(outcome("throttled"), 400), PassingFaultError, "throttled"),
    "a list": (json_response([PATIENT_ID]), HoldError, "no FHIR Bundle"),
    "entries as text": (bundle(entry=PATIENT_ID), HoldError, "no FHIR Bundle"),
    "ID with a slash": (bundle(entry=[match("../a")]), HoldError, "no FHIR Patient"),
    "one identifier": (bundle(entry=[match("a", identifier={})]), HoldError, "no FHIR Patient"),
    "active as text": (bundle(entry=[match("a", active="false")]), HoldError, "no FHIR Patient"),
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


def test_tls_needs_a_trusted_certificate_at_both_ends(tmp_path):
    hospital, stranger = authority(tmp_path / "hospital"), authority(tmp_path / "stranger")
    own = hospital.issue("retinode")
    wrong = stranger.issue("retinode").model_copy(update={"ca_file": own.ca_file})
    with scripted_http(lambda _: [NO_MATCH], hospital.issue("ehr").server_context()) as (url, requests):
        with pytest.raises(PassingFaultError, match="CERTIFICATE_VERIFY_FAILED"):
            search(url)
        for tls in (wrong, {"ca_file": own.ca_file}):
            with pytest.raises(PassingFaultError):
                search(url, tls=tls)
        assert requests == []
        assert search(url, tls=own) == []


def test_a_token_or_password_is_read_at_each_use(tmp_path):
    secret = {"file": tmp_path / "secret"}
    with scripted_http(lambda _: [NO_MATCH]) as (url, requests):
        for word, settings in [("a", {"token": secret}), ("é", {"username": "node", "password": secret})]:
            secret["file"].write_text(word, encoding="utf-8")
            search(url, **settings)
        secret["file"].write_text("Bearer abc")
        with pytest.raises(HoldError, match="must stand alone"):
            search(url, token=secret)
    assert [each.headers["Authorization"] for each in requests] == ["Bearer a", "Basic bm9kZTrDqQ=="]


def test_every_page_is_read_and_overlaps_count_once():
    def answer(request):
        if request.method == "POST":
            warning = {"resourceType": "OperationOutcome", "issue": [{"severity": "warning"}]}
            return [bundle(entry=[match("a"), {"resource": warning}], link=next_page(f"{url}?page=2"))]
        return [bundle(entry=[match("a"), match("b")])]

    with scripted_http(answer) as (url, requests):
        assert [found["id"] for found in search(url)] == ["a", "b"]
    assert requests[1].path == "/?page=2"


def test_a_next_page_on_another_origin_is_not_fetched():
    with (
        scripted_http(lambda _: [NO_MATCH]) as (elsewhere, strays),
        scripted_http(lambda _: [bundle(link=next_page(elsewhere))]) as (url, _),
        pytest.raises(HoldError, match="outside its url"),
    ):
        search(url)
    assert strays == []


@pytest.mark.parametrize(
    ("asked", "seconds"),
    [
        ("120", 120),
        ("Sun, 06 Nov 1994 08:49:37 GMT", 0),
        ("Fri, 31 Dec 9999 23:59:59 GMT", 86400),
        ("soon", 0),
    ],
)
def test_retry_after_is_passed_on_up_to_a_day(asked, seconds):
    with (
        scripted_http(lambda _: [response(429, **{"Retry-After": asked})]) as (url, _),
        pytest.raises(PassingFaultError) as fault,
    ):
        search(url)
    assert fault.value.retry_after_seconds == seconds


def test_a_large_answer_is_streamed_and_a_cut_one_is_a_passing_fault():
    size = 2 * http.LARGEST_ANSWER_BYTES

    def answer(request):
        yield response(200, **{"Content-Length": size})
        yield from repeat(b" " * 2**20, 64 if request.path == "/whole" else 1)

    with scripted_http(answer) as (url, _), server_at(url) as server:
        with server.peer.stream("GET", "whole") as stream:
            assert sum(map(len, stream.chunks)) == size
        with pytest.raises(PassingFaultError, match="broke off"), server.peer.stream("GET", "cut") as stream:
            list(stream.chunks)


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
