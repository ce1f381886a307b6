"""From one study's files to its Report. The node and `retinode analyse` both go through here."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np

from retinode.errors import HoldError, UnusableScanError
from retinode.findings import Cause, Findings, ImageReference, Indication, LeftOut
from retinode.identity import Patient, Study, day_of
from retinode.imaging.preparation import thumbnail
from retinode.imaging.rules import EN_FACE_CLASSES, TOMOGRAPHY_CLASS
from retinode.imaging.scans import DicomFile, Scan, Volume
from retinode.imaging.selection import select
from retinode.inference.analysis import Past, Route, analyse
from retinode.inference.cache import Cache
from retinode.inference.layout import selected_scans
from retinode.inference.models import Models
from retinode.reporting.report import Report, ReportUids, Thumbnail
from retinode.service.history import History, earlier_visits
from retinode.settings.node import Settings

__all__ = ["NO_HISTORY", "Analysis", "History", "analyse_study", "score_early"]

_IMAGE_CLASSES = (*EN_FACE_CLASSES, TOMOGRAPHY_CLASS)


NO_HISTORY = History()


@dataclass(frozen=True)
class Analysis:
    """All of a Report but its place among the study's revisions."""

    findings: Findings
    patient: Patient
    issuer_in_images: bool
    study: Study
    evidence: tuple[ImageReference, ...]
    thumbnails: tuple[Thumbnail, ...]
    route_titles: dict[str, str]

    @property
    def fingerprint(self) -> str:
        """Changes with identity, route and what the models read at any visit. A skipped image counts only
        while a task lacks a scan, since its reason is then what the reader needs."""
        lacks_scan = any(entry.cause is Cause.NO_USABLE_SCAN for entry in self.findings.not_assessed)
        skipped = [each.image for each in self.findings.left_out if lacks_scan]
        genes = self.findings.genes
        content = [
            self.patient.model_dump(exclude_defaults=True),
            self.study.model_dump(exclude_defaults=True),
            self.findings.route,
            self.findings.input_hash,
            [visit.model_dump(mode="json") for visit in self.findings.earlier_visits],
            genes and [genes.visits, genes.conformal_set and genes.conformal_set.visits_match],
            self.findings.history_is_incomplete,
            sorted({image.sop_instance_uid for image in skipped if image.sop_class_uid in _IMAGE_CLASSES}),
        ]
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()

    def report(self, revision: int, predecessor: ReportUids | None, created: datetime) -> Report:
        return Report(
            **vars(self),
            created=created,
            fingerprint=self.fingerprint,
            revision=revision,
            uids=ReportUids.derive(self.fingerprint, self.findings.model.bundle_hash, predecessor),
            predecessor=predecessor,
        )


def analyse_study(
    files: Sequence[DicomFile],
    patient: Patient,
    route: Route,
    models: Models,
    settings: Settings,
    *,
    history: History = NO_HISTORY,
    left_out: Sequence[LeftOut] = (),
    study_uid: str | None = None,
) -> Analysis | None:
    """None where the study holds no Spectralis retinal scan, and so gets no report.

    `files` may span the same-day studies of one visit, of which `study_uid` is reported on.
    `left_out` is for files that the caller could not read.
    """
    selection = select(files, settings.selection)
    if not selection.holds_retinal_scan:
        return None
    if models.is_demonstration and not patient.is_phantom:
        raise HoldError(
            "The demonstration bundle was trained on phantoms, and analyses only images whose "
            "QualityControlSubject (0010,0200) is YES. Install a bundle trained on patients, then rerun."
        )
    own = [file for file in files if study_uid in (None, file.reference().study_instance_uid)]
    if not own:
        raise HoldError("None of the study's files can be read. Resend it from PACS.")
    issuer_in_images = any(Patient.from_header(file.header, "").issuer for file in own)
    today = day_of(_study(own).date)
    # Earlier images that name no issuer get it where these did: from the caller, or else the settings.
    default_issuer = settings.issuer if issuer_in_images else patient.issuer
    visits = earlier_visits(history, files, today, patient, default_issuer)
    past = Past(
        today,
        {day: selected_scans(visit, settings.selection, models.cache) for day, visit in visits.items()},
        history.use_for_genes and bool(today and patient.issuer),
        history.is_incomplete,
    )
    findings = analyse(replace(selection, left_out=(*selection.left_out, *left_out)), route, models, past)
    used = {image.model_copy(update={"frames": ()}) for scan in findings.scans for image in scan.images}
    used_scans = [scan for scan in selection.scans if any(file.reference() in used for file in scan.files)]
    evidence = used | {file.reference() for file in files}
    return Analysis(
        findings=findings,
        patient=patient,
        issuer_in_images=issuer_in_images,
        study=_study([file for scan in used_scans for file in scan.files if file in own] or own),
        evidence=tuple(sorted(evidence, key=lambda image: image.sop_instance_uid)),
        thumbnails=tuple(_thumbnails(used_scans, findings, models.cache)),
        route_titles=_route_titles(settings.routes),
    )


def score_early(
    files: Sequence[DicomFile],
    patient: Patient,
    route: Route,
    models: Models,
    settings: Settings,
    *,
    history: History = NO_HISTORY,
) -> None:
    """Do the slow part of `analyse_study` on the images that have arrived, during the quiet period.

    Call it again as more arrive: it repeats nothing, and a study that would be held is passed over. It may
    run in any thread. With `history`, earlier visits are scored too.

    Results go to `models.cache`. A node loads its models with `Models.load(..., data_dir=settings.data_dir)`,
    which keeps them in a folder named `cache` in the study's folder in the spool. They include thumbnails,
    so retention and erasure must remove that folder with the study. Without `data_dir` they stay in memory.
    """
    with suppress(HoldError):
        analyse_study(files, patient, route, models, settings, history=history)


def _study(files: Sequence[DicomFile]) -> Study:
    """The fullest header's view of the study, whatever order the files came in."""
    studies = {Study.from_header(file.header) for file in files}
    return max(studies, key=lambda study: (study.accession_number, study.date, study.model_dump_json()))


def _thumbnails(scans: Sequence[Scan], findings: Findings, cache: Cache) -> Iterator[Thumbnail]:
    """The last scan taken of each modality and eye. A volume is shown where the models were centred."""
    offsets = {
        image.sop_instance_uid: used.fovea_offset_mm for used in findings.scans for image in used.images
    }
    last = {(scan.modality, scan.eye): scan for scan in sorted(scans, key=lambda scan: scan.acquired)}
    for (modality, eye), scan in last.items():
        offset = next(filter(None, (offsets.get(file.uid) for file in scan.files)), 0.0)
        shown = replace(scan, centre_mm=offset) if isinstance(scan, Volume) else scan
        with suppress(UnusableScanError):
            yield Thumbnail(modality=modality, eye=eye, image_uid=scan.files[0].uid, jpeg=_jpeg(shown, cache))


def _jpeg(scan: Scan, cache: Cache) -> bytes:
    entry = cache.about(scan, "thumbnail", lambda: {"jpeg": np.frombuffer(thumbnail(scan), np.uint8)})
    return entry["jpeg"].tobytes()


def _route_titles(routes: Mapping[str, Route]) -> dict[str, str]:
    """Per indication, the title that assumes least besides."""
    return {
        indication: min(titles, key=lambda title: len(routes[title]))
        for indication in Indication
        if (titles := [title for title, route in routes.items() if indication in route])
    }
