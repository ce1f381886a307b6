"""A phantom study through the real node, over loopback, to a PACS and an EHR stand-in."""

import socket
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from pydicom import Dataset

from retinode.errors import RetinodeError
from retinode.identity import Patient
from retinode.imaging.phantoms import Phantom, make_study
from retinode.peers import dicom
from retinode.reporting.report import Report
from retinode.service.actions import find_study
from retinode.service.node import running
from retinode.service.overview import Status, list_studies
from retinode.service.stand_ins import LOOPBACK, ehr_stand_in, pacs_stand_in
from retinode.service.stored_reports import read_report
from retinode.settings.listener import ListenerSettings
from retinode.settings.node import Settings
from retinode.settings.pacs import DicomDestination
from retinode.store.database import Store

PHANTOM = Phantom(seed=0, gene="ABCA4", mactel_severity=2.5)
ROUTE = "RETINODE_ALL"
ISSUER = "DEMO"
TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class Demonstration:
    images_sent: int
    report: Report
    in_pacs: list[str]  # the SOP classes of what the stand-in now has
    in_ehr: list[str]  # likewise, the types of resource


def demonstrate() -> Demonstration:
    """Uses no configuration and leaves no data, so it cannot disturb a node on this machine."""
    images = list(make_study(PHANTOM).values())
    with (
        TemporaryDirectory(prefix="retinode-demo-") as data_dir,
        pacs_stand_in() as pacs,
        ehr_stand_in([Patient.from_header(images[0], ISSUER)]) as ehr,
    ):
        settings = Settings(
            data_dir=Path(data_dir),
            issuer=ISSUER,
            listener=ListenerSettings(port=_free_port(), quiet_seconds=0.5),
            destinations=(pacs.destination, ehr.destination),
        )
        with running(settings) as store:
            _send(images, settings.listener.port)
            report = _delivered_report(store)
        return Demonstration(
            images_sent=len(images),
            report=report,
            in_pacs=[instance.SOPClassUID.name for instance in pacs.instances],
            in_ehr=[kind for each in ehr.stored.values() if (kind := each["resourceType"]) != "Patient"],
        )


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as server:
        return int(server.getsockname()[1])


def _send(images: list[Dataset], port: int) -> None:
    node = DicomDestination(
        name="node", kind="dicom", host=LOOPBACK, port=port, ae_title=ROUTE, calling_ae_title="PACS"
    )
    with dicom.associate(node, {image.SOPClassUID for image in images}) as association:
        for image in images:
            dicom.store(association, image)


def _delivered_report(store: Store) -> Report:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while (study := list_studies(store)[0]).status == Status.QUEUED and time.monotonic() < deadline:
        time.sleep(0.1)
    if study.status != Status.SENT:
        raise RetinodeError(f"The phantom's study was not delivered: it is {study.status}. {study.reason}")
    with store.reading() as session:
        return read_report(store.spool, find_study(session, study.uid).revisions[-1])
