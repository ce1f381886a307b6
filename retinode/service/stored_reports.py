"""A revision's files in the spool. They are built once, and every send reads these bytes."""

from pydantic import ValidationError

from retinode.errors import HoldError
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
    try:
        return Report.model_validate_json((spool.root / revision.folder / REPORT_NAME).read_bytes())
    except FileNotFoundError:
        if not spool.incoming.exists():  # the volume is away, and will be back
            raise
        raise HoldError(f"Revision {revision.number}'s files are gone. Restore them from a backup.") from None
    except ValidationError as error:
        if any(
            each["type"] == "extra_forbidden" or "format_version" in each["loc"] for each in error.errors()
        ):
            fault = "was written by a newer Retinode. Upgrade to open it"
        else:
            fault = "is damaged. Restore its folder from a backup"
        raise HoldError(f"Revision {revision.number} {fault}.") from None


def read_outgoing(spool: Spool, revision: RevisionRow) -> Outgoing:
    folder = spool.root / revision.folder
    report = read_report(spool, revision)
    return Outgoing(report, {name: (folder / name).read_bytes() for name in Format}, revision.reviewer)
