"""The job of sending one stored revision to one destination."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import structlog
from sqlalchemy import Select, exists, select
from sqlalchemy.orm import aliased

from retinode.errors import HoldError, PassingFaultError, RetinodeError
from retinode.reporting.delivery import deliver
from retinode.service.logs import describe
from retinode.service.retries import retry_later
from retinode.service.stored_reports import read_outgoing
from retinode.settings.node import Settings
from retinode.store.database import Store
from retinode.store.tables import DeliveryRow, DeliveryState, RevisionRow, StudyRow, StudyState, now

log = structlog.get_logger()


def _sendable() -> Select[DeliveryRow]:
    """Nothing leaves while its study is changing or held, or before an earlier revision has."""
    earlier, earlier_revision = aliased(DeliveryRow), aliased(RevisionRow)
    is_behind = exists().where(
        earlier_revision.study_id == RevisionRow.study_id,
        earlier_revision.number < RevisionRow.number,
        earlier.revision_id == earlier_revision.id,
        earlier.destination == DeliveryRow.destination,
        earlier.job.is_not(None),
    )
    joined = select(DeliveryRow).join(RevisionRow).join(StudyRow)
    return joined.where(StudyRow.state.not_in([StudyState.QUEUED, StudyState.HELD]), ~is_behind)


SENDABLE = _sendable()


@dataclass(frozen=True)
class Courier:
    settings: Settings
    store: Store

    def ready(self, limit: int) -> list[DeliveryRow]:
        with self.store.reading() as session:
            due = SENDABLE.where(DeliveryRow.due_at <= now()).order_by(DeliveryRow.due_at).limit(limit)
            return list(session.scalars(due))

    def run(self, delivery_id: int, job: str) -> None:
        with self.store.reading() as session:
            found = session.scalar(SENDABLE.where(DeliveryRow.id == delivery_id, DeliveryRow.job == job))
            target = found and (found.destination, found.revision)
        if not target:
            self.abandon(delivery_id, job, crashed=False)
            return
        state, reason = self._send(*target)
        with self._locked(delivery_id) as delivery:
            if state == DeliveryState.SENT:  # a fact, even if it was superseded on the way
                delivery.move_to(state)
            elif delivery.job != job:
                return
            elif state == DeliveryState.QUEUED:
                retry_later(delivery, reason)
            elif delivery.revision is delivery.revision.study.revisions[-1]:
                delivery.move_to(state, reason)
            else:
                delivery.move_to(DeliveryState.SUPERSEDED, reason)

    def abandon(self, delivery_id: int, job: str, *, crashed: bool) -> None:
        """For a job that ended without settling its delivery. Sending again is always safe."""
        with self._locked(delivery_id) as delivery:
            if delivery.job == job:
                delivery.schedule(now())

    def _send(self, name: str, revision: RevisionRow) -> tuple[DeliveryState, str]:
        try:
            destination = next((each for each in self.settings.destinations if each.name == name), None)
            if destination is None:
                raise HoldError("The destination is no longer configured. Restore it, or a rerun drops it.")
            deliver(destination, read_outgoing(self.store.spool, revision))
        except PassingFaultError as error:
            return DeliveryState.QUEUED, str(error)
        except RetinodeError as error:
            return DeliveryState.HELD, str(error)
        except OSError as error:
            return DeliveryState.QUEUED, f"The report could not be read or sent ({describe(error)})."
        except Exception as error:  # the job's boundary: one report must not stop the others
            log.exception("delivery failed", study=revision.study_id, destination=name)
            return DeliveryState.HELD, f"Delivery failed with {describe(error)}; the log says where."
        return DeliveryState.SENT, ""

    @contextmanager
    def _locked(self, delivery_id: int) -> Iterator[DeliveryRow]:
        study = select(StudyRow).join(RevisionRow).join(DeliveryRow).where(DeliveryRow.id == delivery_id)
        with self.store.writing() as session:
            session.execute(study.with_for_update(of=StudyRow))
            yield session.get_one(DeliveryRow, delivery_id)
