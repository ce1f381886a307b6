"""A PACS and an EHR on loopback that keep what they get, so that the demonstration needs only Python."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from threading import Thread
from typing import Any
from urllib.parse import parse_qs

from pydicom import Dataset, dcmread
from pynetdicom import AE, AllStoragePresentationContexts, evt

from retinode.identity import Patient
from retinode.peers.fhir import FHIR_JSON, Json, token
from retinode.reporting.fhir.datatypes import iso_date, pruned
from retinode.settings.ehr import FhirDestination
from retinode.settings.pacs import DicomDestination

LOOPBACK = "127.0.0.1"
EXAMPLE_OID = "urn:oid:2.999"  # the arc that ITU-T X.660 keeps for examples


@dataclass(frozen=True)
class Pacs:
    destination: DicomDestination
    files: dict[str, bytes]  # by SOP Instance UID

    @property
    def instances(self) -> list[Dataset]:
        return [dcmread(BytesIO(file)) for file in list(self.files.values())]


@contextmanager
def pacs_stand_in(name: str = "pacs") -> Iterator[Pacs]:
    files: dict[str, bytes] = {}

    def keep(event: evt.Event) -> int:
        files[event.dataset.SOPInstanceUID] = event.encoded_dataset()
        return 0

    entity = AE("PACS")
    entity.supported_contexts = AllStoragePresentationContexts
    server = entity.start_server((LOOPBACK, 0), block=False, evt_handlers=[(evt.EVT_C_STORE, keep)])
    assert server is not None
    try:
        port = server.server_address[1]
        yield Pacs(
            DicomDestination(name=name, kind="dicom", host=LOOPBACK, port=port, ae_title="PACS"), files
        )
    finally:
        entity.shutdown()


@dataclass(frozen=True)
class Ehr:
    destination: FhirDestination
    stored: dict[str, Json]  # by reference, such as "Patient/1"
    transactions: list[Json] = field(default_factory=list)

    def resources(self, resource_type: str) -> list[Json]:
        return [found for found in list(self.stored.values()) if found["resourceType"] == resource_type]

    def search(self, resource_type: str, sought: str) -> Json:
        matches = [
            {"resource": resource}
            for resource in self.resources(resource_type)
            for identifier in resource.get("identifier", ())
            if sought == token(identifier.get("system"), identifier["value"])
        ]
        return {"resourceType": "Bundle", "type": "searchset", "entry": matches}

    def transact(self, text: str) -> Json:
        bundle = json.loads(text)
        for entry in bundle["entry"]:
            text = text.replace(f'"{entry["fullUrl"]}"', f'"{entry["request"]["url"]}"')
        entries = json.loads(text)["entry"]
        self.stored.update({entry["request"]["url"]: entry["resource"] for entry in entries})
        self.transactions.append(bundle)
        results = [{"response": {"status": "200 OK"}} for _ in entries]
        return {"resourceType": "Bundle", "type": "transaction-response", "entry": results}


class _EhrHandler(BaseHTTPRequestHandler):
    def __init__(self, ehr: Ehr, *arguments: Any) -> None:
        self.ehr = ehr
        super().__init__(*arguments)

    def do_GET(self) -> None:
        self._answer(self.ehr.stored.get(self.path.lstrip("/")))

    def do_POST(self) -> None:
        text = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path.endswith("/_search"):
            self._answer(self.ehr.search(self.path.split("/")[1], parse_qs(text)["identifier"][0]))
        else:
            self._answer(self.ehr.transact(text))

    def _answer(self, resource: Json | None) -> None:
        self.send_response(HTTPStatus.OK if resource else HTTPStatus.NOT_FOUND)
        self.send_header("Content-Type", FHIR_JSON)
        self.end_headers()
        if resource:
            self.wfile.write(json.dumps(pruned(resource)).encode())

    def log_message(self, format: str, *args: Any) -> None:
        """Requests would clutter the demonstration's output."""


@contextmanager
def ehr_stand_in(patients: Iterable[Patient], name: str = "ehr") -> Iterator[Ehr]:
    """A FHIR server that knows these patients, each of whom needs an issuer and a birth date."""
    systems: dict[str, str] = {}
    stored = {}
    for number, patient in enumerate(patients, start=1):
        system = systems.setdefault(patient.issuer, f"{EXAMPLE_OID}.{number}")
        stored[f"Patient/{number}"] = {
            "resourceType": "Patient",
            "id": str(number),
            "identifier": [{"system": system, "value": patient.id}],
            "birthDate": iso_date(patient.birth_date),
        }
    with ThreadingHTTPServer((LOOPBACK, 0), _EhrHandler) as server:
        url = f"http://{LOOPBACK}:{server.server_port}"
        ehr = Ehr(FhirDestination(name=name, kind="fhir", url=url, patient_id_systems=systems), stored)
        server.RequestHandlerClass = partial(_EhrHandler, ehr)
        Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        try:
            yield ehr
        finally:
            server.shutdown()
