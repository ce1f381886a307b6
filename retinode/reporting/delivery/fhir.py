"""Filing the stored transaction under one verified patient, without overwriting anyone else's work."""

import json
from datetime import datetime

from retinode.errors import HoldError
from retinode.peers.fhir import FhirServer, Json, connect
from retinode.reporting.delivery.patients import verified_patient
from retinode.reporting.fhir import naming, observations, resources
from retinode.reporting.fhir.bundle import bundled
from retinode.reporting.fhir.datatypes import dicom_identifier, pruned
from retinode.reporting.report import Format, Outgoing, Report
from retinode.settings.ehr import FhirDestination

OWN_STATUSES = ("preliminary", "cancelled")


def send(destination: FhirDestination, outgoing: Outgoing) -> None:
    report = outgoing.report
    with connect(destination) as server:
        patient = verified_patient(server, destination, report.patient)
        # It is the last entry, so it shows that all is there, even on a server that cannot roll back.
        if server.read("Provenance", resources.provenance_id(report)):
            return
        _check_earlier_report(server, report, patient)
        study = _existing_study(server, report, patient)
        stored = [entry["resource"] for entry in json.loads(outgoing.files[Format.FHIR])["entry"]]
        *contents, provenance = (resource for resource in stored if resource.get("status") != "cancelled")
        contents += _withdrawals(server, report, patient, {resource["id"] for resource in contents})
        if outgoing.reviewer:
            provenance["agent"].append(resources.agent("verifier", {"display": outgoing.reviewer}))
        server.transact(bundled([*_bound(contents, patient, study), provenance]))


def _bound(contents: list[Json], patient: str, study: str | None) -> list[Json]:
    """The resources pointed at the server's own Patient and, if it has one, its own ImagingStudy."""
    for resource in contents:
        if "subject" in resource:
            resource["subject"] = {"reference": patient}
        for element in ("imagingStudy", "derivedFrom"):
            if study and element in resource:
                resource[element] = [{"reference": study}]
    return [resource for resource in contents if not (study and resource["resourceType"] == "ImagingStudy")]


def _check_patient(server: FhirServer, resource: Json, patient: str, report: Report) -> None:
    subject = resource.get("subject", {})
    # A reference may be absolute or name a version. A stored form sent as it is has none.
    target = subject.get("reference", "").split("/_history/")[0]
    if not (f"/{target}".endswith(f"/{patient}") or subject == pruned(naming.subject(report))):
        raise HoldError(
            f"{server.peer.name} has this study's {resource['resourceType']} under another patient."
        )


def _replaceable(
    server: FhirServer, resource_type: str, role: str, report: Report, patient: str
) -> Json | None:
    """What an earlier revision filed, if anything. What a person has since moved or signed is left alone."""
    filed = server.read(resource_type, naming.resource_id(report, role))
    if filed:
        _check_patient(server, filed, patient, report)
        if filed.get("status") not in OWN_STATUSES:
            raise HoldError(f"The earlier {resource_type} was signed or withdrawn in {server.peer.name}.")
    return filed


def _check_earlier_report(server: FhirServer, report: Report, patient: str) -> None:
    filed = _replaceable(server, "DiagnosticReport", "DiagnosticReport", report, patient)
    if filed and "issued" in filed and datetime.fromisoformat(filed["issued"]) > report.created:
        raise HoldError(f"{server.peer.name} already has a later revision of this report.")


def _existing_study(server: FhirServer, report: Report, patient: str) -> str | None:
    studies = server.find("ImagingStudy", **dicom_identifier(report.study.uid))
    for study in studies:
        _check_patient(server, study, patient, report)
    return f"ImagingStudy/{studies[0]['id']}" if studies else None


def _withdrawals(server: FhirServer, report: Report, patient: str, kept_ids: set[str]) -> list[Json]:
    """Only for results that the server has, so that no chart gains a cancelled test that nobody asked for."""
    return [
        observations.withdrawn(report, place)
        for place in observations.PLACES
        if _replaceable(server, "Observation", place, report, patient)
        and naming.resource_id(report, place) not in kept_ids
    ]
