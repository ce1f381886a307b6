"""Which patients a bundle has seen, as keyed hashes. Without the site's key they say nothing."""

import hmac
import json
import os
import secrets
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from platformdirs import user_config_path

from retinode.bundle import Bundle, add_file
from retinode.errors import RetinodeError
from retinode.findings import Task
from retinode.manifest import StoredFile
from retinode.training.cohort.listing import Role
from retinode.training.cohort.prepared import Cohort

KEY_VARIABLE = "RETINODE_COHORT_KEY"

Records = dict[str, dict[str, Role]]  # per key, the role of each hashed mark


@dataclass(frozen=True)
class SiteKey:
    path: Path
    secret: bytes

    @classmethod
    def load(cls) -> Self:
        """Made on first use."""
        path = Path(os.environ.get(KEY_VARIABLE) or user_config_path("retinode") / "cohort.key")
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            path.touch(mode=0o600, exist_ok=False)
            path.write_text(secrets.token_hex(32))
        if len(secret := path.read_bytes().strip()) < 32:
            raise RetinodeError(f"{path} is not a cohort key. Restore it from your backup.")
        return cls(path, secret)

    @property
    def name(self) -> str:
        return self.hash("key")

    def hash(self, mark: str) -> str:
        return hmac.digest(self.secret, mark.encode(), "sha256")[:12].hex()


def seen_roles(
    cohort: Cohort, bundle: Bundle, *, replacing: Task | None = None, other_site: bool = False
) -> dict[str, Role]:
    """The role that each patient, or one of their family, already has in any of the bundle's tasks."""
    key = SiteKey.load()
    tasks = [entry for task, entry in bundle.manifest.tasks.items() if task is not replacing]
    ledgers = [_read(bundle, entry.seen) for entry in tasks if entry.seen]
    if not other_site and any(key.name not in records for records in ledgers):
        raise RetinodeError(
            f"This bundle was made with another key than {key.path}, so its patients cannot be recognised. "
            f"Point {KEY_VARIABLE} at that key, or pass --other-site if none of these patients can be in it."
        )
    found: dict[str, list[Role]] = {}
    for patient, marks in cohort.marks.items():
        hashes = [key.hash(mark) for mark in marks]
        for known in (records.get(key.name, {}) for records in ledgers):
            found.setdefault(cohort.family_of[patient], []).extend(known[h] for h in hashes if h in known)
    return {
        patient: closest(found[family]) for patient, family in cohort.family_of.items() if found.get(family)
    }


def record_roles(
    folder: Path, task: Task, cohort: Cohort, roles: Mapping[str, Role], earlier: StoredFile | None = None
) -> StoredFile:
    """The file for a task's `seen`. `earlier` is its present one, where patients are being added."""
    key = SiteKey.load()
    records = _read(Bundle.open(folder), earlier) if earlier else {}
    known = records.setdefault(key.name, {})
    for patient, role in roles.items():
        for hashed in map(key.hash, cohort.marks[patient]):
            known[hashed] = closest([role, known.get(hashed, role)])
    return add_file(folder, f"{task}-seen.json", json.dumps(records, sort_keys=True).encode())


def closest(roles: Iterable[Role]) -> Role:
    return min(roles, key=list(Role).index)


def _read(bundle: Bundle, file: StoredFile) -> Records:
    content = json.loads(bundle.read(file))
    return {key: {mark: Role(role) for mark, role in known.items()} for key, known in content.items()}
