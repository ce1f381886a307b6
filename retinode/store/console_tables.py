"""Who may use the console, what they saw and did, and what genetic tests later found."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column, relationship

from retinode.store.tables import DeliveryRow, Row

# So that the worklist and the metrics need not read the deliveries themselves.
Index(None, DeliveryRow.revision_id, DeliveryRow.state)
Index(None, DeliveryRow.destination, DeliveryRow.state, DeliveryRow.sent_at)


class Access(StrEnum):
    """An account's role. Each may do all that those above it may."""

    VIEWER = "viewer"
    REVIEWER = "reviewer"
    ADMIN = "admin"

    def includes(self, other: "Access") -> bool:
        return list(Access).index(self) >= list(Access).index(other)


class AccountRow(Row):
    __tablename__ = "accounts"

    name: Mapped[str] = mapped_column(unique=True)  # in lower case
    role: Mapped[Access]
    password_hash: Mapped[str]


class LoginRow(Row):
    """A browser's session."""

    __tablename__ = "logins"

    account_id: Mapped[int] = mapped_column(ForeignKey("accounts.id", ondelete="CASCADE"))
    token_hash: Mapped[str] = mapped_column(unique=True)  # so that a backup cannot be used to log in
    started_at: Mapped[datetime]
    last_seen_at: Mapped[datetime]

    account: Mapped[AccountRow] = relationship(lazy="joined", innerjoin=True)


class AttemptRow(Row):
    """A recent try at a password that has not succeeded, whether or not the name exists."""

    __tablename__ = "attempts"

    name_hash: Mapped[str] = mapped_column(index=True)
    at: Mapped[datetime]


class AuditRow(Row):
    """It names a study by its number alone, so it holds no patient data and outlives the study."""

    __tablename__ = "audit"

    at: Mapped[datetime]
    person: Mapped[str] = mapped_column(index=True)
    source: Mapped[str]
    action: Mapped[str]
    study: Mapped[int | None] = mapped_column(index=True)
    detail: Mapped[str]


class ConfirmationRow(Row):
    """A genetic test's result, and how the report fared."""

    __tablename__ = "confirmations"

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id", ondelete="CASCADE"), unique=True)
    patient_id: Mapped[str]  # it no longer counts once the study is another patient's
    gene: Mapped[str]
    person: Mapped[str]
    recorded_at: Mapped[datetime]
    revision: Mapped[int]
    bundle_hash: Mapped[str]
    is_phantom: Mapped[bool]
    had_shortlist: Mapped[bool]
    rank: Mapped[int | None]  # from 1; none for a gene that the model does not list
    is_in_set: Mapped[bool | None]  # none without a prediction set
