"""Filing the stored resources under one verified patient, without overwriting anyone else's work."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from retinode.errors import HoldError
from retinode.peers.fhir import FhirServer, Json, connect
from retinode.reporting.delivery import chart
from retinode.reporting.delivery.filing import Filing, is_after
from retinode.reporting.fhir import naming, observations, resources, retraction
from retinode.reporting.fhir.datatypes import dicom_identifier, pruned
from retinode.reporting.fhir.retraction import IN_ERROR
from retinode.reporting.report import Format, Outgoing, Report
from retinode.settings.ehr import FhirDestination

OWN_TYPES = ("Device", "ImagingStudy", "Observation", "DiagnosticReport", "Provenance")
OWN_STATUSES = ("preliminary", "cancelled")


@contextmanager
def _filing(destination: FhirDestination) -> Iterator[Filing]:
    with connect(destination, chart.PERMISSIONS | dict.fromkeys(OWN_TYPES, "crus")) as server:
        yield Filing(server, destination.writes)


def send(destination: FhirDestination, outgoing: Outgoing) -> None:
    report = outgoing.report
    with _filing(destination) as filing:
        server = filing.server
        patient = chart.verified_patient(server, destination, report.patient)
        if earlier := filing.filed("DiagnosticReport", naming.resource_id(report, "DiagnosticReport")):
            if filing.is_complete(report, earlier):
                if earlier.get("status") == IN_ERROR:
                    raise HoldError(f"This report was withdrawn in {destination.name}.")
                return
            _check_replaceable(server, earlier, patient, report)
            if is_after(earlier.get("issued"), report):
                raise HoldError(f"{destination.name} already has a later revision of this report.")
        study = _existing_study(server, report, patient)
        order = chart.order(server, destination, patient, report.study)
        stored = [entry["resource"] for entry in json.loads(outgoing.files[Format.FHIR])["entry"]]
        *contents, provenance = (resource for resource in stored if resource.get("status") != "cancelled")
        contents += _withdrawals(filing, report, patient, {resource["id"] for resource in contents})
        if outgoing.reviewer:
            provenance["agent"].append(resources.agent("verifier", {"display": outgoing.reviewer}))
        filing.write([*_bound(contents, patient, study, order), provenance])


def retract(destination: FhirDestination, outgoing: Outgoing) -> None:
    """It needs no verified patient: the record may have been corrected or merged since."""
    report = outgoing.report
    replacements = [
        retraction.of_diagnostic_report(report),
        *(retraction.of_observation(report, place) for place in observations.PLACES),
        retraction.of_imaging_study(report),  # or it would keep the study from the right patient
    ]
    with _filing(destination) as filing:
        contents, signed = [], False
        for replacement in replacements:
            filed = filing.filed(replacement["resourceType"], replacement["id"])
            if not filed or filed.get("status") == IN_ERROR:
                continue
            if is_after(filed.get("issued"), report):
                return  # a later revision has taken its place
            if filed["resourceType"] != "ImagingStudy" and filed.get("status") not in OWN_STATUSES:
                signed = True
                continue
            links = {name: filed.get(name) for name in ("subject", "encounter", "basedOn", "device")}
            contents.append(replacement | links)
        if contents:
            filing.write(contents)
    if signed:
        raise HoldError(f"Part of this report was signed in {destination.name}. Withdraw that part there.")


def probe(destination: FhirDestination) -> None:
    name = destination.name
    with _filing(destination) as filing:
        chart.try_searches(filing.server, destination)
        for resource_type in ("DiagnosticReport", "Observation"):
            filing.filed(resource_type, chart.NOBODY)
        filing.server.find("ImagingStudy", **dicom_identifier("2.999"))
        offered = filing.server.capabilities()
    own = [each for each in offered.get("resource", ()) if each.get("type") in OWN_TYPES]
    if destination.writes != "create" and any(each.get("updateCreate") is False for each in own):
        raise HoldError(f'{name} does not let a client choose IDs. Set writes = "create".')
    interactions = [each.get("code") for each in offered.get("interaction", ())]
    if destination.writes == "transaction" and offered and "transaction" not in interactions:
        raise HoldError(f'{name} takes no transaction. Set writes = "update".')


def _bound(contents: list[Json], patient: str, study: str | None, order: Json | None) -> list[Json]:
    """The resources pointed at the server's own Patient and, if it has them, its ImagingStudy and order."""
    for resource in contents:
        if "subject" in resource:
            resource["subject"] = {"reference": patient}
            if order:
                resource["basedOn"] = [{"reference": f"ServiceRequest/{order['id']}"}]
                resource["encounter"] = order.get("encounter")
        for element in ("imagingStudy", "derivedFrom"):
            if study and element in resource:
                resource[element][0] = {"reference": study}  # any others are earlier visits
    return [resource for resource in contents if not (study and resource["resourceType"] == "ImagingStudy")]


def _check_patient(server: FhirServer, resource: Json, patient: str, report: Report) -> None:
    is_stored_form = resource.get("subject") == pruned(naming.subject(report))  # sent as it is
    if not (is_stored_form or chart.is_about(server, resource, patient)):
        raise HoldError(
            f"{server.peer.name} has this study's {resource['resourceType']} under another patient."
        )


def _check_replaceable(server: FhirServer, filed: Json, patient: str, report: Report) -> None:
    """What a person has since moved, signed or withdrawn is left alone."""
    if retraction.is_own_retraction(filed, report):
        return
    _check_patient(server, filed, patient, report)
    if filed.get("status") not in OWN_STATUSES:
        raise HoldError(f"The earlier {filed['resourceType']} was signed or withdrawn in {server.peer.name}.")


def _existing_study(server: FhirServer, report: Report, patient: str) -> str | None:
    found = server.find("ImagingStudy", **dicom_identifier(report.study.uid))
    studies = [study for study in found if study.get("status") != IN_ERROR]
    for study in studies:
        _check_patient(server, study, patient, report)
    return f"ImagingStudy/{studies[0]['id']}" if studies else None


def _withdrawals(filing: Filing, report: Report, patient: str, kept_ids: set[str]) -> list[Json]:
    """Only for results that the server has, so that no chart gains a cancelled test that nobody asked for."""
    withdrawals = []
    for place in observations.PLACES:
        own_id = naming.resource_id(report, place)
        if filed := filing.filed("Observation", own_id):
            _check_replaceable(filing.server, filed, patient, report)
            if own_id not in kept_ids and filed["status"] != IN_ERROR:
                withdrawals.append(observations.withdrawn(report, place))
    return withdrawals
