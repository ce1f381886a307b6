"""The templates, and how they spell values. Clinical sentences come from the report's wording."""

import base64
from datetime import datetime

from jinja2 import Environment, PackageLoader

from retinode import __version__
from retinode.findings import EYES
from retinode.genes import LHON
from retinode.reporting import wording
from retinode.reporting.trend_chart import chart
from retinode.service.overview import StudyOverview
from retinode.service.standing import Status

STATUS_NAMES = {status: status.capitalize() for status in Status} | {
    Status.WAITING: "Waiting for review",
    Status.QUEUED: "In progress",
    Status.REPORTED: "Stored",
    Status.IGNORED: "No retinal scan",
    Status.FETCHED: "Fetched as a prior",
}


def next_step(study: StudyOverview) -> str:
    """The overview's own next step names a command, and this one a control of the study's page."""
    held = [each for revision in study.revisions for each in revision.deliveries if each.state == "held"]
    match study.status:
        case Status.HELD if study.is_mixed:
            return "If it is still held after the resend, set the wrong images aside."
        case Status.HELD if any(each.is_retraction for each in held):
            return "Withdraw the report by hand at the receiver, then record that."
        case Status.HELD if any(each.is_unconfirmed for each in held):
            return "Look for the report at the receiver, then record what you found."
        case Status.HELD:
            return "Once the cause is mended, rerun the study."
        case Status.WAITING:
            return "Read the report, then release or reject it."
        case Status.RETRACTED:
            return "Correct it in PACS and resend. If it was right after all, rerun it."
        case _:
            return ""


def _local_time(time: datetime | None, seconds: bool = False) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M{':%S' if seconds else ''}}" if time else "never"


TEMPLATES = Environment(
    loader=PackageLoader(__package__), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
TEMPLATES.globals.update(
    wording=wording,
    chart=chart,
    next_step=next_step,
    STATUS_NAMES=STATUS_NAMES,
    EYES=EYES,
    LHON=LHON,
    VERSION=__version__,
)
TEMPLATES.filters.update(
    person=lambda name: wording.one_line(wording.person(name), wording.LONGEST_NAME) or wording.NO_NAME,
    day=wording.day,
    given=lambda text: wording.one_line(text, wording.LONGEST_DETAIL) or wording.ABSENT,
    time=_local_time,
    thousands=lambda number: f"{number:,}",
    share=lambda value: f"{value:.2%}",
    jpeg=lambda content: f"data:image/jpeg;base64,{base64.b64encode(content).decode()}",
)
