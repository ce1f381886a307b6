"""A subfolder for each revision, which appears whole by one rename. Names hold nothing that a user typed."""

import errno
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from retinode.errors import HoldError, PassingFaultError, UnconfirmedError
from retinode.reporting import wording
from retinode.reporting.fhir import naming
from retinode.reporting.fhir.datatypes import iso_date
from retinode.reporting.report import Format, Outgoing, Report
from retinode.settings.folder import FileKind, FolderDestination
from retinode.store.spool import sync_file, sync_folder

FILES: dict[FileKind, Format] = {
    "pdf": Format.PDF,
    "findings": Format.FINDINGS,
    "sr": Format.SR,
    "dicom-pdf": Format.ENCAPSULATED_PDF,
    "fhir": Format.FHIR,
}
INDEX = "index.json"


def send(destination: FolderDestination, outgoing: Outgoing) -> None:
    outgoing.set_in_doubt(outgoing.in_doubt)  # if it fails before the rename, it adds nothing to withdraw
    report = outgoing.report
    with _available(destination) as root:
        folder = root / _name(report)
        if _notice(folder).exists():
            raise HoldError(f"This report was withdrawn from {destination.name}.")
        if folder.exists():
            return
        if outgoing.in_doubt and not _staging(folder).exists():  # so the rename was probably made
            raise UnconfirmedError(
                f"The report was being put in {destination.name}, and is no longer there. "
                "Resend it only if whatever collects from that folder does not have it."
            )
        outgoing.set_in_doubt(False)
        files: dict[str, bytes] = {
            FILES[kind]: outgoing.files[FILES[kind]] for kind in sorted(destination.files)
        }
        about = {
            "status": "preliminary",
            "notice": wording.marked(report.findings, wording.AI_NOTICE),
            "reviewer": outgoing.reviewer,
            "replaces": outgoing.replaces and _name(outgoing.replaces),
            "files": list(files),
        }
        with ExitStack() as on_failure:  # no retry may come to clear the patient's files away
            on_failure.callback(shutil.rmtree, _staging(folder), ignore_errors=True)
            _stage(folder, files | _index(report, about))
            outgoing.set_in_doubt(True)
            on_failure.pop_all()
        _publish(folder)


def retract(destination: FolderDestination, outgoing: Outgoing) -> None:
    """A notice for whatever has collected the report, and the removal of what is still there."""
    report = outgoing.report
    with _available(destination) as root:
        folder = root / _name(report)
        if not (notice := _notice(folder)).exists():
            about = {"status": "withdrawn", "notice": wording.retraction(report), "withdraws": folder.name}
            _stage(notice, _index(report, about))
            _publish(notice)
        for place in (folder, _staging(folder)):
            for name in (INDEX, *FILES.values()):
                (place / name).unlink(missing_ok=True)
            with suppress(OSError):  # it is gone, or someone has put files of their own in it
                place.rmdir()


def probe(destination: FolderDestination) -> None:
    with _available(destination) as root, TemporaryDirectory(prefix=".", dir=root) as trial:
        Path(trial, INDEX).write_text("{}")


@contextmanager
def _available(destination: FolderDestination) -> Iterator[Path]:
    """It is never created: a share that is not mounted would fill the local disk, with nobody collecting."""
    name, path = destination.name, destination.path
    try:
        if not path.is_dir():
            raise PassingFaultError(f"{name} needs the folder {path}. Create it, or mount its share.")
        yield path
    except OSError as error:
        is_refusal = error.errno in (errno.EACCES, errno.EPERM, errno.EROFS)
        fault = HoldError if is_refusal else PassingFaultError
        raise fault(f"{name} cannot write to {path}: {error.strerror}.") from None


def _name(report: Report) -> str:
    """A study's revisions sort together. Under another patient, the same study has another name."""
    study = naming.resource_id(report, "folder").replace("-", "")[:16]
    return f"{iso_date(report.study.date) or 'undated'}_{study}_r{report.revision}_{report.uids.sr[-6:]}"


def _notice(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}_withdrawn")


def _staging(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}")


def _index(report: Report, about: Mapping[str, object]) -> dict[str, bytes]:
    index = {**about, **report.model_dump(mode="json", include={"revision", "created", "patient", "study"})}
    return {INDEX: json.dumps(index, indent=2, ensure_ascii=False).encode()}


def _stage(folder: Path, files: Mapping[str, bytes]) -> None:
    staging = _staging(folder)
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    for name, content in files.items():
        with (staging / name).open("xb") as file:
            file.write(content)
            sync_file(file)
    sync_folder(staging)


def _publish(folder: Path) -> None:
    _staging(folder).rename(folder)
    sync_folder(folder.parent)
