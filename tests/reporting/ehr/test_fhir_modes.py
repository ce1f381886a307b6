"""Each way of writing, against a server that allows no other, and through each kind of fault."""

import json
from contextlib import contextmanager
from threading import Event

import pytest

from retinode.errors import HoldError, PassingFaultError
from retinode.reporting import wording
from retinode.reporting.delivery import deliver, probe, retract
from tests.support.deliveries import Delivery, outgoing
from tests.support.fhir_validators import collection
from tests.support.outside import free_port
from tests.support.reports import PATIENT, REPORTS, build_report
from tests.support.scripted_http import json_response, response, scripted_http

FULL = REPORTS["full"]
OTHER = PATIENT.model_copy(update={"id": "P0002"})
FILED = {"Device": 1, "ImagingStudy": 1, "Observation": 9, "DiagnosticReport": 1, "Provenance": 1}
every_mode = pytest.mark.parametrize("writes", ["transaction", "update", "create"])


def is_write(request):
    return request.method != "GET" and not request.path.endswith("_search")


def counts(ehr):
    return {resource_type: len(ehr.resources(resource_type)) for resource_type in FILED}


@contextmanager
def limited(ehr, writes, fault=lambda _: None):
    """The destination, and what it is asked to write."""

    def answer(request):
        is_transaction = request.path == "/"
        if is_transaction and writes != "transaction":
            return [response(405)]
        if request.method == "PUT" and writes == "create" and ehr.http.get(request.path).is_error:
            return [response(405)]
        return ehr.relay(request) if (chunks := fault(request)) is None else chunks

    with scripted_http(answer) as (url, requests):
        yield (
            ehr.as_kind(url=url, writes=writes),
            lambda: [json.loads(each.body) for each in requests if is_write(each)],
        )


@every_mode
def test_revisions_and_a_retraction_are_valid_linked_and_never_doubled(ehr, errors_in, writes):
    subject = ehr.add_patient(PATIENT)
    ehr.add_order(subject, "A0001")
    later = build_report(supersedes=FULL, mactel=None)
    with limited(ehr, writes) as (destination, written):
        probe(destination)
        assert written() == []
        for report in (FULL, FULL, later, later, FULL):
            deliver(destination, outgoing(report))
        assert counts(ehr) == FILED | {"Provenance": 2}
        (filed,) = ehr.resources("DiagnosticReport")
        assert [ehr.read(each["reference"])["status"] for each in filed["result"]] == ["preliminary"] * 7
        assert len(ehr.resources("Observation", status="cancelled")) == 2
        for provenance in ehr.resources("Provenance"):
            assert ehr.read(provenance["target"][0]["reference"]) == filed
        retract(destination, outgoing(later))
    bundles = written() if writes == "transaction" else [collection(written())]
    assert [errors_in(bundle) for bundle in bundles] == [{}] * len(bundles)


@every_mode
def test_a_retracted_study_leaves_no_result_and_can_go_to_the_right_patient(ehr, writes):
    wrong, right = ehr.add_patient(PATIENT), ehr.add_patient(OTHER)
    with limited(ehr, writes) as (destination, written):
        retract(destination, outgoing(FULL))
        assert written() == []
        deliver(destination, outgoing(FULL))
        ehr.update(ehr.read(wrong) | {"active": False})
        retract(destination, outgoing(FULL))
        before = written()
        retract(destination, outgoing(FULL))
        assert written() == before
        deliver(destination, outgoing(build_report(OTHER, supersedes=FULL)))
    kinds = ("DiagnosticReport", "Observation", "ImagingStudy")
    withdrawn = [each for kind in kinds for each in ehr.resources(kind, subject=wrong)]
    assert [each["status"] for each in withdrawn] == ["entered-in-error"] * 11
    assert withdrawn[0]["conclusion"] == wording.retraction(FULL)
    assert not any(word in json.dumps(withdrawn) for word in ("ABCA4", "valueQuantity", "presentedForm"))
    assert [each["status"] for each in ehr.resources("DiagnosticReport", subject=right)] == ["preliminary"]


@every_mode
def test_only_a_later_revision_takes_the_place_of_a_retracted_one(ehr, writes):
    ehr.add_patient(PATIENT)
    destination = ehr.as_kind(writes=writes)
    deliver(destination, outgoing(FULL))
    retract(destination, outgoing(FULL))
    with pytest.raises(HoldError, match="was withdrawn"):
        deliver(destination, outgoing(FULL))
    deliver(destination, outgoing(build_report(supersedes=FULL)))
    retract(destination, outgoing(FULL))
    statuses = [
        each["status"] for kind in ("DiagnosticReport", "ImagingStudy") for each in ehr.resources(kind)
    ]
    assert statuses == ["preliminary", "available"]


def test_a_retraction_leaves_what_a_person_signed_and_says_so(ehr):
    ehr.add_patient(PATIENT)
    deliver(ehr.destination, outgoing(FULL))
    ehr.update(ehr.resources("DiagnosticReport")[0] | {"status": "final"})
    with pytest.raises(HoldError, match="signed"):
        retract(ehr.destination, outgoing(FULL))
    assert ehr.resources("DiagnosticReport")[0]["status"] == "final"
    assert {each["status"] for each in ehr.resources("Observation")} == {"entered-in-error"}


@every_mode
@pytest.mark.parametrize("fault", ["busy", "slow", "dropped"])
def test_down_then_a_fault_at_each_kind_of_write_ends_with_one_report(ehr, writes, fault):
    ehr.add_patient(PATIENT)
    delivery, struck, given_up = Delivery(FULL), set(), Event()

    def strike(request):
        resource_type = request.path.split("/")[1]
        if not is_write(request) or resource_type in struck:
            return None
        struck.add(resource_type)
        if fault == "busy":
            return [response(503)]
        ehr.relay(request)
        if fault == "slow":
            given_up.wait(30)
        return []

    with pytest.raises(PassingFaultError, match="cannot be reached"):
        delivery.attempt(ehr.as_kind(url=f"http://127.0.0.1:{free_port()}", writes=writes))
    with limited(ehr, writes, strike) as (destination, _):
        if fault == "slow":  # each costs a timeout, and a drop leaves the same state
            struck |= FILED.keys() - {"DiagnosticReport"}
        hasty = destination.model_copy(update={"timeout_seconds": 1 if fault == "slow" else 30})
        while not ("" in struck or struck >= FILED.keys()):
            with pytest.raises(PassingFaultError):
                delivery.attempt(hasty)
        given_up.set()
        delivery.attempt(destination)
    assert counts(ehr) == FILED


@every_mode
@pytest.mark.parametrize(
    ("answer", "reason"),
    [(response(422), "422"), (response(200, b"<p>Sign in</p>"), "no FHIR|did not confirm")],
)
def test_a_refused_or_unconfirmed_write_is_held(ehr, writes, answer, reason):
    ehr.add_patient(PATIENT)
    with (
        limited(ehr, writes, lambda request: [answer] if is_write(request) else None) as (destination, _),
        pytest.raises(HoldError, match=reason),
    ):
        deliver(destination, outgoing(FULL))


def test_a_server_that_hides_its_orders_holds_a_report_only_if_they_were_configured(ehr):
    ehr.add_patient(PATIENT)
    hidden = lambda request: [response(403)] if "ServiceRequest" in request.path else None  # noqa: E731
    with limited(ehr, "transaction", hidden) as (destination, _):
        with pytest.raises(HoldError, match="403"):
            deliver(destination.model_copy(update={"accession_system": "urn:oid:2.999.9"}), outgoing(FULL))
        deliver(destination, outgoing(FULL))
    assert counts(ehr) == FILED


@pytest.mark.parametrize(
    ("offered", "advice"),
    [
        ({"interaction": [{"code": "batch"}]}, 'writes = "update"'),
        ({"resource": [{"type": "Observation", "updateCreate": False}]}, 'writes = "create"'),
    ],
)
def test_a_probe_names_the_mode_that_a_server_needs(ehr, offered, advice):
    statement = [json_response({"resourceType": "CapabilityStatement", "rest": [offered]})]
    with (
        limited(ehr, "transaction", lambda it: statement if it.path == "/metadata" else None) as (server, _),
        pytest.raises(HoldError, match=advice),
    ):
        probe(server)
