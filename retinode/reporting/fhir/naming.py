"""What each resource is called on the server, and the elements that they all share.

IDs are derived, not assigned by the server, so a replay or a later revision writes to the same place.
"""

import json
from uuid import uuid5

from retinode.peers.fhir import Json
from retinode.reporting.fhir.datatypes import LOCAL_IDS, NAMESPACE, TERMINOLOGY, coding, concept
from retinode.reporting.report import Report


def _derived(*sources: str) -> str:
    return str(uuid5(NAMESPACE, json.dumps(sources)))


def resource_id(report: Report, *role: str) -> str:
    """The patient is part of it, so a study resent under another patient never rewrites the first's."""
    return _derived(report.patient.issuer, report.patient.id, report.study.uid, *role)


def device_id(report: Report) -> str:
    model = report.findings.model
    return _derived("Device", model.software_version, model.bundle_hash)


def placeholder(resource_id: str) -> str:
    return f"urn:uuid:{resource_id}"


def reference(resource_id: str) -> Json:
    return {"reference": placeholder(resource_id)}


def identified(resource_type: str, resource_id: str) -> Json:
    identifier = {"system": LOCAL_IDS, "value": resource_id}
    return {"resourceType": resource_type, "id": resource_id, "identifier": [identifier]}


def subject(report: Report) -> Json:
    """By identifier alone, since each server has its own system for the issuer and its own Patient ID."""
    identifier = {
        "type": concept(f"{TERMINOLOGY}/v2-0203", "MR"),
        "value": report.patient.id,
        "assigner": {"display": report.patient.issuer},
    }
    return {"type": "Patient", "identifier": identifier}


def ai_labels(report: Report) -> Json:
    labels = [coding(f"{TERMINOLOGY}/v3-ObservationValue", "AIAST", "Artificial Intelligence asserted")]
    if report.findings.demonstration:
        labels.append(coding(f"{TERMINOLOGY}/v3-ActReason", "HTEST", "test health data"))
    return {"security": labels}
