"""Studies as they are handed over: zip files, and media with a DICOMDIR."""

import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import BadZipFile, ZipFile

from pydicom import dcmread
from pydicom.errors import InvalidDicomError

from retinode.errors import RetinodeError
from retinode.imaging.files import files_at
from retinode.imaging.headers import MALFORMED

MAX_ZIP_ENTRIES = 100_000
MAX_ZIP_BYTES = 20 * 2**30  # unpacked


@dataclass
class Media:
    """Files that can be read, and where unpacked ones came from."""

    files: list[Path] = field(default_factory=list)
    origins: dict[Path, str] = field(default_factory=dict)

    def name_of(self, path: Path) -> str:
        name = self.origins.get(path, str(path))
        return name.encode(errors="backslashreplace").decode()  # a file's name need not be UTF-8


@contextmanager
def opened(paths: Iterable[Path]) -> Iterator[Media]:
    """The files at these paths. Zip files among them are unpacked into a private folder for the block."""
    media = Media()
    with TemporaryDirectory(prefix="retinode-") as scratch:
        for path in paths:
            is_index = path.name.upper() == "DICOMDIR" and path.is_file()
            for file in _indexed(path) if is_index else files_at(path):
                if file.suffix.lower() == ".zip":
                    _unpack(file, Path(scratch), media)
                else:
                    media.files.append(file)
        yield media


def _indexed(dicomdir: Path) -> list[Path]:
    """A disc's names are in capitals, but may be mounted in lower case or with a version number."""
    on_media = {
        _as_on_disc(file.relative_to(dicomdir.parent).parts): file for file in files_at(dicomdir.parent)
    }
    try:
        ids = [
            record["ReferencedFileID"]
            for record in dcmread(dicomdir).DirectoryRecordSequence
            if "ReferencedFileID" in record
        ]
        wanted = [_as_on_disc(each.value if each.VM > 1 else [each.value]) for each in ids]
    except (InvalidDicomError, *MALFORMED):
        raise RetinodeError(f"{dicomdir} is damaged. Name its folder instead.") from None
    if missing := [name for name in wanted if name not in on_media]:
        raise RetinodeError(
            f"{dicomdir} lists {len(missing)} file(s) that are not there, such as {missing[0]}. "
            "Copy the whole of the media, or name its folder to use what there is."
        )
    return [on_media[name] for name in wanted]


def _as_on_disc(parts: Iterable[str]) -> str:
    return "/".join(parts).upper().removesuffix(";1").rstrip(".")


def _unpack(path: Path, scratch: Path, media: Media) -> None:
    try:
        with ZipFile(path) as archive:
            entries = [entry for entry in archive.infolist() if not entry.is_dir()]
            # zipfile never reads past an entry's stated size, so this sum binds.
            size = sum(entry.file_size for entry in entries)
            if len(entries) > MAX_ZIP_ENTRIES or size > MAX_ZIP_BYTES:
                raise RetinodeError(
                    f"{path} holds more than {MAX_ZIP_ENTRIES} files or {MAX_ZIP_BYTES // 2**30} GiB. "
                    "Unpack it, and name the folder."
                )
            if size > shutil.disk_usage(scratch).free:
                raise RetinodeError(f"{path} is too large to unpack in {scratch.parent}. Set TMPDIR.")
            for entry in entries:
                file = scratch / f"{len(media.origins):06}"  # never the entry's own name
                with archive.open(entry) as packed, file.open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
                media.files.append(file)
                media.origins[file] = f"{path}/{entry.filename}"
    except (BadZipFile, zlib.error, EOFError):
        raise RetinodeError(f"{path} is a damaged or incomplete zip file.") from None
    except (RuntimeError, NotImplementedError):
        raise RetinodeError(f"{path} has a password or an unusual compression. Unpack it first.") from None
