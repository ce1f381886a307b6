"""Finding where in an EHR a report belongs: the one patient, and that patient's order and encounter."""

from datetime import date, timedelta

from retinode.errors import HoldError
from retinode.identity import Patient, Study
from retinode.peers.fhir import FhirServer, Json, has_identifier, token
from retinode.reporting.fhir.datatypes import iso_date
from retinode.settings.ehr import FhirServerDestination

PERMISSIONS = {"Patient": "rs", "ServiceRequest": "rs"}
VOID_STATUSES = ("entered-in-error", "revoked", "cancelled")
NOBODY = "RETINODE-CHECK"  # an ID to search for when only the search is being tried


def check_identifiable(patient: Patient, name: str) -> None:
    if not patient.issuer:
        raise HoldError(f"{name} needs the issuer of the patient ID, and the images name none. Set issuer.")
    if not iso_date(patient.birth_date):
        raise HoldError(f"The images have no birth date to check against {name}. Add it in PACS and resend.")


def verified_patient(server: FhirServer, destination: FhirServerDestination, patient: Patient) -> str:
    """A reference to the only Patient with this issuer's ID, who must have the images' birth date."""
    name = destination.name
    check_identifiable(patient, name)
    if patient.issuer not in destination.patient_id_systems:
        raise HoldError(f"The issuer of the patient ID is not in the patient_id_systems of {name}.")
    matches = server.find("Patient", destination.patient_id_systems[patient.issuer], patient.id)
    if len(matches) != 1:
        raise HoldError(f"{name} has {'several patients' if matches else 'no patient'} with the study's ID.")
    (match,) = matches
    if match.get("active") is False or any(
        link.get("type") == "replaced-by" for link in match.get("link", ())
    ):
        raise HoldError(f"The patient's record in {name} is inactive, or was merged into another.")
    if match.get("birthDate") != iso_date(patient.birth_date):
        doubt = "another birth date than the images" if "birthDate" in match else "no birth date"
        raise HoldError(f"The patient with the study's ID in {name} has {doubt}.")
    return f"Patient/{match['id']}"


def is_about(server: FhirServer, resource: Json, patient: str) -> bool:
    """A reference may be absolute or name a version. Another server's Patient/1 is someone else."""
    target = resource.get("subject", {}).get("reference", "").split("/_history/")[0]
    return target in (patient, f"{server.peer.url}/{patient}")


def _live_and_about(server: FhirServer, found: list[Json], patient: str) -> list[Json]:
    live = (resource for resource in found if resource.get("status") not in VOID_STATUSES)
    return [resource for resource in live if is_about(server, resource, patient)]


def order(server: FhirServer, destination: FhirServerDestination, patient: str, study: Study) -> Json | None:
    """This patient's only ServiceRequest with the study's accession number."""
    system, number = destination.accession_system, study.accession_number
    if not number:
        return None
    try:
        found = server.search("ServiceRequest", {"patient": patient, "identifier": token(system, number)})
    except HoldError:
        if system:
            raise
        return None  # nothing says that this server has orders, or shows them to Retinode
    orders = [
        each for each in _live_and_about(server, found, patient) if has_identifier(each, system, number)
    ]
    return orders[0] if len(orders) == 1 else None


def encounter_on_the_day(server: FhirServer, patient: str, study: Study) -> Json:
    """A reference to the patient's only Encounter on the study's day."""
    if not (day := iso_date(study.date)):
        raise HoldError(f"{server.peer.name} needs an encounter, and the study has no date to find it by.")
    # Wider than the day, since the server's zone may not be the clinic's.
    before, after = (date.fromisoformat(day) + timedelta(days=days) for days in (-1, 1))
    found = server.search("Encounter", {"patient": patient, "date": [f"ge{before}", f"le{after}"]})
    encounters = [each for each in _live_and_about(server, found, patient) if _spans(each, day)]
    if len(encounters) != 1:
        raise HoldError(
            f"{server.peer.name} needs an encounter, no order names one, and the patient has "
            f"{'several' if encounters else 'none'} on the study's day."
        )
    return {"reference": f"Encounter/{encounters[0]['id']}"}


def _spans(encounter: Json, day: str) -> bool:
    """One that was never closed counts only on its first day."""
    period = encounter.get("period", {})
    start = period.get("start", "")[:10]
    return bool(start and start <= day <= period.get("end", start)[:10])


def try_searches(server: FhirServer, destination: FhirServerDestination) -> None:
    for system in destination.patient_id_systems.values():
        server.find("Patient", system, NOBODY)
