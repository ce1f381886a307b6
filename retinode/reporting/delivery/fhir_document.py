"""Filing each revision as a DocumentReference, on servers that file a second one if asked twice."""

from contextlib import AbstractContextManager
from http import HTTPStatus

from retinode.errors import HoldError, UnconfirmedError
from retinode.peers.fhir import FhirServer, Json, connect, has_identifier
from retinode.peers.http import Answer, UnreachableError
from retinode.reporting.delivery import chart
from retinode.reporting.delivery.filing import is_after
from retinode.reporting.fhir import retraction
from retinode.reporting.fhir.datatypes import LOCAL_IDS, pruned
from retinode.reporting.fhir.document import document_reference, revision_id, series_id
from retinode.reporting.fhir.retraction import IN_ERROR
from retinode.reporting.report import Outgoing, Report
from retinode.settings.ehr import FhirDocumentDestination


def _server(destination: FhirDocumentDestination) -> AbstractContextManager[FhirServer]:
    encounters = {"Encounter": "rs"} if destination.needs_encounter else {}
    return connect(destination, chart.PERMISSIONS | encounters | {"DocumentReference": "crus"})


def send(destination: FhirDocumentDestination, outgoing: Outgoing) -> None:
    outgoing.set_in_doubt(outgoing.in_doubt)  # if it fails before the create, it adds nothing to withdraw
    report, name = outgoing.report, destination.name
    with _server(destination) as server:
        patient = chart.verified_patient(server, destination, report.patient)
        documents = _filed(server, destination, series_id(report))
        this = [each for each in documents if has_identifier(each, LOCAL_IDS, revision_id(report))]
        others = [each for each in documents if each not in this and each.get("status") == "current"]
        earlier = [each for each in others if not is_after(each.get("date"), report)]
        if any(each.get("status") == IN_ERROR for each in this):
            raise HoldError(f"This report was withdrawn in {name}.")
        if this and this[0].get("status") != "current":
            return
        for each in earlier:
            if not chart.is_about(server, each, patient):
                raise HoldError(f"{name} has this study's earlier document under another patient.")
            if _was_signed_there(each, destination):
                raise HoldError(f"The earlier document was signed in {name}.")
        if not this:
            withdrawn = (each for each in documents if each.get("status") == IN_ERROR)
            if not all(retraction.is_own_retraction(each, report) for each in withdrawn):
                raise HoldError(f"The earlier document was withdrawn by someone in {name}.")
            if others != earlier:
                raise HoldError(f"{name} already has a later revision of this report.")
            if outgoing.in_doubt and not destination.keeps_identifiers:
                raise UnconfirmedError(
                    f"{name} did not confirm the document, and no search can show that it is not there. "
                    "Look in the patient's chart, and resend it only if it is missing."
                )
            document = _placed(server, destination, outgoing, patient)
            document["relatesTo"] = [
                {"code": "replaces", "target": {"reference": f"DocumentReference/{each['id']}"}}
                for each in earlier
            ]
            _create(server, destination, pruned(document), outgoing)
        for each in earlier:
            server.update(each | {"status": "superseded"})


def retract(destination: FhirDocumentDestination, outgoing: Outgoing) -> None:
    report, name = outgoing.report, destination.name
    with _server(destination) as server:
        documents = _filed(server, destination, series_id(report))
        if not documents and not destination.keeps_identifiers:
            raise HoldError(f"{name} offers no way to find the document again. Withdraw it there by hand.")
        standing = [each for each in documents if _stands_up_to(each, report)]
        for each in standing:
            if not _was_signed_there(each, destination):
                server.update(retraction.of_document(report, each))
    if any(_was_signed_there(each, destination) for each in standing):
        raise HoldError(f"The document was signed in {name}. Withdraw it there.")


def probe(destination: FhirDocumentDestination) -> None:
    with _server(destination) as server:
        chart.try_searches(server, destination)
        _filed(server, destination, chart.NOBODY)


def _stands_up_to(document: Json, report: Report) -> bool:
    return document.get("status") != IN_ERROR and not is_after(document.get("date"), report)


def _was_signed_there(document: Json, destination: FhirDocumentDestination) -> bool:
    return document.get("docStatus") in {"final", "amended"} - {destination.document_status}


def _filed(server: FhirServer, destination: FhirDocumentDestination, identifier: str) -> list[Json]:
    """To find a document is proof on any server. To find none is proof only if it keeps identifiers."""
    try:
        return server.find("DocumentReference", LOCAL_IDS, identifier)
    except HoldError:
        if destination.keeps_identifiers:
            raise
        return []


def _placed(
    server: FhirServer, destination: FhirDocumentDestination, outgoing: Outgoing, patient: str
) -> Json:
    study = outgoing.report.study
    document = document_reference(destination, outgoing)
    document["subject"] = {"reference": patient}
    encounter = None
    if order := chart.order(server, destination, patient, study):
        document["context"]["related"] = [{"reference": f"ServiceRequest/{order['id']}"}]
        encounter = {"reference": target} if (target := order.get("encounter", {}).get("reference")) else None
    if destination.needs_encounter and not encounter:
        encounter = chart.encounter_on_the_day(server, patient, study)
    document["context"]["encounter"] = [encounter]
    return document


def _create(
    server: FhirServer, destination: FhirDocumentDestination, document: Json, outgoing: Outgoing
) -> None:
    outgoing.set_in_doubt(True)
    try:
        answer = server.post(document, conditional=destination.keeps_identifiers)
    except UnreachableError:
        outgoing.set_in_doubt(outgoing.in_doubt)
        raise
    if _is_certain_refusal(answer):
        outgoing.set_in_doubt(outgoing.in_doubt)
    server.created_id("DocumentReference", answer)


def _is_certain_refusal(answer: Answer) -> bool:
    """Other server errors may come from a gateway that gave up while the EHR went on filing."""
    if answer.status == HTTPStatus.SERVICE_UNAVAILABLE:
        return "Retry-After" in answer.headers
    return HTTPStatus.BAD_REQUEST <= answer.status < HTTPStatus.INTERNAL_SERVER_ERROR
