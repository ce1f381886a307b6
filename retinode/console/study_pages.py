"""A study's page, and the files and pictures of its revisions."""

from http import HTTPStatus

from fastapi import APIRouter, HTTPException, Response

from retinode.console.browser import Viewer, Visitor
from retinode.console.fields import Number
from retinode.console.positions import position_picture, raster_eyes
from retinode.errors import RetinodeError
from retinode.findings import Eye
from retinode.genes import GENES, LHON
from retinode.reporting.attention import attention_overlays
from retinode.reporting.report import Format
from retinode.service import audit
from retinode.service.confirmations import confirmation_of
from retinode.service.grounds import GROUNDS
from retinode.service.overview import Revision, StudyHistory, stored_report, study_history

FILES = {
    Format.PDF: ("PDF", "application/pdf"),
    Format.SR: ("DICOM SR", "application/dicom"),
    Format.ENCAPSULATED_PDF: ("DICOM PDF", "application/dicom"),
    Format.FHIR: ("FHIR", "application/fhir+json"),
    Format.FINDINGS: ("Findings", "application/json"),
}

router = APIRouter(prefix="/studies/{study}")


@router.get("")
def latest(visitor: Viewer, study: Number) -> Response:
    found = _study(visitor, study)
    return _page(visitor, found, found.revisions[-1] if found.revisions else None)


@router.get("/revisions/{number}")
def earlier(visitor: Viewer, study: Number, number: Number) -> Response:
    found = _study(visitor, study)
    return _page(visitor, found, _revision(found, number))


@router.get("/revisions/{number}/files/{name}")
def download(visitor: Viewer, study: Number, number: Number, name: Format) -> Response:
    try:
        content = (_revision(_study(visitor, study), number).folder / name).read_bytes()
    except FileNotFoundError:
        raise HTTPException(HTTPStatus.GONE, "That file is no longer kept.") from None
    audit.record(visitor.store, visitor.actor, "opened file", study, f"Revision {number}, {name}.")
    how = "inline" if name == Format.PDF else "attachment"
    headers = {"Content-Disposition": f'{how}; filename="study-{study}-revision-{number}-{name}"'}
    if name == Format.PDF:  # the pages' policy would stop some browsers' own viewers
        headers["Content-Security-Policy"] = "frame-ancestors 'none'"
    return Response(content, media_type=FILES[name][1], headers=headers)


@router.get("/revisions/{number}/positions/{eye}")
def positions(visitor: Viewer, study: Number, number: Number, eye: Eye) -> Response:
    """A request of its own, as it reads the images."""
    report = stored_report(visitor.store, study, number)
    audit.record(visitor.store, visitor.actor, "viewed image", study, f"Revision {number}.")
    return Response(position_picture(visitor.store, report, eye), media_type="image/svg+xml")


def _page(visitor: Visitor, study: StudyHistory, shown: Revision | None) -> Response:
    report, absence = None, "This study has no report."
    try:
        report = stored_report(visitor.store, study.id, shown.number) if shown else None
    except RetinodeError as error:
        absence = str(error)
    detail = f"Revision {shown.number}." if shown else ""
    audit.record(visitor.store, visitor.actor, "viewed", study.id, detail)
    return visitor.page(
        "study.html",
        study=study,
        shown=shown,
        report=report,
        absence=absence,
        overlays=attention_overlays(report) if report else {},
        raster_eyes=raster_eyes(report) if report and not study.are_images_purged else [],
        files={
            revision.number: {
                name: label for name, (label, _) in FILES.items() if (revision.folder / name).exists()
            }
            for revision in study.revisions
        },
        confirmation=confirmation_of(visitor.store, study.id),
        receivers=[each.name for each in visitor.settings.receivers],
        grounds=GROUNDS,
        symbols=sorted([*GENES, LHON]),
    )


def _study(visitor: Visitor, study_id: int) -> StudyHistory:
    try:
        return study_history(visitor.store, str(study_id))
    except RetinodeError:
        raise HTTPException(HTTPStatus.NOT_FOUND, "There is no such study.") from None


def _revision(study: StudyHistory, number: int) -> Revision:
    for revision in study.revisions:
        if revision.number == number:
            return revision
    raise HTTPException(HTTPStatus.NOT_FOUND, "The study has no such revision.")
