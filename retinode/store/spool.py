"""The files of a node: images as they were sent, and each revision's reports.

    incoming/                              images that are still arriving
    studies/3f/3f.../<content hash>.dcm
    studies/3f/3f.../revision-1-<random>/
    studies/3f/3f.../cache/                scores and thumbnails, which go with the images

Names are hashes or random, so nothing that a sender chose becomes a path.
"""

import hashlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

CACHE_NAME = "cache"


def make_private_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_private_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync_folder(folder.parent)


def create_private_file(path: Path) -> BinaryIO:
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))


def sync_file(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def sync_folder(folder: Path) -> None:
    """A new name survives a power cut only once its folder is synced. Windows has no such call."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class Spool:
    """Records name its files relative to `root`, so a data folder can be moved."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.incoming = root / "incoming"
        make_private_folder(self.incoming)

    def keep_image(self, synced: Path, study_uid: str, sha256: str) -> str:
        name = f"{_study_folder(study_uid)}/{sha256}.dcm"
        path = self.root / name
        make_private_folder(path.parent)
        synced.replace(path)
        sync_folder(path.parent)
        return name

    def keep_revision(self, study_uid: str, number: int, files: Mapping[str, bytes]) -> str:
        """Each try has its own folder, so it cannot overwrite files that a record names."""
        name = f"{_study_folder(study_uid)}/revision-{number}-{uuid4().hex[:8]}"
        folder = self.root / name
        make_private_folder(folder)
        try:
            for file_name, content in files.items():
                with create_private_file(folder / file_name) as file:
                    file.write(content)
                    sync_file(file)
            sync_folder(folder)
        except OSError:
            self.discard_revision(name)
            raise
        return name

    def discard_revision(self, name: str) -> None:
        shutil.rmtree(self.root / name)


def _study_folder(study_uid: str) -> str:
    key = hashlib.sha256(study_uid.encode()).hexdigest()[:32]
    return f"studies/{key[:2]}/{key}"
