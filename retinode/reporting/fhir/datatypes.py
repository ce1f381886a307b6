"""FHIR R4 datatypes as plain JSON, and the code systems that they draw on."""

from contextlib import suppress
from datetime import date
from typing import Any
from uuid import UUID

from retinode.peers.fhir import Json
from retinode.reporting.codes import LocalCode

NAMESPACE = UUID("4a1e9e12-c2e1-4c9e-9962-8f6015f77cc0")  # resource IDs derive from it, so it never changes
LOCAL_CODES = f"urn:oid:2.25.{NAMESPACE.int}"  # a UUID as an OID needs no registration (ITU-T X.667)
LOCAL_IDS = f"{LOCAL_CODES}.1"
DICOM_UID = "urn:dicom:uid"
HGNC = "http://www.genenames.org"
LOINC = "http://loinc.org"
SNOMED = "http://snomed.info/sct"
TERMINOLOGY = "http://terminology.hl7.org/CodeSystem"
UCUM = "http://unitsofmeasure.org"

FINEST_SCORE = 0.0001


def coding(system: str, code: str, display: str = "") -> Json:
    return {"system": system, "code": code, "display": display}


def concept(system: str, code: str, display: str = "", text: str = "") -> Json:
    return {"coding": [coding(system, code, display)], "text": text}


def local(code: LocalCode, text: str = "") -> Json:
    return concept(LOCAL_CODES, code.code, code.meaning, text or code.meaning)


def quantity(value: float, unit: str = "1") -> Json:
    return {"value": value, "system": UCUM, "code": unit}


def score(value: float) -> Json:
    """Never rounded to 0 or 1, which would claim certainty."""
    if value < FINEST_SCORE:
        return quantity(FINEST_SCORE) | {"comparator": "<"}
    if value > 1 - FINEST_SCORE:
        return quantity(1 - FINEST_SCORE) | {"comparator": ">"}
    return quantity(round(value, 4))


def dicom_identifier(uid: str) -> Json:
    return {"system": DICOM_UID, "value": f"urn:oid:{uid}"}


def iso_date(dicom_date: str) -> str:
    """Empty if there is no such date. Older equipment writes 1970.01.31 (PS3.5 table 6.2-1)."""
    with suppress(ValueError):
        return date.fromisoformat(dicom_date.replace(".", "")).isoformat()
    return ""


def pruned(value: Any) -> Any:
    """FHIR's JSON allows no null and no empty string, array or object."""
    empty: tuple[object, ...] = (None, "", [], {})
    if isinstance(value, dict):
        return {key: kept for key, item in value.items() if (kept := pruned(item)) not in empty}
    if isinstance(value, list):
        return [kept for item in value if (kept := pruned(item)) not in empty]
    return value
