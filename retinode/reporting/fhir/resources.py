"""The DiagnosticReport, and the resources that say where it came from."""

from base64 import b64encode
from collections.abc import Iterable
from hashlib import sha1

from retinode.peers.fhir import Json
from retinode.reporting import wording
from retinode.reporting.fhir import naming
from retinode.reporting.fhir.datatypes import LOINC, TERMINOLOGY, concept, dicom_identifier, iso_date
from retinode.reporting.report import MANUFACTURER, Report

REPORT_TYPE = ("18748-4", "Diagnostic imaging study")  # in LOINC


def device(report: Report) -> Json:
    model = report.findings.model
    versions = {"software": model.software_version, "model bundle": model.bundle_hash}
    return {
        **naming.identified("Device", naming.device_id(report)),
        "manufacturer": MANUFACTURER,
        "deviceName": [{"name": MANUFACTURER, "type": "manufacturer-name"}],
        "version": [{"type": {"text": part}, "value": version} for part, version in versions.items()],
        "note": [{"text": wording.NOT_A_DEVICE}],
    }


def imaging_study(report: Report) -> Json:
    """It only names the study. Retinode may have been sent a part of it, so lists no series."""
    study = report.study
    accession = {"type": concept(f"{TERMINOLOGY}/v2-0203", "ACSN"), "value": study.accession_number}
    own = naming.identified("ImagingStudy", naming.resource_id(report, "ImagingStudy"))
    return {
        **own,
        "identifier": [
            *own["identifier"],
            dicom_identifier(study.uid),
            accession if study.accession_number else None,
        ],
        "status": "available",
        "subject": naming.subject(report),
        "started": iso_date(study.date),  # no time, since FHIR would need its zone
        "description": study.description,
    }


def diagnostic_report(report: Report, pdf: bytes, results: Iterable[Json]) -> Json:
    title = wording.title(report.findings)
    return {
        **naming.identified("DiagnosticReport", naming.resource_id(report, "DiagnosticReport")),
        "meta": naming.ai_labels(report),
        "status": "preliminary",
        "category": [concept(f"{TERMINOLOGY}/v2-0074", "IMG", "Diagnostic Imaging")],
        "code": concept(LOINC, *REPORT_TYPE, title),
        "subject": naming.subject(report),
        "effectiveDateTime": iso_date(report.study.date),
        "issued": report.created.isoformat(),
        "result": [
            naming.reference(result["id"]) | {"display": result["code"]["text"]} for result in results
        ],
        "imagingStudy": [naming.reference(naming.resource_id(report, "ImagingStudy"))],
        "conclusion": " ".join([wording.conclusion(report), *wording.limits(report.findings)]),
        "presentedForm": [attachment(report, pdf, "application/pdf")],
    }


def attachment(report: Report, content: bytes, content_type: str) -> Json:
    return {
        "contentType": content_type,
        "data": b64encode(content).decode(),
        "size": len(content),
        "hash": b64encode(sha1(content, usedforsecurity=False).digest()).decode(),
        "title": wording.title(report.findings),
        "creation": report.created.isoformat(),
    }


def agent(role: str, who: Json) -> Json:
    return {"type": concept(f"{TERMINOLOGY}/provenance-participant-type", role), "who": who}


def provenance_id(report: Report) -> str:
    return naming.resource_id(report, "Provenance", report.uids.sr)


def provenance(report: Report, targets: Iterable[Json]) -> Json:
    """One for each revision, with the images that the models read."""
    used = dict.fromkeys(image.sop_instance_uid for scan in report.findings.scans for image in scan.images)
    entities = [("source", uid) for uid in used]
    if report.predecessor:
        entities.append(("revision", report.predecessor.sr))
    return {
        "resourceType": "Provenance",
        "id": provenance_id(report),
        "target": [naming.reference(target["id"]) for target in targets],
        "recorded": report.created.isoformat(),
        "activity": concept(
            f"{TERMINOLOGY}/v3-DataOperation",
            "UPDATE" if report.predecessor else "CREATE",
            text=wording.revision(report),
        ),
        "agent": [agent("author", naming.reference(naming.device_id(report)))],
        "entity": [{"role": role, "what": {"identifier": dicom_identifier(uid)}} for role, uid in entities],
    }
