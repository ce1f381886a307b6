"""A revision's files in the spool. They are built once, and every send reads these bytes."""

from retinode.reporting.render import render
from retinode.reporting.report import Format, Outgoing, Report
from retinode.store.spool import Spool
from retinode.store.tables import RevisionRow

REPORT_NAME = "report.json"


def store_report(spool: Spool, report: Report) -> str:
    files = {str(name): content for name, content in render(report).items()}
    files[REPORT_NAME] = report.model_dump_json().encode()
    return spool.keep_revision(report.study.uid, report.revision, files)


def read_report(spool: Spool, revision: RevisionRow) -> Report:
    return Report.model_validate_json((spool.root / revision.folder / REPORT_NAME).read_bytes())


def read_outgoing(spool: Spool, revision: RevisionRow) -> Outgoing:
    folder = spool.root / revision.folder
    files = {name: (folder / name).read_bytes() for name in Format}
    return Outgoing(read_report(spool, revision), files, revision.reviewer)
