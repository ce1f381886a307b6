"""Files to reports, with no node and nothing sent."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path

from retinode.errors import RetinodeError
from retinode.identity import Patient, sole_patient
from retinode.imaging.scans import DicomFile
from retinode.inference.analysis import Route
from retinode.inference.models import Models
from retinode.reporting.render import render
from retinode.reporting.report import Report
from retinode.service.pipeline import NO_HISTORY, History, analyse_study
from retinode.settings.node import Settings


def route_of(titles: Sequence[str], settings: Settings) -> Route:
    """The union of the routes with these called AE titles, or else the first route."""
    titles = [title.upper() for title in titles] or list(settings.routes)[:1]
    if unknown := [title for title in titles if title not in settings.routes]:
        raise RetinodeError(f"There is no route {unknown[0]}. Use one of {', '.join(settings.routes)}.")
    return frozenset(indication for title in titles for indication in settings.routes[title])


def studies_of_one_id(
    studies: Mapping[str, Sequence[DicomFile]],
) -> dict[str, list[Sequence[DicomFile]]]:
    """Per study, the others with its patient ID. The pipeline decides which are truly that patient's."""
    by_id: dict[str, list[str]] = {}
    for uid, files in studies.items():
        by_id.setdefault(Patient.from_header(files[0].header, "").id, []).append(uid)
    return {
        uid: [studies[other] for other in uids if other != uid] for uids in by_id.values() for uid in uids
    }


def report_on(
    files: Sequence[DicomFile],
    route: Route,
    models: Models,
    settings: Settings,
    history: History = NO_HISTORY,
) -> Report | None:
    patient = sole_patient([Patient.from_header(file.header, settings.issuer) for file in files])
    analysis = analyse_study(files, patient, route, models, settings, history=history)
    return (
        analysis.report(revision=1, predecessor=None, created=datetime.now().astimezone())
        if analysis
        else None
    )


def save_report(report: Report, out: Path) -> Path:
    """Write every format to a folder named for the study's UID, or its hash where the UID is no safe name."""
    uid = report.study.uid
    is_safe = re.fullmatch(r"[0-9][0-9.]{0,63}", uid)
    folder = out / (uid if is_safe else hashlib.sha256(uid.encode()).hexdigest())
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, content in render(report).items():
        (folder / name).write_bytes(content)
    return folder
