"""Where the B-scans that the models read lie on their IR image."""

from contextlib import suppress

from sqlalchemy import select

from retinode.console.presenting import TEMPLATES
from retinode.errors import RetinodeError
from retinode.findings import EYES, Eye, ImageReference, Modality, Task
from retinode.imaging.files import read_headers
from retinode.imaging.headers import MALFORMED, NotSelectedError, frame_group, numbers
from retinode.imaging.preparation import thumbnail
from retinode.imaging.raster import localizer_uid
from retinode.imaging.scans import DicomFile, Frame, Scan
from retinode.reporting.report import Report
from retinode.store.database import Store
from retinode.store.tables import InstanceRow, StudyRow


def raster_eyes(report: Report) -> list[Eye]:
    return [eye for eye in EYES if _frames_read(report, eye)]


def position_picture(store: Store, report: Report, eye: Eye) -> str:
    """An SVG. It says so if the images are gone, or do not record the position."""
    picture = TEMPLATES.get_template("positions.svg")
    with suppress(LookupError, RetinodeError, NotSelectedError, *MALFORMED):
        read = _frames_read(report, eye)
        images = {image.sop_instance_uid: image for _, image in read}
        parts = {uid: _file(store, report, image.study_instance_uid, uid) for uid, image in images.items()}
        localizer_of = localizer_uid(parts[read[0][1].sop_instance_uid].header)
        localizer = _file(store, report, read[0][1].study_instance_uid, localizer_of)
        lines = []
        for task, image in read:
            header = parts[image.sop_instance_uid].header
            if localizer_uid(header) == localizer_of:  # a second raster has its own
                for number in image.frames or (1,):
                    location = frame_group(header, number, "OphthalmicFrameLocationSequence")
                    y1, x1, y2, x2 = numbers(location, "ReferenceCoordinates")
                    lines.append((task, x1, y1, x2, y2))
        jpeg = thumbnail(Scan(Modality.IR, eye, (localizer,), "", (Frame(localizer, 1),)))
        width, height = int(localizer.header.Columns), int(localizer.header.Rows)
        return picture.render(jpeg=jpeg, width=width, height=height, lines=lines)
    return picture.render(jpeg=None, width=200, height=200)


def _frames_read(report: Report, eye: Eye) -> list[tuple[Task, ImageReference]]:
    """At this visit."""
    findings = report.findings
    graded = findings.mactel.by_eye.get(eye) if findings.mactel else None
    scans = {
        Task.MACTEL: [graded.scan] if graded else [],
        Task.GENES: findings.genes.scans if findings.genes else [],
    }
    earlier = {uid for visit in findings.earlier_visits for uid in visit.study_instance_uids}
    return [
        (task, image)
        for task, used in scans.items()
        for scan in used
        for image in scan.images
        if (scan.modality, scan.eye) == (Modality.OCT, eye) and image.study_instance_uid not in earlier
    ]


def _file(store: Store, report: Report, study_uid: str, instance_uid: str) -> DicomFile:
    """As it was when the report was made."""
    versions = select(InstanceRow.path).join(StudyRow).order_by(InstanceRow.id.desc())
    versions = versions.where(
        StudyRow.uid == study_uid,
        InstanceRow.sop_instance_uid == instance_uid,
        InstanceRow.received_at <= report.created,
        InstanceRow.replaced_at.is_(None) | (InstanceRow.replaced_at > report.created),
    )
    with store.reading() as session:
        paths = session.scalars(versions).all()
    return read_headers([store.spool.root / paths[0]])[0][0]
