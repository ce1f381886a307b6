"""What has been worked out from a scan, kept so that revisions and later visits need not repeat it."""

import hashlib
import io
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any, TypeVar
from zipfile import BadZipFile

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from retinode import __version__
from retinode.errors import UnusableScanError
from retinode.findings import UsedScan
from retinode.imaging.scans import DicomFile, Grey, Prepared, Scan, Volume
from retinode.inference.engine import Network
from retinode.store.spool import CACHE_NAME

MEMORY_BYTES = 2**26  # a few hundred studies

Arrays = dict[str, NDArray[Any]]
AnyScan = TypeVar("AnyScan", bound=Scan)
Preparation = TypeVar("Preparation")


@dataclass(frozen=True)
class Input:
    """What a network reads of a scan. Its pixels are prepared only when something has to be run."""

    scan: Scan
    source: UsedScan
    digest: str  # of the pixels
    pixels: Callable[[], Grey]


class Cache:
    """A scan inside `spool` has its entries in a folder beside its files. Any other has them in memory."""

    def __init__(self, spool: Path | None = None) -> None:
        self._spool = spool.absolute() if spool else None
        self._memory: LRUCache[str, bytes] = LRUCache(MEMORY_BYTES, getsizeof=len)
        self._lock = Lock()

    def prepared(
        self, scan: AnyScan, prepare: Callable[[AnyScan, Preparation], Prepared], preparation: Preparation
    ) -> Input:
        fresh = cache(lambda: prepare(scan, preparation))

        def describe() -> Arrays:
            digest = hashlib.sha256(fresh().pixels.tobytes()).hexdigest()
            return {"source": np.array(fresh().source.model_dump_json().encode()), "digest": np.array(digest)}

        entry = self.about(scan, preparation, describe)
        source = UsedScan.model_validate_json(entry["source"].item())
        return Input(scan, source, entry["digest"].item(), lambda: fresh().pixels)

    def outputs(self, read: Input, networks: Sequence[Network], run: Callable[[Grey], Arrays]) -> Arrays:
        """Keyed by the pixels, and by each network's graph, engine and precision."""
        key = (read.digest, [network.identity for network in networks])
        return self._recall(read.scan.files[0], key, lambda: run(read.pixels()))

    def about(self, scan: Scan, question: object, answer: Callable[[], Arrays]) -> Arrays:
        geometry = (scan.step_mm, scan.lateral_mm, scan.centre_mm) if isinstance(scan, Volume) else None
        as_selected = scan.modality, scan.eye, [frame.number for frame in scan.frames], geometry
        return self.about_files(scan.files, (as_selected, question), answer)

    def about_files(
        self, files: Sequence[DicomFile], question: object, answer: Callable[[], Arrays]
    ) -> Arrays:
        """Keyed by the question's `repr`, and by each file as it now is."""
        return self._recall(files[0], ([_identity(file) for file in files], question), answer)

    def _recall(self, file: DicomFile, key: object, work_out: Callable[[], Arrays]) -> Arrays:
        name = hashlib.sha256(repr((__version__, key)).encode()).hexdigest()
        folder = self._folder(file)
        try:
            with np.load(io.BytesIO(self._read(folder, name)), allow_pickle=False) as arrays:
                entry = dict(arrays)
        except (KeyError, OSError, EOFError, ValueError, BadZipFile):  # absent, or torn by a power cut
            try:
                entry = work_out()
            except UnusableScanError as error:
                entry = {"unusable": np.array(str(error))}
            content = io.BytesIO()
            np.savez(content, allow_pickle=False, **entry)
            self._write(folder, name, content.getvalue())
        if "unusable" in entry:
            raise UnusableScanError(entry["unusable"].item())
        return entry

    def _folder(self, file: DicomFile) -> Path | None:
        study = file.path.absolute().parent
        return study / CACHE_NAME if self._spool and study.is_relative_to(self._spool) else None

    def _read(self, folder: Path | None, name: str) -> bytes:
        if folder:
            return (folder / name).read_bytes()
        with self._lock:
            return self._memory[name]

    def _write(self, folder: Path | None, name: str, content: bytes) -> None:
        if folder is None:
            with self._lock:
                self._memory[name] = content
            return
        with suppress(OSError):  # a full disk costs only time, and an erased study must stay erased
            folder.mkdir(mode=0o700, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
                draft.write(content)
            Path(draft.name).replace(folder / name)


def _identity(file: DicomFile) -> tuple[str, str, int, int]:
    status = file.path.stat()
    return file.uid, str(file.path), status.st_size, status.st_mtime_ns
