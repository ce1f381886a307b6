"""Medplum's FHIR router as the EHR. It has no rollback, and its identifier search ignores case."""

from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date

import httpx
from pydantic import TypeAdapter

from retinode.settings.destinations import Destination
from retinode.settings.ehr import FhirDestination
from tests.support.node import node
from tests.support.scripted_http import response

SYSTEM = "urn:oid:2.999.1"
ACCESSIONS = "urn:oid:2.999.9"
PASSED_ON = ("Content-Type", "If-None-Exist")


@dataclass(frozen=True)
class Medplum:
    destination: FhirDestination
    http: httpx.Client

    def create(self, resource):
        return self.http.post(resource["resourceType"], json=resource).raise_for_status().json()

    def update(self, resource):
        self.http.put(f"{resource['resourceType']}/{resource['id']}", json=resource).raise_for_status()

    def add_patient(self, patient, system=SYSTEM, **fields):
        """Register a retinode.identity.Patient, and return the reference to it."""
        resource = {"resourceType": "Patient", "identifier": [{"system": system, "value": patient.id}]}
        if patient.birth_date:
            resource["birthDate"] = date.fromisoformat(patient.birth_date).isoformat()
        return f"Patient/{self.create(resource | fields)['id']}"

    def add_order(self, subject, accession_number, system=ACCESSIONS, **fields):
        order = {"resourceType": "ServiceRequest", "status": "active", "intent": "order"}
        order |= {
            "subject": {"reference": subject},
            "identifier": [{"system": system, "value": accession_number}],
        }
        return f"ServiceRequest/{self.create(order | fields)['id']}"

    def add_encounter(self, subject, status="finished", **period):
        encounter = {
            "resourceType": "Encounter",
            "status": status,
            "class": {"code": "AMB"},
            "period": period,
        }
        return f"Encounter/{self.create(encounter | {'subject': {'reference': subject}})['id']}"

    def read(self, reference):
        return self.http.get(reference).raise_for_status().json()

    def resources(self, resource_type, **search):
        found = self.http.get(resource_type, params={"_count": 1000, **search}).raise_for_status().json()
        return [entry["resource"] for entry in found.get("entry", ())]

    def clear(self):
        self.http.delete("").raise_for_status()

    def relay(self, request):
        """For a scripted server in front of this one: the answer to a request that it passes on."""
        kept = {name: request.headers[name] for name in PASSED_ON if name in request.headers}
        answer = self.http.request(request.method, request.path, content=request.body, headers=kept)
        return [response(answer.status_code, answer.content)]

    def as_kind(self, kind="fhir", **settings):
        """Its destination with other settings."""
        shared = self.destination.model_dump(exclude={"writes"})
        return TypeAdapter(Destination).validate_python(shared | {"kind": kind, **settings})


@contextmanager
def medplum(issuer="HOSPITAL", *, port=0, token=None):
    """An empty server, whose destination knows the issuer's patient IDs under SYSTEM. `token` is a Secret."""
    with node("server.mjs", str(port), token.read() if token else "") as process:
        url = f"http://127.0.0.1:{int(process.stdout.readline())}"
        destination = FhirDestination(
            name="ehr", kind="fhir", url=url, patient_id_systems={issuer: SYSTEM}, token=token
        )
        headers = {"Authorization": f"Bearer {token.read()}"} if token else {}
        with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60) as http:
            yield Medplum(destination, http)
