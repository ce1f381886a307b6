"""Medplum's FHIR router as the EHR. It has no rollback, and its identifier search ignores case."""

from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date

import httpx

from retinode.settings.ehr import FhirDestination
from tests.support.node import node

SYSTEM = "urn:oid:2.999.1"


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

    def read(self, reference):
        return self.http.get(reference).raise_for_status().json()

    def resources(self, resource_type, **search):
        found = self.http.get(resource_type, params={"_count": 1000, **search}).raise_for_status().json()
        return [entry["resource"] for entry in found.get("entry", ())]

    def clear(self):
        self.http.delete("").raise_for_status()


@contextmanager
def medplum(issuer="HOSPITAL", *, port=0, token=None):
    """An empty server, whose destination knows the issuer's patient IDs under SYSTEM."""
    with node("server.mjs", str(port), token or "") as process:
        url = f"http://127.0.0.1:{int(process.stdout.readline())}"
        destination = FhirDestination(
            name="ehr", kind="fhir", url=url, patient_id_systems={issuer: SYSTEM}, token=token
        )
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60) as http:
            yield Medplum(destination, http)
