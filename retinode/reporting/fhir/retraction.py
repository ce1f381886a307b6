"""What takes the place of each resource of a withdrawn report. None keeps a result or the PDF."""

import json

from retinode.peers.fhir import Json
from retinode.reporting import wording
from retinode.reporting.fhir import observations, resources
from retinode.reporting.fhir.document import text_attachment
from retinode.reporting.report import Report

IN_ERROR = "entered-in-error"


def is_own_retraction(filed: Json, report: Report) -> bool:
    """Rather than a person's, which Retinode never undoes."""
    return filed.get("status") == IN_ERROR and json.dumps(wording.retraction(report)) in json.dumps(filed)


def of_observation(report: Report, place: str) -> Json:
    note = [{"text": wording.retraction(report)}]
    return observations.withdrawn(report, place) | {"status": IN_ERROR, "note": note, "derivedFrom": None}


def of_diagnostic_report(report: Report) -> Json:
    emptied = {"conclusion": wording.retraction(report), "presentedForm": None, "imagingStudy": None}
    return resources.diagnostic_report(report, b"", []) | {"status": IN_ERROR, **emptied}


def of_imaging_study(report: Report) -> Json:
    return resources.imaging_study(report) | {"status": IN_ERROR}


def of_document(report: Report, filed: Json) -> Json:
    notice = wording.retraction(report)
    content = [{"attachment": text_attachment(report, [notice])}]
    return filed | {"status": IN_ERROR, "docStatus": IN_ERROR, "description": notice, "content": content}
