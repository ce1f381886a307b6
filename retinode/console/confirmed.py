"""Confirmed genes as they are typed, and the confirmed cohort as it is exported."""

import io
import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

from retinode.errors import RetinodeError
from retinode.service.confirmations import COHORT_COLUMNS, Cohort
from retinode.sheets import write_csv
from retinode.store.spool import make_private_folder
from retinode.training.cohort.labels import LabelError, gene_symbol

TABLE_NAME = "cohort.csv"


def read_gene(text: str) -> str:
    """As training would read it: in any letter case, and by a previous symbol too."""
    try:
        return gene_symbol(text.strip()) or text
    except LabelError as error:
        raise RetinodeError(str(error)) from None


def save_cohort(cohort: Cohort, folder: Path) -> Path:
    """Copies, not links, so that the cohort outlives the node's retention and cannot alter its images."""
    for name, source in cohort.files.items():
        make_private_folder((folder / name).parent)
        shutil.copy(source, folder / name)
    return _write_table(cohort, folder)


def zipped_cohort(cohort: Cohort) -> Iterator[bytes]:
    """A file at a time, since a cohort may not fit in memory."""
    pipe = _Pipe()
    with ZipFile(pipe, "w") as archive, TemporaryDirectory() as folder:
        archive.write(_write_table(cohort, Path(folder)), TABLE_NAME)
        for name, source in cohort.files.items():
            archive.write(source, name)
            yield pipe.drain()
    yield pipe.drain()


def _write_table(cohort: Cohort, folder: Path) -> Path:
    path = folder / TABLE_NAME
    path.touch(mode=0o600)
    write_csv(path, COHORT_COLUMNS, cohort.rows)
    return path


class _Pipe(io.BytesIO):
    def tell(self) -> int:
        raise io.UnsupportedOperation  # so that zipfile never goes back

    def drain(self) -> bytes:
        written = self.getvalue()
        self.seek(0)
        self.truncate()
        return written
