"""Finding the one patient in an EHR whom a report is about."""

from retinode.errors import HoldError
from retinode.identity import Patient
from retinode.peers.fhir import FhirServer
from retinode.reporting.fhir.datatypes import iso_date
from retinode.settings.ehr import FhirDestination


def verified_patient(server: FhirServer, destination: FhirDestination, patient: Patient) -> str:
    """A reference to the only Patient with this issuer's ID, who must have the images' birth date."""
    name = destination.name
    if not patient.issuer:
        raise HoldError(f"{name} needs the issuer of the patient ID, and the images name none. Set issuer.")
    if patient.issuer not in destination.patient_id_systems:
        raise HoldError(f"The issuer of the patient ID is not in the patient_id_systems of {name}.")
    if not (birth_date := iso_date(patient.birth_date)):
        raise HoldError(f"The images have no birth date to check against {name}. Add it in PACS and resend.")
    matches = server.find("Patient", destination.patient_id_systems[patient.issuer], patient.id)
    if len(matches) != 1:
        raise HoldError(f"{name} has {'several patients' if matches else 'no patient'} with the study's ID.")
    (match,) = matches
    if match.get("active") is False or any(
        link.get("type") == "replaced-by" for link in match.get("link", ())
    ):
        raise HoldError(f"The patient's record in {name} is inactive, or was merged into another.")
    if match.get("birthDate") != birth_date:
        doubt = "another birth date than the images" if "birthDate" in match else "no birth date"
        raise HoldError(f"The patient with the study's ID in {name} has {doubt}.")
    return f"Patient/{match['id']}"
