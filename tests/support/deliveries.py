"""Reports on their way out, without the service."""

from dataclasses import dataclass

from retinode.reporting.delivery import deliver
from retinode.reporting.fhir import transaction
from retinode.reporting.report import Format, Outgoing, Report

PDF = b"%PDF-1.7\n" + bytes(range(256))  # far quicker than a real one


def outgoing(report, reviewer=None, **known):
    files = {Format.PDF: PDF, Format.FHIR: transaction(report, PDF), Format.FINDINGS: b"{}"}
    return Outgoing(report, files, reviewer, **known)


@dataclass
class Delivery:
    """It remembers between attempts what the node does."""

    report: Report
    in_doubt: bool = False

    def attempt(self, destination):
        known = {"in_doubt": self.in_doubt, "set_in_doubt": lambda doubt: setattr(self, "in_doubt", doubt)}
        deliver(destination, outgoing(self.report, **known))
