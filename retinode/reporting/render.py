"""Every file that is made from a Report."""

from retinode.reporting import fhir
from retinode.reporting.encapsulated_pdf import encapsulate
from retinode.reporting.pdf import pdf
from retinode.reporting.report import Format, Report
from retinode.reporting.structured_report import structured_report


def render(report: Report) -> dict[Format, bytes]:
    """The same Report always gives the same bytes."""
    document = pdf(report)
    return {
        Format.FINDINGS: report.findings.model_dump_json(indent=2).encode(),
        Format.SR: structured_report(report),
        Format.ENCAPSULATED_PDF: encapsulate(report, document),
        Format.PDF: document,
        Format.FHIR: fhir.transaction(report, document),
    }
