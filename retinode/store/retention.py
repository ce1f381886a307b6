"""Removing images and reports once they are old, or images once the disk is nearly full.

Nothing of a patient goes while any of their studies is unfinished. Files go first, under the study's lock,
so whatever a kill interrupts is found and finished the next time.
"""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

import structlog
from sqlalchemy import ColumnElement, Select, delete, exists, select
from sqlalchemy.orm import Session, aliased

from retinode.settings.upkeep import RetentionSettings
from retinode.store.database import Store
from retinode.store.spool import CACHE_NAME
from retinode.store.tables import (
    IS_PURGED,
    UNFINISHED_DELIVERIES,
    DeliveryRow,
    DeliveryState,
    InstanceRow,
    Origin,
    RequestRow,
    RevisionRow,
    SearchRow,
    StudyRow,
    StudyState,
)
from retinode.store.upkeep_tables import TombstoneRow

BATCH = 500

log = structlog.get_logger()


def enforce(store: Store, limits: RetentionSettings, at: datetime) -> None:
    def idle_for(days: float) -> Select[int]:
        return _idle_since(at - timedelta(days=days))

    def is_crowded() -> bool:
        usage = shutil.disk_usage(store.spool.root)
        return 100 * usage.used / (usage.used + usage.free) > limits.max_disk_percent

    has_images = ~IS_PURGED
    forgotten = sum(1 for _ in _each(store, idle_for(limits.report_days).where(~_is_only_copy()), forget))
    purged = sum(1 for _ in _each(store, idle_for(limits.image_days).where(has_images), _purge_images))
    # What was only fetched can be fetched again, so it goes first.
    spare = idle_for(limits.min_image_days).where(has_images).order_by(StudyRow.origin == Origin.LIVE)
    early = _each(store, spare, _purge_images)
    while is_crowded():
        if next(early, None) is None:
            log.warning("The disk is fuller than max_disk_percent, and nothing more may be removed.")
            break
        purged += 1
    if purged or forgotten:
        log.info("retention", studies_without_images=purged, studies_removed=forgotten)


def forget(store: Store, session: Session, study: StudyRow) -> None:
    """Remove the locked study's files, and its records with all that refers to them."""
    for folder in _folders(store, session, study):
        remove_folder(folder)
    if study.origin == Origin.LIVE:
        session.add(TombstoneRow(key=TombstoneRow.key_for(study.uid)))
    session.execute(delete(RequestRow).filter_by(study_uid=study.uid))
    session.execute(delete(StudyRow).filter_by(id=study.id))


def remove_images(store: Store, instances: Sequence[InstanceRow]) -> None:
    """With the scores and thumbnails that lie beside them."""
    paths = [store.spool.root / instance.path for instance in instances]
    for path in paths:
        path.unlink(missing_ok=True)
    for folder in {path.parent for path in paths}:
        remove_folder(folder / CACHE_NAME)


def remove_folder(folder: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(folder)


def _purge_images(store: Store, session: Session, study: StudyRow) -> None:
    """A live study's records stay, and show which images a late one would be analysed without."""
    if study.origin != Origin.LIVE:
        forget(store, session, study)
        return
    remove_images(store, session.scalars(study.instances.select()).all())
    session.execute(delete(RequestRow).filter_by(study_uid=study.uid))  # it may be wanted as a prior
    study.purged_through = study.last_received_at
    study.note("purged", "Retention removed its images. Its reports are kept.")


def _folders(store: Store, session: Session, study: StudyRow) -> set[Path]:
    names = [each.path for each in session.scalars(study.instances.select())]
    return {(store.spool.root / name).parent for name in (*names, *(each.folder for each in study.revisions))}


def _each(store: Store, due: Select[int], act: Callable[[Store, Session, StudyRow], None]) -> Iterator[int]:
    """Oldest first. Each is checked again once it is locked, as an image may have come since."""
    while True:
        with store.reading() as session:
            study_ids = session.scalars(due.order_by(StudyRow.last_received_at).limit(BATCH)).all()
        if not study_ids:
            return
        for study_id in study_ids:
            with store.writing() as session:
                study = session.get(StudyRow, study_id, with_for_update=True)
                if not (study and session.scalar(due.where(StudyRow.id == study_id))):
                    continue
                act(store, session, study)
            yield study_id


def _idle_since(cutoff: datetime) -> Select[int]:
    """The studies of patients for whom nothing is unfinished, and nothing has arrived since."""
    other = aliased(StudyRow)
    is_busy = (
        (other.last_received_at > cutoff)
        | other.state.in_([StudyState.QUEUED, StudyState.HELD])
        | exists().where(SearchRow.study_id == other.id, SearchRow.job.is_not(None))
        | exists().where(
            RevisionRow.study_id == other.id,
            DeliveryRow.revision_id == RevisionRow.id,
            DeliveryRow.state.in_(UNFINISHED_DELIVERIES),
        )
    )
    is_theirs = (other.patient_id == StudyRow.patient_id) & (
        (other.patient_id != "") | (other.id == StudyRow.id)
    )
    return select(StudyRow.id).where(StudyRow.last_received_at <= cutoff, ~exists().where(is_theirs, is_busy))


def _is_only_copy() -> ColumnElement[bool]:
    """Its report was kept in shadow, or had no destination."""
    was_sent = exists().where(
        RevisionRow.study_id == StudyRow.id,
        DeliveryRow.revision_id == RevisionRow.id,
        DeliveryRow.state == DeliveryState.SENT,
    )
    return (StudyRow.state == StudyState.REPORTED) & ~was_sent
