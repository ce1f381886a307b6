"""Fetching studies from a PACS into the store, as priors or for a backfill."""

import shutil
import time
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

from sqlalchemy import delete, exists, select, update

from retinode.errors import RetinodeError
from retinode.identity import Patient
from retinode.listener.arrivals import Received, read_arrival
from retinode.listener.room import require_room
from retinode.peers.archive import SCAN_MODALITIES, FoundStudy, fetch_study, find_studies
from retinode.settings.node import Settings
from retinode.settings.pacs import DicomDestination, PacsDestination
from retinode.store.database import Store
from retinode.store.dependants import disown
from retinode.store.intake import ANOTHER_PATIENT, REQUEST_LIFETIME, UnwantedImageError, record_arrival
from retinode.store.spool import make_private_folder
from retinode.store.tables import InstanceRow, Origin, RequestRow, StudyRow, now


@dataclass(frozen=True)
class Retriever:
    settings: Settings
    store: Store
    source: PacsDestination
    own_manufacturer: str

    @property
    def caller(self) -> str:
        """As its images are recorded, and as `caller_issuers` names it."""
        return (
            self.source.ae_title if isinstance(self.source, DicomDestination) else self.source.name
        ).upper()

    def find(
        self, *, patient_id: str | None = None, dates: tuple[date, date] | None = None
    ) -> list[FoundStudy]:
        """Those that may hold retinal scans. Not every PACS says which modalities a study has."""
        found = find_studies(self.source, patient_id=patient_id, dates=dates)
        return [study for study in found if not study.modalities or SCAN_MODALITIES & study.modalities]

    def fetch(self, study_uid: str, patient: Patient, origin: Origin) -> None:
        """Unless the node has it already. Images of anyone else are refused, and then this raises."""
        if self._is_held(study_uid, patient):
            return
        request = RequestRow(study_uid=study_uid, origin=origin, patient=patient.model_dump(), asked_at=now())
        with self.store.writing() as session:
            session.add(request)
        try:
            self._transfer(study_uid)
        except Exception:
            with self.store.writing() as session:
                withdrawn = delete(RequestRow).filter_by(id=request.id).returning(RequestRow.brought_stranger)
                brought_stranger = session.scalar(withdrawn)
                mixed = select(StudyRow).filter_by(uid=study_uid).where(StudyRow.origin != Origin.LIVE)
                if brought_stranger and (study := session.scalar(mixed.with_for_update())):
                    disown(
                        study, InstanceRow.origin != Origin.LIVE, "It also holds another patient's images."
                    )
            if brought_stranger:
                raise UnwantedImageError(ANOTHER_PATIENT) from None
            raise
        with self.store.writing() as session:
            session.execute(update(RequestRow).filter_by(id=request.id).values(is_complete=True))

    def _is_held(self, study_uid: str, patient: Patient) -> bool:
        was_fetched = exists().where(RequestRow.study_uid == study_uid, RequestRow.is_complete)
        is_whole = (StudyRow.origin == Origin.LIVE) | (was_fetched & (StudyRow.patient_id == patient.id))
        with self.store.reading() as session:
            return session.scalar(select(StudyRow.id).where(StudyRow.uid == study_uid, is_whole)) is not None

    def _transfer(self, study_uid: str) -> None:
        method, move_to = self.settings.retrieval_method(self.source), self.settings.listener.retrieval_title
        refusal: RetinodeError | None = None
        require_room(self.store.spool.root, self.settings.listener)
        with (
            TemporaryDirectory(dir=self._scratch()) as folder,
            closing(
                cast(
                    Generator[Path, None, None],
                    fetch_study(self.source, study_uid, method, Path(folder), move_to),
                )
            ) as paths,
        ):
            for path in paths:
                require_room(path.parent, self.settings.listener)
                try:
                    if arrival := read_arrival(
                        Received.from_file(path), self.caller, move_to, frozenset(), self.own_manufacturer
                    ):
                        if arrival.study.uid != study_uid:
                            raise UnwantedImageError("PACS returned an image of another study.")
                        record_arrival(self.store, arrival, self.settings)
                except RetinodeError as error:  # one image must not cost the rest
                    refusal = error
                path.unlink(missing_ok=True)
        if refusal:
            raise refusal

    def _scratch(self) -> Path:
        """On the spool's disk, and without what a killed process left there."""
        scratch = self.store.spool.root / "fetching"
        make_private_folder(scratch)
        for folder in scratch.iterdir():
            with suppress(FileNotFoundError):  # its transfer has just ended
                if time.time() - folder.stat().st_mtime > REQUEST_LIFETIME.total_seconds():
                    shutil.rmtree(folder)
        return scratch
