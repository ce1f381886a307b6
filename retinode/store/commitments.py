"""What a PACS has said of each Storage Commitment transaction: an empty file, named for the answer.

The listener hears it and a worker reads it, perhaps in another process and much later.
"""

import hashlib
import time
from contextlib import suppress
from pathlib import Path

from retinode.store.database import Store
from retinode.store.spool import make_private_folder

KEPT_SECONDS = 30 * 86400  # an answer that is lost is only asked for again


def record(store: Store, transaction_uid: str, *, committed: bool) -> None:
    path = _path(store, transaction_uid, committed=committed)
    make_private_folder(path.parent)
    path.touch(mode=0o600)
    for other in path.parent.iterdir():
        with suppress(FileNotFoundError):  # another answer's sweep took it
            if other.stat().st_mtime < time.time() - KEPT_SECONDS:
                other.unlink()


def outcome(store: Store, transaction_uid: str) -> bool | None:
    """Whether the PACS committed to every object, or None if it has not answered."""
    answers = (True, False)
    return next((each for each in answers if _path(store, transaction_uid, committed=each).exists()), None)


def _path(store: Store, transaction_uid: str, *, committed: bool) -> Path:
    key = hashlib.sha256(transaction_uid.encode()).hexdigest()[:32]
    return store.spool.root / "commitments" / f"{key}.{'committed' if committed else 'failed'}"
