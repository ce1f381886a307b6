import json
from base64 import b64decode
from contextlib import contextmanager
from dataclasses import replace
from threading import Event

import pytest

from retinode.errors import HoldError, PassingFaultError, UnconfirmedError
from retinode.reporting import wording
from retinode.reporting.delivery import deliver, probe, retract
from tests.support.deliveries import PDF, Delivery, outgoing
from tests.support.fhir_validators import collection
from tests.support.outside import free_port
from tests.support.reports import PATIENT, REPORTS, build_report
from tests.support.scripted_http import response, scripted_http

FULL = REPORTS["full"]
LATER = build_report(supersedes=FULL, mactel=None)
KIND = "fhir-document"


def documents(ehr):
    return ehr.resources("DocumentReference")


def content(document):
    (part,) = document["content"]
    return part["attachment"]["contentType"], b64decode(part["attachment"]["data"])


@contextmanager
def documents_server(ehr, keeps_identifiers, faults=()):
    """Unless it keeps identifiers, it files whatever it is sent, and never finds it again."""
    faults = list(faults)

    def answer(request):
        if request.path == "/DocumentReference/_search" and not keeps_identifiers:
            return [response(400)]
        if request.path != "/DocumentReference":
            return ehr.relay(request)
        request = replace(request, headers={"Content-Type": request.headers["Content-Type"]})
        if faults:
            return faults.pop()(request)
        filed = ehr.create(json.loads(request.body))
        return [response(201, Location=f"DocumentReference/{filed['id']}/_history/1")]

    with scripted_http(answer) as (url, _):
        yield ehr.as_kind(KIND, url=url, keeps_identifiers=keeps_identifiers)


@pytest.mark.parametrize("form", ["pdf", "text"])
def test_revisions_supersede_and_a_retraction_empties_them_all_validly(ehr, errors_in, form):
    subject = ehr.add_patient(PATIENT)
    destination = ehr.as_kind(KIND, content=form)
    probe(destination)
    for report in (FULL, FULL, LATER, LATER, FULL):
        deliver(destination, outgoing(report))
    first, second = filed = documents(ehr)
    assert [(each["status"], each["docStatus"], each["subject"]["reference"]) for each in filed] == [
        ("superseded", "preliminary", subject),
        ("current", "preliminary", subject),
    ]
    assert second["relatesTo"][0]["target"] == {"reference": f"DocumentReference/{first['id']}"}
    content_type, data = content(second)
    if form == "pdf":
        assert (content_type, data) == ("application/pdf", PDF)
    else:
        assert content_type == "text/plain"
        assert wording.AI_NOTICE in data.decode("ascii")
        assert "2. PRPH2 (predicted from images), probability 17%" in data.decode("ascii")
    retract(destination, outgoing(LATER))
    withdrawn = documents(ehr)
    assert {each["status"] for each in withdrawn} == {"entered-in-error"}
    assert {content(each)[1].decode().strip() for each in withdrawn} == {wording.retraction(FULL)}
    assert errors_in(collection([*filed, *withdrawn])) == {}
    with pytest.raises(HoldError, match="was withdrawn"):
        deliver(destination, outgoing(LATER))


@pytest.mark.parametrize(
    ("demanded", "reviewer", "status"),
    [("final", "山田 <a>", "final"), ("final", None, "preliminary"), ("preliminary", "a", "preliminary")],
)
def test_it_is_final_only_if_the_receiver_demands_it_and_a_reviewer_is_named(ehr, demanded, reviewer, status):
    ehr.add_patient(PATIENT)
    deliver(ehr.as_kind(KIND, document_status=demanded, content="text"), outgoing(FULL, reviewer))
    (document,) = documents(ehr)
    assert document["docStatus"] == status
    assert wording.AI_NOTICE in document["description"]
    if status == "final":
        content_type, data = content(document)
        assert (document["authenticator"], content_type) == (
            {"display": reviewer},
            "text/plain; charset=utf-8",
        )
        assert wording.reviewed(reviewer) in data.decode()
    else:
        assert "authenticator" not in document


def test_a_local_type_takes_the_place_of_loinc(ehr):
    ehr.add_patient(PATIENT)
    local = {"system": "urn:oid:2.999.7", "code": "EYE-AI"}
    deliver(ehr.as_kind(KIND, document_type=local), outgoing(FULL))
    assert documents(ehr)[0]["type"]["coding"] == [local]


def test_the_encounter_is_the_orders_or_else_the_only_one_that_day(ehr):
    subject = ehr.add_patient(PATIENT)
    destination = ehr.as_kind(KIND, needs_encounter=True)
    day = {"start": "2026-03-14T09:00:00+01:00", "end": "2026-03-14T11:00:00+01:00"}
    ehr.add_encounter("Patient/other", **day)
    ehr.add_encounter(subject, "cancelled", **day)
    ehr.add_encounter(subject, "in-progress", start="2026-03-13T09:00:00+01:00")
    with pytest.raises(HoldError, match="none on the study's day"):
        deliver(destination, outgoing(FULL))
    only = ehr.add_encounter(subject, **day)
    deliver(destination, outgoing(FULL))
    ordered = ehr.add_encounter(subject, **day)
    with pytest.raises(HoldError, match="several on the study's day"):
        deliver(destination, outgoing(LATER))
    order = ehr.add_order(subject, "A0001", encounter={"reference": ordered})
    deliver(destination, outgoing(LATER))
    first, second = (each["context"] for each in documents(ehr))
    assert (first["encounter"], second["encounter"]) == ([{"reference": only}], [{"reference": ordered}])
    assert second["related"] == [{"reference": order}]


@pytest.mark.parametrize(
    ("edit", "reason"),
    [({"subject": {"reference": "Patient/x"}}, "another patient"), ({"docStatus": "final"}, "signed")],
)
def test_a_document_that_a_person_moved_or_signed_is_not_superseded(ehr, edit, reason):
    ehr.add_patient(PATIENT)
    deliver(ehr.as_kind(KIND), outgoing(FULL))
    ehr.update(documents(ehr)[0] | edit)
    with pytest.raises(HoldError, match=reason):
        deliver(ehr.as_kind(KIND), outgoing(LATER))
    assert [each["status"] for each in documents(ehr)] == ["current"]


def test_a_study_that_a_person_withdrew_is_not_filed_again_by_a_later_revision(ehr):
    ehr.add_patient(PATIENT)
    deliver(ehr.as_kind(KIND), outgoing(FULL))
    (filed,) = documents(ehr)
    ehr.update(filed | {"status": "entered-in-error"})
    with pytest.raises(HoldError, match="withdrawn by someone"):
        deliver(ehr.as_kind(KIND), outgoing(LATER))
    assert len(documents(ehr)) == 1

    ehr.update(filed)
    retract(ehr.as_kind(KIND), outgoing(FULL))
    deliver(ehr.as_kind(KIND), outgoing(LATER))
    assert sorted(each["status"] for each in documents(ehr)) == ["current", "entered-in-error"]


def test_a_final_document_that_a_person_amended_is_not_overwritten(ehr):
    ehr.add_patient(PATIENT)
    destination = ehr.as_kind(KIND, document_status="final")
    deliver(destination, outgoing(FULL, "reviewer"))
    ehr.update(documents(ehr)[0] | {"docStatus": "amended"})
    with pytest.raises(HoldError, match="signed"):
        retract(destination, outgoing(FULL))
    assert content(documents(ehr)[0]) == ("application/pdf", PDF)


def test_an_older_revision_is_not_filed_after_a_later_one(ehr):
    ehr.add_patient(PATIENT)
    deliver(ehr.as_kind(KIND), outgoing(LATER))
    with pytest.raises(HoldError, match="later revision"):
        deliver(ehr.as_kind(KIND), outgoing(FULL))


@pytest.mark.parametrize("keeps_identifiers", [True, False])
@pytest.mark.parametrize("fault", ["slow", "dropped", "gateway", "lost"])
def test_an_unanswered_create_is_looked_for_or_else_held(ehr, keeps_identifiers, fault):
    ehr.add_patient(PATIENT)
    delivery, given_up = Delivery(FULL), Event()

    def strike(request):
        if fault != "lost":
            ehr.relay(request)
        if fault == "slow":
            given_up.wait(30)
        return [response(504)] if fault == "gateway" else []

    with documents_server(ehr, keeps_identifiers, [strike]) as destination:
        with pytest.raises(PassingFaultError):
            delivery.attempt(destination.model_copy(update={"timeout_seconds": 1 if fault == "slow" else 30}))
        given_up.set()
        if keeps_identifiers:
            delivery.attempt(destination)
        else:
            with pytest.raises(UnconfirmedError, match="Look in the patient's chart"):
                delivery.attempt(destination)
    assert len(documents(ehr)) == (keeps_identifiers or fault != "lost")


@pytest.mark.parametrize(
    ("refusal", "kind"),
    [
        (response(429), PassingFaultError),
        (response(503, **{"Retry-After": 1}), PassingFaultError),
        (response(422), HoldError),
    ],
)
def test_down_and_then_a_clear_refusal_leave_no_doubt(ehr, refusal, kind):
    ehr.add_patient(PATIENT)
    delivery = Delivery(FULL)
    with pytest.raises(PassingFaultError):
        delivery.attempt(ehr.as_kind(KIND, url=f"http://127.0.0.1:{free_port()}"))
    with documents_server(ehr, False, [lambda _: [refusal]]) as destination:
        with pytest.raises(kind):
            delivery.attempt(destination)
        delivery.attempt(destination)
        with pytest.raises(HoldError, match="by hand"):
            retract(destination, outgoing(FULL))
    assert len(documents(ehr)) == 1


@pytest.mark.parametrize("awkward", ["P0001,X", "P0001^~&<山田>"])
def test_an_awkward_id_finds_only_its_own_patient(ehr, awkward):
    ehr.add_patient(PATIENT)
    report = build_report(PATIENT.model_copy(update={"id": awkward}))
    with pytest.raises(HoldError, match="no patient"):
        deliver(ehr.as_kind(KIND), outgoing(report))
    subject = ehr.add_patient(report.patient)
    deliver(ehr.as_kind(KIND), outgoing(report))
    assert [each["subject"] for each in documents(ehr)] == [{"reference": subject}]
