"""Fetching a backfill's visits one by one, whenever the node has no live study to analyse."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import sleep
from typing import TypeVar

import structlog
from rich.progress import Progress
from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from retinode.errors import HoldError, PassingFaultError, RetinodeError
from retinode.identity import Patient
from retinode.listener.retrieval import Retriever
from retinode.service.backfill.finding import Query, Visit, find_visits
from retinode.service.logs import describe
from retinode.service.retries import retry_delay
from retinode.service.visits import Holdings, Images
from retinode.sheets import write_csv
from retinode.store.intake import fits
from retinode.store.tables import Origin, StudyRow, StudyState

T = TypeVar("T")
Cells = dict[str, str | float | None]
Use = Callable[[Visit, Patient, Sequence[Images]], Cells]

COLUMNS = ("patient_id", "issuer", "date", "study_uids", "status", "reason")
TRIES = 5
POLL_SECONDS = 0.5

log = structlog.get_logger()


@dataclass(frozen=True)
class Puller:
    retriever: Retriever
    progress: Progress

    def pull(self, queries: Sequence[Query], use: Use) -> Iterator[Cells]:
        """A line for each visit. `use` gets those of its studies that hold retinal scans."""
        visits = [
            visit
            for query in self.progress.track(queries, description="Searching")
            for visit in _patiently(partial(find_visits, self.retriever, query))
        ]
        task = self.progress.add_task("Visits")
        for visit in self.progress.track(visits, task_id=task):
            while self._has_live_work():
                self.progress.update(task, description="Waiting for the node's live studies")
                sleep(POLL_SECONDS)
            self.progress.update(task, description="Visits")
            yield {
                "patient_id": visit.patient.id,
                "issuer": visit.patient.issuer or self.retriever.settings.issuer_for(self.retriever.caller),
                "date": visit.iso_date,
                "study_uids": " ".join(visit.study_uids),
                **self._outcome(visit, use),
            }

    def _has_live_work(self) -> bool:
        with self.retriever.store.reading() as session:
            return bool(session.scalar(select(StudyRow.id).filter_by(state=StudyState.QUEUED).limit(1)))

    def _outcome(self, visit: Visit, use: Use) -> Cells:
        if visit.problem:
            return {"status": "not found", "reason": visit.problem}
        try:
            for uid in visit.study_uids:
                _patiently(partial(self.retriever.fetch, uid, visit.patient, Origin.BACKFILL))
            patient, studies = self._held(visit)
            if not studies:
                return {"status": "ignored", "reason": "It holds no Spectralis retinal scan."}
            return {"issuer": patient.issuer, **use(visit, patient, studies)}
        except RetinodeError as error:
            if isinstance(error, PassingFaultError):  # one bad study is passed over, but an outage stops here
                self.retriever.find(patient_id=visit.patient.id)
            return {"status": "failed", "reason": str(error)}
        except (OSError, OperationalError) as error:
            raise PassingFaultError(f"The disk or database failed ({describe(error)}).") from None
        except Exception as error:  # the visit's boundary: a resumed run would stop here again
            log.exception("backfill of a visit failed")
            return {"status": "failed", "reason": f"It failed with {describe(error)}; the log says where."}

    def _held(self, visit: Visit) -> tuple[Patient, list[Images]]:
        holdings = Holdings(self.retriever.settings, self.retriever.store)
        with holdings.store.reading() as session:
            query = select(StudyRow).where(StudyRow.uid.in_(visit.study_uids)).order_by(StudyRow.uid)
            instances = {study: holdings.instances(study) for study in session.scalars(query)}
        if not instances:  # PACS had no series of scans to send
            return visit.patient, []
        patient = holdings.patient([each for found in instances.values() for each in found])
        if not fits(patient, visit.patient) or any(study.retracted_from == patient.id for study in instances):
            raise HoldError("The node holds this study under another patient, or has retracted it.")
        studies = [holdings.images(study, found) for study, found in instances.items()]
        if any(each.unreadable and not each.holds_retinal_scan for each in studies):
            raise HoldError("Some of the study's files cannot be read.")
        return patient, [each for each in studies if each.holds_retinal_scan]


def _patiently(request: Callable[[], T]) -> T:
    for failures in range(1, TRIES):
        try:
            return request()
        except PassingFaultError as error:
            sleep(retry_delay(failures, error.retry_after_seconds).total_seconds())
    return request()


def save_table(path: Path, columns: Sequence[str], lines: Sequence[Mapping[str, object]]) -> None:
    """Whole or not at all, and readable by this user alone, since it names patients."""
    partial_file = path.with_name(f".{path.name}.part")
    partial_file.touch(mode=0o600)
    write_csv(partial_file, columns, ([line.get(column) for column in columns] for line in lines))
    partial_file.replace(path)
