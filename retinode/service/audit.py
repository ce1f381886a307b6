"""The audit trail: who saw and did what. Of patients it holds only study numbers."""

import getpass
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from sqlalchemy import select

from retinode.reporting.wording import one_line
from retinode.store.console_tables import AuditRow
from retinode.store.database import Store
from retinode.store.tables import now
from retinode.values import Value


@dataclass(frozen=True)
class Actor:
    name: str
    source: str  # a browser's address, or "command"

    @classmethod
    def at_terminal(cls, name: str | None = None) -> Self:
        """A name that was only typed is kept beside the system's own word on who ran the command."""
        try:
            user = getpass.getuser()
        except (KeyError, OSError):  # a container's user may have no name
            user = "unnamed user"
        return cls(user, "command") if name is None else cls(name, f"command, run by {user}")


class AuditEntry(Value):
    id: int
    at: datetime
    person: str
    source: str
    action: str
    study: int | None
    detail: str


def entry(actor: Actor, action: str, study: int | None = None, detail: str = "") -> AuditRow:
    return AuditRow(
        at=now(),
        person=one_line(actor.name, 64),
        source=actor.source,
        action=action,
        study=study,
        detail=detail,
    )


def record(store: Store, actor: Actor, action: str, study: int | None = None, detail: str = "") -> None:
    with store.writing() as session:
        session.add(entry(actor, action, study, detail))


def record_listing(store: Store, actor: Actor, action: str, studies: Iterable[int]) -> None:
    record(store, actor, action, detail=f"Studies: {', '.join(map(str, studies)) or 'none'}.")


def trail(
    store: Store, *, study: int | None = None, person: str = "", before: int | None = None, limit: int = 100
) -> list[AuditEntry]:
    """Newest first."""
    query = select(AuditRow).order_by(AuditRow.id.desc()).limit(limit)
    if study is not None:
        query = query.filter_by(study=study)
    if person:
        query = query.where(AuditRow.person.in_({person, person.casefold()}))
    if before is not None:
        query = query.where(AuditRow.id < before)
    with store.reading() as session:
        return [AuditEntry.model_validate(row, from_attributes=True) for row in session.scalars(query)]
