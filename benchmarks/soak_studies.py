"""The soak's studies: the smallest that are really analysed, each of a patient who is easy to search for."""

import re
from pathlib import Path

from pydicom.uid import generate_uid

from retinode.identity import Patient
from retinode.imaging.phantoms import Phantom, make_study

BIRTH_DATE = "19610203"
PATIENT_DATA = re.compile(rf"SOAK-ID|Soakname|\b{BIRTH_DATE}\b|1961-02-03")
BOTH_EYES_EVERY = 10


def patient_of(number: int) -> Patient:
    return Patient(id=f"SOAK-ID-{number}", issuer="HOSPITAL", birth_date=BIRTH_DATE)


def write_studies(folder: Path, count: int) -> list[list[Path]]:
    """One healthy FAF each. Some have a second, which may reach another listener or come after the report."""
    folder.mkdir(parents=True)
    eyes = list(make_study(Phantom(0), modalities=["faf"]).values())
    studies = []
    for number in range(count):
        paths = []
        for eye, image in enumerate(eyes if number % BOTH_EYES_EVERY == 0 else eyes[:1]):
            image.PatientID, image.PatientBirthDate = patient_of(number).id, BIRTH_DATE
            image.PatientName = f"Soakname^Number{number}"
            image.StudyInstanceUID = generate_uid(entropy_srcs=[f"study {number}"])
            image.SeriesInstanceUID = generate_uid(entropy_srcs=[f"series {number} {eye}"])
            image.SOPInstanceUID = generate_uid(entropy_srcs=[f"image {number} {eye}"])
            paths.append(folder / f"{number}-{eye}.dcm")
            image.save_as(paths[-1], enforce_file_format=True)
        studies.append(paths)
    return studies
