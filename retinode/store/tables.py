"""The node's records. A change here needs a migration, so that existing data stays readable."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, ClassVar
from uuid import uuid4

from sqlalchemy import (
    JSON,
    BigInteger,
    ColumnElement,
    DateTime,
    Dialect,
    Enum,
    ForeignKey,
    Index,
    MetaData,
    Text,
    TypeDecorator,
    UniqueConstraint,
    func,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, WriteOnlyMapped, mapped_column, relationship


def now() -> datetime:
    return datetime.now(UTC)


class Origin(StrEnum):
    """Why an image is here. Only a live one starts a report."""

    LIVE = "live"
    PRIOR = "prior"
    BACKFILL = "backfill"


class StudyState(StrEnum):
    QUEUED = "queued"  # in its quiet period, or being analysed
    HELD = "held"
    REPORTED = "reported"  # its last revision is current
    IGNORED = "ignored"  # it holds no Spectralis retinal scan
    MERGED = "merged"  # another study of its visit carries the report
    RETRACTED = "retracted"  # by an operator
    FETCHED = "fetched"  # and never sent live


class DeliveryState(StrEnum):
    QUEUED = "queued"
    WAITING = "waiting"  # for review
    HELD = "held"
    SENT = "sent"
    SUPERSEDED = "superseded"  # before it was sent
    DROPPED = "dropped"  # by an operator
    SHADOW = "shadow"  # and so never sent, unless an operator asks


UNFINISHED_DELIVERIES = (DeliveryState.HELD, DeliveryState.WAITING, DeliveryState.QUEUED)  # gravest first


class _UtcTime(TypeDecorator[datetime]):
    """SQLite keeps no time zone, so both databases store plain UTC."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class _Text(TypeDecorator[str]):
    """Senders pad with NUL, which PostgreSQL refuses."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", "")


class Row(DeclarativeBase):
    # A later migration can only alter a constraint whose name it knows.
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map: ClassVar = {
        str: _Text,
        datetime: _UtcTime,
        list[str]: JSON,
        dict[str, Any]: JSON,
        # Plain text, so that a new state needs no change of type.
        StrEnum: Enum(
            StrEnum, native_enum=False, length=32, values_callable=lambda kind: list(map(str, kind))
        ),
    }

    id: Mapped[int] = mapped_column(primary_key=True)


class Work(Row):
    """A row that the worker acts on while it has a job."""

    __abstract__ = True

    reason: Mapped[str] = mapped_column(default="")  # for its state; never patient data
    attempts: Mapped[int] = mapped_column(default=0)  # that failed in a row
    job: Mapped[str | None]  # new each time that it is queued, so an overtaken job knows to stop
    due_at: Mapped[datetime | None] = mapped_column(index=True)
    scheduled_at: Mapped[datetime | None]  # in the future, once the clock is set back
    worker: Mapped[str | None] = mapped_column(index=True)  # that is running a job for it
    interruptions: Mapped[int] = mapped_column(default=0)  # by a worker's death, since it last settled

    @classmethod
    def is_ready(cls) -> ColumnElement[bool]:
        """Due and unclaimed. Given `worker IS NULL`, SQLite would search that index, which is every row."""
        return (cls.due_at <= now()) & (func.coalesce(cls.worker, "") == "")

    def schedule(self, due_at: datetime) -> None:
        self.job, self.due_at, self.scheduled_at = uuid4().hex, due_at, now()

    def settle(self, reason: str = "") -> None:
        self.job, self.due_at, self.reason = None, None, reason
        self.attempts = self.interruptions = 0


class StudyRow(Work):
    __tablename__ = "studies"
    # Operators and logs name a study by its ID, so one is never used again.
    __table_args__ = (Index(None, "patient_id", "patient_issuer"), {"sqlite_autoincrement": True})

    uid: Mapped[str] = mapped_column(unique=True)
    state: Mapped[StudyState] = mapped_column(index=True)
    origin: Mapped[Origin]  # live, once any of its images is
    rerun_requested: Mapped[bool] = mapped_column(default=False)
    is_mixed: Mapped[bool] = mapped_column(default=False)  # why it was last held
    retracted_from: Mapped[str | None]  # a patient ID that an operator has said it does not belong to
    sendings: Mapped[int] = mapped_column(default=0)  # runs of arrivals, with an analysis between each
    first_received_at: Mapped[datetime]
    last_received_at: Mapped[datetime] = mapped_column(index=True)
    purged_through: Mapped[datetime | None]  # the last arrival before retention removed its images
    scored_job: Mapped[str | None]  # the last one whose images a worker took to score early
    crashes: Mapped[int] = mapped_column(default=0)  # of processes that were analysing it alone
    # For finding a study. Whose it is gets decided from all of its instances.
    patient_issuer: Mapped[str] = mapped_column(default="")
    patient_id: Mapped[str] = mapped_column(default="")
    patient_name: Mapped[str] = mapped_column(default="")
    date: Mapped[str] = mapped_column(default="")
    accession_number: Mapped[str] = mapped_column(default="")

    instances: WriteOnlyMapped["InstanceRow"] = relationship(order_by="InstanceRow.id", passive_deletes=True)
    journal: WriteOnlyMapped["JournalRow"] = relationship(order_by="JournalRow.id", passive_deletes=True)
    revisions: Mapped[list["RevisionRow"]] = relationship(
        back_populates="study", order_by="RevisionRow.number", passive_deletes=True
    )
    search: Mapped["SearchRow | None"] = relationship(back_populates="study", passive_deletes=True)

    @property
    def current(self) -> "RevisionRow | None":
        return self.revisions[-1] if self.revisions and not self.revisions[-1].retracted_at else None

    @property
    def deliveries(self) -> list["DeliveryRow"]:
        return [delivery for revision in self.revisions for delivery in revision.deliveries]

    def requeue(self, due_at: datetime | None = None) -> None:
        self.state, self.reason = StudyState.QUEUED, ""
        self.schedule(due_at or now())

    def move_to(self, state: StudyState, reason: str = "", **about: str | int) -> None:
        self.state, self.rerun_requested, self.is_mixed, self.crashes = state, False, False, 0
        self.settle(reason)
        self.note(state, reason, **about)

    def note(self, event: str, detail: str = "", **about: str | int | None) -> None:
        """Add to the journal. `about` may name a revision, a destination and a person."""
        self.journal.add(JournalRow(at=now(), event=event, detail=detail, **about))


IS_PURGED = StudyRow.purged_through.is_not_distinct_from(StudyRow.last_received_at)


class InstanceRow(Row):
    """One content of one SOP instance. A resend with other content replaces it, and both are kept."""

    __tablename__ = "instances"
    __table_args__ = (UniqueConstraint("study_id", "sop_instance_uid", "sha256"),)

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id", ondelete="CASCADE"))
    sop_instance_uid: Mapped[str]
    sop_class_uid: Mapped[str]
    sha256: Mapped[str]  # of the data set as it was sent, without file meta information
    path: Mapped[str]  # in the spool
    size: Mapped[int] = mapped_column(BigInteger)
    caller: Mapped[str]
    origin: Mapped[Origin]
    sending: Mapped[int]  # the study's last one that held it
    route: Mapped[list[str]]  # every indication that it was sent for
    patient: Mapped[dict[str, Any]]  # as its header says, so the issuer is usually empty
    received_at: Mapped[datetime]
    replaced_at: Mapped[datetime | None]  # or set aside


class RevisionRow(Row):
    __tablename__ = "revisions"
    __table_args__ = (UniqueConstraint("study_id", "number"),)

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id", ondelete="CASCADE"))
    number: Mapped[int]
    fingerprint: Mapped[str]
    bundle_hash: Mapped[str]
    folder: Mapped[str]  # in the spool
    created_at: Mapped[datetime]
    reviewer: Mapped[str | None]
    released_at: Mapped[datetime | None]
    retracted_at: Mapped[datetime | None]

    study: Mapped[StudyRow] = relationship(back_populates="revisions")
    deliveries: Mapped[list["DeliveryRow"]] = relationship(
        back_populates="revision", order_by="DeliveryRow.id", passive_deletes=True
    )


class DeliveryRow(Work):
    """The sending of one revision to one destination, or its retraction there."""

    __tablename__ = "deliveries"
    __table_args__ = (UniqueConstraint("revision_id", "destination", "is_retraction"),)

    revision_id: Mapped[int] = mapped_column(ForeignKey("revisions.id", ondelete="CASCADE"))
    destination: Mapped[str]
    is_retraction: Mapped[bool]
    state: Mapped[DeliveryState] = mapped_column(index=True)
    may_have_arrived: Mapped[bool] = mapped_column(default=False)  # in whole or in part
    in_doubt: Mapped[bool] = mapped_column(default=False)  # a write that must not be repeated is unanswered
    is_unconfirmed: Mapped[bool] = mapped_column(default=False)  # and it is held, as only a person can tell
    sent_at: Mapped[datetime | None]

    revision: Mapped[RevisionRow] = relationship(back_populates="deliveries")

    def move_to(self, state: DeliveryState, reason: str = "") -> None:
        self.state, self.is_unconfirmed = state, False
        self.settle(reason)
        if state == DeliveryState.QUEUED:
            self.schedule(now())
        elif state == DeliveryState.SENT:
            self.sent_at, self.may_have_arrived, self.in_doubt = now(), True, False
        self.note(state, reason)

    def note(self, event: str, detail: str = "") -> None:
        event = f"retraction {event}" if self.is_retraction else event
        self.revision.study.note(event, detail, revision=self.revision.number, destination=self.destination)


class SearchRow(Work):
    """The fetching of one study's priors."""

    __tablename__ = "searches"

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id", ondelete="CASCADE"), unique=True)
    question: Mapped[str]  # a hash; when it changes, PACS is asked again
    patient: Mapped[dict[str, Any]]
    started_at: Mapped[datetime]
    is_complete: Mapped[bool]

    study: Mapped[StudyRow] = relationship(back_populates="search")

    def note(self, event: str, detail: str = "") -> None:
        self.study.note(f"priors {event}", detail)


class RequestRow(Row):
    """A study that the node has asked PACS for. No other is accepted without a route."""

    __tablename__ = "requests"

    study_uid: Mapped[str] = mapped_column(index=True)
    origin: Mapped[Origin]
    patient: Mapped[dict[str, Any]]  # whose it must be
    asked_at: Mapped[datetime]
    is_complete: Mapped[bool] = mapped_column(default=False)
    brought_stranger: Mapped[bool] = mapped_column(default=False)  # a C-MOVE's asker cannot see that itself


class ResultRow(Row):
    """A backfilled visit's line of results, kept so that a backfill can resume."""

    __tablename__ = "results"

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id", ondelete="CASCADE"), index=True)
    basis: Mapped[str]  # a hash of the images, the route and the bundle
    cells: Mapped[dict[str, Any]]


class JournalRow(Row):
    __tablename__ = "journal"

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id", ondelete="CASCADE"), index=True)
    at: Mapped[datetime]
    event: Mapped[str]
    detail: Mapped[str]
    revision: Mapped[int | None]
    destination: Mapped[str | None]
    person: Mapped[str | None]


WORK_TABLES: tuple[type[Work], ...] = (StudyRow, SearchRow, DeliveryRow)
