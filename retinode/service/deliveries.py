"""The job of sending one stored revision to one destination, or of retracting it there."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import structlog
from sqlalchemy import Select, exists, select
from sqlalchemy.orm import aliased, object_session

from retinode.errors import HoldError, PassingFaultError, RetinodeError, UnconfirmedError
from retinode.reporting import delivery as kinds
from retinode.service import ledger
from retinode.service.logs import describe
from retinode.service.retries import retry_later
from retinode.service.stored_reports import read_outgoing, read_report
from retinode.settings.node import Settings
from retinode.store import commitments
from retinode.store.database import DATABASE_FAULTS, Store
from retinode.store.tables import DeliveryRow, DeliveryState, RevisionRow, StudyRow, StudyState, now

log = structlog.get_logger()


def _sendable() -> Select[DeliveryRow]:
    """A destination gets a study's reports and retractions in the order that they were made.

    One that another worker is still sending counts, even if it has been superseded on the way.
    No report leaves while its study is changing or held, or before a held retraction is settled.
    """
    earlier, earlier_revision = aliased(DeliveryRow), aliased(RevisionRow)
    is_held_retraction = earlier.is_retraction & (earlier.state == DeliveryState.HELD)
    is_behind = exists().where(
        earlier_revision.study_id == RevisionRow.study_id,
        earlier.revision_id == earlier_revision.id,
        # As an expression, or SQLite searches all of the destination's deliveries by their index.
        earlier.destination + "" == DeliveryRow.destination,
        earlier.id < DeliveryRow.id,
        earlier.job.is_not(None)
        | earlier.worker.is_not(None)
        | (is_held_retraction & ~DeliveryRow.is_retraction),
    )
    joined = select(DeliveryRow).join(RevisionRow).join(StudyRow)
    return joined.where(DeliveryRow.is_retraction | (StudyRow.state == StudyState.REPORTED), ~is_behind)


SENDABLE = _sendable()


class _NeedsReviewError(HoldError):
    """The destination has begun to ask for review since this report was queued."""


@dataclass(frozen=True)
class Courier:
    settings: Settings
    store: Store

    def ready(self, limit: int) -> list[DeliveryRow]:
        """Up to `limit` for each destination, so that one with a backlog hides no other's."""
        is_due = DeliveryRow.is_ready() & (DeliveryRow.state == DeliveryState.QUEUED)
        due = SENDABLE.where(is_due).order_by(DeliveryRow.due_at).limit(limit)
        with self.store.reading() as session:
            names = set(session.scalars(select(DeliveryRow.destination).where(is_due)))
            rows = [
                row for name in names for row in session.scalars(due.where(DeliveryRow.destination == name))
            ]
        return sorted(rows, key=lambda row: (row.due_at, row.id))

    def run(self, delivery_id: int, job: str) -> None:
        with self._locked(delivery_id) as delivery:
            if not self._may_go(delivery, job):
                return
            # Recorded first, since a crash may follow. A kind that knows better says so by set_in_doubt.
            arrived_before, delivery.may_have_arrived = delivery.may_have_arrived, True
            replaced = ledger.replaced_by(delivery)
        fault = self._attempt(delivery, replaced, arrived_before)
        with self._locked(delivery_id) as delivery:
            if fault is None:  # a fact, even if it was superseded on the way
                if delivery.job != job:
                    self._mend_order(delivery)
                delivery.move_to(DeliveryState.SENT)
            elif delivery.job != job:
                return
            elif isinstance(fault, PassingFaultError):
                retry_later(delivery, str(fault), fault.retry_after_seconds)
            elif isinstance(fault, _NeedsReviewError):
                is_current = delivery.revision is delivery.revision.study.current
                delivery.may_have_arrived = arrived_before
                delivery.move_to(
                    DeliveryState.WAITING if is_current else DeliveryState.SUPERSEDED, str(fault)
                )
            elif delivery.is_retraction or delivery.revision is delivery.revision.study.current:
                delivery.move_to(DeliveryState.HELD, str(fault))
                delivery.is_unconfirmed = isinstance(fault, UnconfirmedError)
            else:
                delivery.move_to(DeliveryState.SUPERSEDED, str(fault))

    def _mend_order(self, late: DeliveryRow) -> None:
        """A worker that was taken for dead has sent this after all, perhaps on top of what followed it."""
        study, destination = late.revision.study, self.settings.destination(late.destination)
        followers = [
            each
            for each in study.deliveries
            if each.destination == late.destination and each.id > late.id and each.state == DeliveryState.SENT
        ]
        for retraction in (
            each for each in followers if each.is_retraction and each.revision is late.revision
        ):
            retraction.move_to(DeliveryState.QUEUED)
        # An EHR shows what came last, and takes the same revision only once. PACS keeps both.
        is_hidden = any(each.revision is study.current for each in followers)
        if is_hidden and destination and destination.is_ehr and study.state == StudyState.REPORTED:
            study.note("rerun", f"An earlier revision reached {late.destination} late.")
            study.rerun_requested = True
            study.requeue()

    def _may_go(self, delivery: DeliveryRow, job: str) -> bool:
        session = object_session(delivery)
        assert session
        if delivery.job != job:
            return False
        if not session.scalar(SENDABLE.where(DeliveryRow.id == delivery.id)):
            delivery.schedule(now())
            return False
        # A wrong report that was sent before shadow mode began must still be withdrawn.
        if self.settings.is_shadowed(delivery.destination) and not delivery.is_retraction:
            delivery.move_to(DeliveryState.SHADOW, ledger.IN_SHADOW)
            return False
        return True

    def _attempt(
        self, delivery: DeliveryRow, replaced: RevisionRow | None, arrived_before: bool
    ) -> RetinodeError | None:
        def set_in_doubt(in_doubt: bool) -> None:
            with self._locked(delivery.id) as locked:
                if in_doubt and locked.job != delivery.job:  # a retraction would not know of this write
                    raise PassingFaultError("It was superseded on the way.")
                if locked.worker == delivery.worker:  # or it was taken for dead, and another worker knows
                    locked.in_doubt, locked.may_have_arrived = in_doubt, in_doubt or arrived_before

        try:
            destination = self.settings.destination(delivery.destination)
            if destination is None:
                way_out = "withdraw the report by hand" if delivery.is_retraction else "a rerun drops it"
                raise HoldError(f"The destination is no longer configured. Restore it, or {way_out}.")
            outgoing = replace(
                read_outgoing(self.store.spool, delivery.revision),
                replaces=read_report(self.store.spool, replaced) if replaced else None,
                in_doubt=delivery.in_doubt,
                set_in_doubt=set_in_doubt,
                commitment=partial(commitments.outcome, self.store),
            )
            state, reason = ledger.clearance(outgoing.report, destination, outgoing.reviewer, self.settings)
            if state == DeliveryState.WAITING and not delivery.is_retraction:
                raise _NeedsReviewError(reason)
            (kinds.retract if delivery.is_retraction else kinds.deliver)(destination, outgoing)
        except RetinodeError as error:
            return error
        except (OSError, *DATABASE_FAULTS) as error:
            return PassingFaultError(f"The report could not be read or sent ({describe(error)}).")
        except Exception as error:  # the job's boundary: one report must not stop the others
            log.exception("delivery failed", study=delivery.revision.study_id, to=delivery.destination)
            return HoldError(f"Delivery failed with {describe(error)}; the log says where.")
        return None

    @contextmanager
    def _locked(self, delivery_id: int) -> Iterator[DeliveryRow]:
        study = select(StudyRow).join(RevisionRow).join(DeliveryRow).where(DeliveryRow.id == delivery_id)
        with self.store.writing() as session:
            session.execute(study.with_for_update(of=StudyRow))
            yield session.get_one(DeliveryRow, delivery_id)
