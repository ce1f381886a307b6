"""How the node is doing: its queue, workers, destinations and disk. Nothing here is about a patient."""

import shutil
from datetime import datetime, timedelta

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from retinode.service.standing import Status, count_unfinished
from retinode.settings.node import Settings
from retinode.store.database import Store
from retinode.store.tables import DeliveryRow, DeliveryState, RevisionRow, StudyRow, now
from retinode.store.upkeep_tables import WorkerRow
from retinode.values import Value


class DestinationStatus(Value):
    name: str
    kind: str | None  # none once it has left the configuration
    is_shadowed: bool
    deliveries: dict[DeliveryState, int]
    last_sent_at: datetime | None
    queued_since: datetime | None
    fault: str  # why its latest try failed, while that delivery is still owed


class WorkerStatus(Value):
    name: str
    host: str
    seen_at: datetime
    is_alive: bool


class NodeStatus(Value):
    studies: int
    unfinished: dict[Status, int]
    last_received_at: datetime | None
    workers: tuple[WorkerStatus, ...]
    destinations: tuple[DestinationStatus, ...]
    disk_free_bytes: int
    disk_total_bytes: int


def node_status(store: Store, settings: Settings) -> NodeStatus:
    disk = shutil.disk_usage(store.spool.root)
    unfinished = count_unfinished(store)
    with store.reading() as session:
        newest = select(func.max(StudyRow.last_received_at))
        alive_since = now() - timedelta(seconds=settings.worker.dead_after_seconds)
        return NodeStatus(
            studies=session.scalar(select(func.count()).select_from(StudyRow)) or 0,
            unfinished=unfinished,
            last_received_at=session.scalar(newest),
            workers=tuple(
                WorkerStatus(
                    name=row.name, host=row.host, seen_at=row.seen_at, is_alive=row.seen_at > alive_since
                )
                for row in session.scalars(select(WorkerRow).order_by(WorkerRow.id))
            ),
            destinations=_destinations(session, settings),
            disk_free_bytes=disk.free,
            disk_total_bytes=disk.total,
        )


def _destinations(session: Session, settings: Settings) -> tuple[DestinationStatus, ...]:
    kinds = {each.name: each.kind for each in settings.receivers}
    counts = {name: dict.fromkeys(DeliveryState, 0) for name in kinds}
    grouped = (DeliveryRow.destination, DeliveryRow.state)
    for name, state, count in session.execute(select(*grouped, func.count()).group_by(*grouped)):
        counts.setdefault(name, dict.fromkeys(DeliveryState, 0))[state] = count

    def status(name: str) -> DestinationStatus:
        its = DeliveryRow.destination == name
        is_queued = DeliveryRow.state == DeliveryState.QUEUED
        is_owed = DeliveryRow.state.in_([DeliveryState.QUEUED, DeliveryState.HELD])
        faults = select(DeliveryRow.reason).where(its, is_owed, DeliveryRow.reason != "")
        cleared_at = func.coalesce(RevisionRow.retracted_at, RevisionRow.released_at, RevisionRow.created_at)
        return DestinationStatus(
            name=name,
            kind=kinds.get(name),
            is_shadowed=settings.is_shadowed(name),
            deliveries=counts[name],
            last_sent_at=session.scalar(
                select(func.max(DeliveryRow.sent_at)).where(its, DeliveryRow.state == DeliveryState.SENT)
            ),
            queued_since=session.scalar(
                select(func.min(cleared_at)).select_from(DeliveryRow).join(RevisionRow).where(its, is_queued)
            ),
            fault=session.scalar(faults.order_by(DeliveryRow.id.desc()).limit(1)) or "",
        )

    return tuple(map(status, counts))
