"""A phantom study through the real node, over loopback, to a PACS and an EHR stand-in."""

import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from pydicom import Dataset

from retinode.errors import RetinodeError
from retinode.identity import Patient
from retinode.imaging.phantoms import Phantom, make_study
from retinode.peers import dicom
from retinode.reporting.report import Report
from retinode.service import accounts
from retinode.service.audit import Actor
from retinode.service.node import running
from retinode.service.overview import list_studies, stored_report
from retinode.service.stand_ins import LOOPBACK, ehr_stand_in, pacs_stand_in
from retinode.service.standing import Status
from retinode.settings.console import ConsoleSettings
from retinode.settings.listener import ListenerSettings
from retinode.settings.node import Settings
from retinode.settings.pacs import DicomDestination
from retinode.store.console_tables import Access
from retinode.store.database import Store

PHANTOM = Phantom(seed=0, gene="ABCA4", mactel_severity=2.5)
ROUTE = "RETINODE_ALL"
ISSUER = "DEMO"
TIMEOUT_SECONDS = 120
ACCOUNT = "demo"
# For the console: what each shows, its route, and its visits. The EHR does not know the last.
OTHERS = (
    ("MacTel trend", "RETINODE_MACTEL", [Phantom(1, mactel_severity=1.2 + n, visit=n) for n in range(3)]),
    ("Look-alike", "RETINODE", [Phantom(2, lookalike=True, visit=3)]),
    ("Known IRD", "RETINODE_IRD", [Phantom(3, gene="USH2A", visit=3)]),
    ("Not in the EHR", "RETINODE", [Phantom(4, gene="BEST1", visit=3)]),
)


@dataclass(frozen=True)
class Demonstration:
    images_sent: int
    report: Report
    in_pacs: list[str]  # the SOP classes of what the stand-in now has
    in_ehr: list[str]  # likewise, the types of resource
    settings: Settings
    store: Store

    def add_account(self) -> str:
        """Returns its password, which lasts as long as the demonstration."""
        password = secrets.token_urlsafe(12)
        accounts.add(self.store, Actor.at_terminal(), ACCOUNT, Access.ADMIN, password)
        return password

    def send_others(self) -> None:
        for purpose, route, visits in OTHERS:
            for phantom in visits:
                modalities = ["faf", "ir"] if phantom.grade is None else ["ir", "oct"]
                images = list(make_study(phantom, modalities=modalities).values())
                for image in images:
                    image.PatientName = f"Phantom^{purpose}"
                _send(images, self.settings.listener.port, route)


@contextmanager
def demonstration() -> Iterator[Demonstration]:
    """Uses no configuration and leaves no data, so it cannot disturb a node on this machine."""
    images = list(make_study(PHANTOM).values())
    first = Patient.from_header(images[0], ISSUER)
    others = [first.model_copy(update={"id": f"PHANTOM-{visits[0].seed}"}) for *_, visits in OTHERS[:-1]]
    with (
        TemporaryDirectory(prefix="retinode-demo-") as data_dir,
        pacs_stand_in() as pacs,
        ehr_stand_in([first, *others]) as ehr,
    ):
        settings = Settings(
            data_dir=Path(data_dir),
            issuer=ISSUER,
            listener=ListenerSettings(port=_free_port(), quiet_seconds=0.5),
            console=ConsoleSettings(port=_free_port()),
            destinations=(pacs.destination, ehr.destination),
        )
        with running(settings) as store:
            _send(images, settings.listener.port, ROUTE)
            report = _delivered_report(store)
            yield Demonstration(
                images_sent=len(images),
                report=report,
                in_pacs=[instance.SOPClassUID.name for instance in pacs.instances],
                in_ehr=[kind for each in ehr.stored.values() if (kind := each["resourceType"]) != "Patient"],
                settings=settings,
                store=store,
            )


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as server:
        return int(server.getsockname()[1])


def _send(images: list[Dataset], port: int, route: str) -> None:
    node = DicomDestination(
        name="node", kind="dicom", host=LOOPBACK, port=port, ae_title=route, calling_ae_title="PACS"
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
    return stored_report(store, study.id, study.revisions[-1].number)
