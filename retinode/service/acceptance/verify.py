"""A phantom's round trip through the live node and PACS."""

import secrets
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from pydicom import Dataset, dcmread

from retinode import __version__
from retinode.errors import HoldError, PassingFaultError, RetinodeError
from retinode.imaging.phantoms import Phantom, make_study
from retinode.peers import dicom, dicomweb, http, query_retrieve
from retinode.reporting.delivery.objects import decoded, report_files
from retinode.reporting.report import Format, Outgoing
from retinode.service import actions
from retinode.service.acceptance.check import own_listener
from retinode.service.acceptance.results import Result, Verdict, attempt
from retinode.service.acceptance.validators import VALIDATORS
from retinode.service.ledger import VERIFICATION_ID_PREFIX
from retinode.service.overview import Status, StudyHistory, study_history
from retinode.service.stored_reports import read_report
from retinode.settings.node import Settings
from retinode.settings.pacs import DicomDestination, PacsDestination
from retinode.store.database import Store


@dataclass
class RoundTrip:
    settings: Settings
    store: Store
    pacs: PacsDestination
    out: Path
    route: str
    is_routed: bool  # by PACS, rather than sent to the node from here
    timeout_seconds: float
    images: list[Dataset] = field(init=False)

    def __post_init__(self) -> None:
        phantom = Phantom(secrets.randbelow(10**6), gene="ABCA4", mactel_severity=2.5)
        started = datetime.now().astimezone()
        patient_id = f"{VERIFICATION_ID_PREFIX}{started:%y%m%d}-{phantom.seed}"
        self.images = list(make_study(phantom, patient_id=patient_id, date=started.date()).values())

    def run(self) -> Iterator[Result]:
        steps = {f"Phantom into {self.pacs.name}": self._store_in_pacs}
        if not self.is_routed:
            steps["Phantom into the node"] = self._send_to_node
        steps["Analysis and delivery"] = self._await_report
        for subject, step in steps.items():
            yield (result := attempt(subject, step))
            if result.verdict is Verdict.FAILED:
                return
        yield self._fetch_back()
        yield from _validate(self.out)

    def _store_in_pacs(self) -> str:
        if not self.pacs.objects:
            raise RetinodeError(
                "It is only queried, so nothing was stored. Give --pacs one that takes reports."
            )
        if self.settings.is_shadowed(self.pacs.name):
            raise RetinodeError("It is in shadow mode, so nothing was stored. End that to test delivery.")
        store_images(self.pacs, self.images)
        return f"Patient ID {self.images[0].PatientID}, study {self.images[0].StudyInstanceUID}."

    def _send_to_node(self) -> str:
        try:
            store_images(own_listener(self.settings, self.route), self.images)
        except RetinodeError as error:
            raise RetinodeError(f"{error} Start the node, or use --routed if only PACS may send.") from None
        return f"{len(self.images)} images were acknowledged on {self.route}."

    def _await_report(self) -> str:
        study = self._settled_study()
        if study.status is Status.WAITING:  # a phantom is unlike the patients that a real model knows
            actions.release(self.store, study.uid, study.revisions[-1].number, "retinode verify")
            study = self._settled_study()
        deliveries = study.revisions[-1].deliveries if study.revisions else ()
        if not any(each.destination == self.pacs.name and each.state == "sent" for each in deliveries):
            raise RetinodeError(f"The study is {study.status}, and not at {self.pacs.name}. {study.reason}")
        for name in Format:
            shutil.copy(study.revisions[-1].folder / name, self.out)
        model = self._outgoing().report.findings.model
        return f"Retinode {model.software_version} with bundle {model.bundle_hash}, on {model.engine}."

    def _settled_study(self) -> StudyHistory:
        deadline = time.monotonic() + self.settings.listener.quiet_seconds + self.timeout_seconds
        fault = "The study never reached the node. Check the routing rule in PACS."
        while time.monotonic() < deadline:
            with suppress(RetinodeError):  # until its first image arrives
                study = study_history(self.store, self.images[0].StudyInstanceUID)
                if study.status is not Status.QUEUED:
                    return study
                fault = f"The study is still queued. {study.reason or 'Check that a worker is running.'}"
            time.sleep(0.25)
        raise RetinodeError(fault)

    def _outgoing(self) -> Outgoing:
        with self.store.reading() as session:
            revision = actions.find_study(session, self.images[0].StudyInstanceUID).revisions[-1]
        files = {name: (self.out / name).read_bytes() for name in Format}
        return Outgoing(read_report(self.store.spool, revision), files)

    def _fetch_back(self) -> Result:
        """Keeps PACS's copies, so that the validators judge what it really holds."""
        subject = f"Reports back from {self.pacs.name}"
        sent = {name: decoded(file) for name, file in report_files(self.pacs, self._outgoing()).items()}
        try:
            returned = {name: _retrieve(self.pacs, instance) for name, instance in sent.items()}
        except PassingFaultError as error:
            return Result(subject, Verdict.FAILED, str(error))
        except HoldError as error:
            return Result(subject, Verdict.NOT_RUN, f"{error} Look for the report in a viewer.")
        for name, file in returned.items():
            (self.out / {"sr": Format.SR, "pdf": Format.ENCAPSULATED_PDF}[name]).write_bytes(file)
        return attempt(subject, partial(_compare, sent, returned))


def store_images(peer: PacsDestination, images: Sequence[Dataset]) -> None:
    if isinstance(peer, DicomDestination):
        with dicom.associate(peer, {image.SOPClassUID for image in images}) as association:
            for image in images:
                dicom.store(association, image)
        return
    with http.connect(peer) as server:
        for image in images:
            image.save_as(file := BytesIO(), enforce_file_format=True)
            dicomweb.store(server, image, file.getvalue())


def _retrieve(pacs: PacsDestination, instance: Dataset) -> bytes:
    keys = {keyword: str(instance[keyword].value) for keyword in ("StudyInstanceUID", "SeriesInstanceUID")}
    with TemporaryDirectory() as folder:
        if isinstance(pacs, DicomDestination):
            files = list(query_retrieve.get(pacs, [keys], Path(folder)))
        else:
            with http.connect(pacs) as server:
                files = list(dicomweb.retrieve(server, keys, Path(folder)))
        for file in files:
            if dcmread(file).SOPInstanceUID == instance.SOPInstanceUID:
                return file.read_bytes()
    raise PassingFaultError(f"{pacs.name} did not return the {instance.SOPClassUID.name} that it accepted.")


def _compare(sent: dict[str, Dataset], returned: dict[str, bytes]) -> str:
    for name, instance in sent.items():
        copy = decoded(returned[name])
        for keyword in ("PatientID", "StudyInstanceUID", "ContentSequence", "EncapsulatedDocument"):
            if copy.get(keyword) != instance.get(keyword):
                raise RetinodeError(f"The {name.upper()} came back with another {keyword}.")
    return f"The {' and the '.join(map(str.upper, sent))} came back with patient and content unchanged."


def _validate(folder: Path) -> Iterator[Result]:
    for validator in VALIDATORS:
        names = [Format.SR, *([Format.ENCAPSULATED_PDF] if validator.reads_pdf_objects else [])]
        if not validator.is_installed:
            yield Result(validator.name, Verdict.NOT_RUN, "It is not installed.")
        elif errors := [error for name in names for error in validator.errors(folder / name)]:
            yield Result(validator.name, Verdict.FAILED, " ".join(errors))
        else:
            yield Result(validator.name, Verdict.PASSED, f"No error in {' or '.join(names)}.")


def write_record(results: Sequence[Result], out: Path) -> Path:
    failed = any(result.verdict is Verdict.FAILED for result in results)
    lines = [
        f"Retinode {__version__} acceptance record, {datetime.now().astimezone():%Y-%m-%d %H:%M %z}",
        f"Outcome: {'FAILED' if failed else 'passed'}",
        "",
        "This tests the interfaces with a synthetic phantom. It says nothing about accuracy on patients.",
        "Retinode is not an approved medical device.",
        "",
        *(f"{result.verdict:<8} {result.subject}: {result.detail}" for result in results),
        "",
        "Accepted by (name, date):",
    ]
    path = out / "acceptance.txt"
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path
