"""What workers keep about each other and about housekeeping. None of it is patient data."""

import hashlib
from datetime import datetime

from sqlalchemy import BigInteger
from sqlalchemy.orm import Mapped, mapped_column

from retinode.store.tables import Row


class WorkerRow(Row):
    """A worker's process, from its start until it leaves or is found dead."""

    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(unique=True)
    host: Mapped[str]
    beats: Mapped[int] = mapped_column(BigInteger)  # others watch this, so that no two clocks are compared
    seen_at: Mapped[datetime]


class HousekeepingRow(Row):
    """The one row by which workers take turns."""

    __tablename__ = "housekeeping"

    began_at: Mapped[datetime]
    believed_at: Mapped[datetime]  # the time that retention goes by


class TombstoneRow(Row):
    """A live study that is gone, so that a late image of it is not taken for a whole study."""

    __tablename__ = "tombstones"

    key: Mapped[str] = mapped_column(index=True)

    @staticmethod
    def key_for(study_uid: str) -> str:
        return hashlib.sha256(study_uid.encode()).hexdigest()
