"""A bundle: a folder with a manifest, and the ONNX graphs and arrays that it names by hash."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from retinode.errors import RetinodeError
from retinode.findings import Task
from retinode.manifest import FORMAT_VERSION, Manifest, StoredFile, TaskManifest

MANIFEST_NAME = "manifest.json"
DEMONSTRATION_FOLDER = Path(__file__).parent / "demonstration_bundle"


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, location: str | Path) -> Self:
        """Open a bundle's folder, or `demo` for the one that ships in the package."""
        folder = DEMONSTRATION_FOLDER if str(location) == "demo" else Path(location)
        path = folder / MANIFEST_NAME
        try:
            content = json.loads(path.read_bytes())
            if content["format_version"] > FORMAT_VERSION:
                raise RetinodeError(f"{folder} was made by a newer Retinode. Upgrade to open it.")
            return cls(folder, Manifest.model_validate(content))
        except OSError as error:
            raise RetinodeError(f"{folder} is not a bundle: {MANIFEST_NAME}: {error.strerror}.") from error
        except (ValueError, ValidationError, KeyError, TypeError) as error:
            raise RetinodeError(f"{path} is damaged: {error}") from error

    def read(self, file: StoredFile) -> bytes:
        """A file's content, checked against its hash."""
        path = self.folder / file.name
        try:
            content = path.read_bytes()
        except OSError as error:
            raise RetinodeError(f"The bundle's file {path} cannot be read: {error.strerror}.") from error
        if hashlib.sha256(content).hexdigest() != file.sha256:
            raise RetinodeError(f"{path} does not match its hash in the manifest. Restore the bundle.")
        return content


def add_file(folder: Path, name: str, content: bytes) -> StoredFile:
    """Store a file under a name with its hash, so that it cannot overwrite one that is in use."""
    sha256 = hashlib.sha256(content).hexdigest()
    file = StoredFile(name=f"{Path(name).stem}-{sha256[:8]}{Path(name).suffix}", sha256=sha256)
    folder.mkdir(parents=True, exist_ok=True)
    _replace(folder / file.name, content)
    return file


def set_task(folder: Path, task: Task, entry: TaskManifest) -> Bundle:
    """Add or replace one task in a single step, and leave the others."""
    before = Bundle.open(folder).manifest if (folder / MANIFEST_NAME).exists() else Manifest()
    after = before.model_copy(update={task.value: entry})
    _replace(folder / MANIFEST_NAME, after.model_dump_json(indent=1).encode() + b"\n")
    for file in set(_stored_files(before)) - set(_stored_files(after)):
        (folder / file.name).unlink(missing_ok=True)
    return Bundle(folder, after)


def _replace(path: Path, content: bytes) -> None:
    draft = path.with_suffix(".part")
    draft.write_bytes(content)
    draft.replace(path)


def _stored_files(value: object) -> Iterator[StoredFile]:
    if isinstance(value, StoredFile):
        yield value
    elif isinstance(value, BaseModel | dict):
        yield from _stored_files(tuple(dict(value).values()))
    elif isinstance(value, tuple):
        for item in value:
            yield from _stored_files(item)
