"""A report as one DocumentReference, for EHRs that take a document and no DiagnosticReport."""

from retinode.peers.fhir import Json
from retinode.reporting import plain_text, wording
from retinode.reporting.fhir import naming
from retinode.reporting.fhir.datatypes import LOCAL_IDS, LOINC, concept, iso_date
from retinode.reporting.fhir.resources import REPORT_TYPE, attachment
from retinode.reporting.report import MANUFACTURER, Format, Outgoing, Report
from retinode.settings.ehr import FhirDocumentDestination


def series_id(report: Report) -> str:
    """Shared by the documents of all revisions."""
    return naming.resource_id(report, "DocumentReference")


def revision_id(report: Report) -> str:
    return naming.resource_id(report, "DocumentReference", report.uids.pdf)


def text_attachment(report: Report, lines: list[str]) -> Json:
    text = "".join(f"{line}\n" for line in lines)
    # Epic takes only the bare type, which means ASCII.
    return attachment(report, text.encode(), "text/plain" if text.isascii() else "text/plain; charset=utf-8")


def document_reference(destination: FhirDocumentDestination, outgoing: Outgoing) -> Json:
    report = outgoing.report
    signer = outgoing.reviewer if destination.document_status == "final" else None
    review = [wording.reviewed(signer)] if signer else []
    if destination.content == "pdf":
        content = attachment(report, outgoing.files[Format.PDF], "application/pdf")
    else:
        content = text_attachment(report, [*plain_text.lines(report), *review])
    local = destination.document_type
    system, code, display = (local.system, local.code, local.display) if local else (LOINC, *REPORT_TYPE)
    title, day = wording.title(report.findings), iso_date(report.study.date)
    return {
        "resourceType": "DocumentReference",
        "meta": naming.ai_labels(report),
        "identifier": [{"system": LOCAL_IDS, "value": name(report)} for name in (revision_id, series_id)],
        "status": "current",
        "docStatus": "final" if signer else "preliminary",
        "type": concept(system, code, display, title),
        "subject": naming.subject(report),
        "date": report.created.isoformat(),
        "author": [{"type": "Device", "display": MANUFACTURER}],
        "authenticator": {"display": signer},
        "description": " ".join([f"{title}.", *wording.alerts(report.findings), wording.AI_NOTICE, *review]),
        "content": [{"attachment": content}],
        "context": {"period": {"start": day, "end": day}},
    }
