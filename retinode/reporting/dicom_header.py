"""What the SR and the Encapsulated PDF say alike: whose they are, who made them, and when."""

from io import BytesIO

from pydicom import DataElement, Dataset
from pydicom.config import IGNORE, RAISE
from pydicom.datadict import dictionary_VR
from pydicom.valuerep import DA, TM, validate_value

from retinode.reporting import wording
from retinode.reporting.report import MANUFACTURER, Report


def encode(dataset: Dataset, report: Report) -> bytes:
    """Complete a document's header, and give it as a DICOM file.

    highdicom is never shown the identity: it raises on odd values, and logs the names that it doubts.
    """
    for keyword, value in (_identity(report) | _origin(report)).items():
        dataset.add(DataElement(keyword, dictionary_VR(keyword), value, validation_mode=IGNORE))
    file = BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def _identity(report: Report) -> dict[str, str]:
    """The ID and its issuer are never altered. Any other value that DICOM forbids is left empty."""
    patient, study = report.patient, report.study
    details = {
        "PatientName": patient.name,
        "PatientBirthDate": patient.birth_date,
        "PatientSex": patient.sex if patient.sex in ("F", "M", "O") else "",
        "StudyDate": study.date,
        "StudyTime": study.time,
        "StudyID": study.id,
        "AccessionNumber": study.accession_number,
        "StudyDescription": study.description,
        "ReferringPhysicianName": study.referring_physician,
    }
    return {
        "PatientID": patient.id,
        # A PACS that heeds issuers would file a report that adds one under a second patient.
        **({"IssuerOfPatientID": patient.issuer} if patient.issuer and report.issuer_in_images else {}),
        **({"QualityControlSubject": "YES"} if patient.is_phantom else {}),
        **{key: value if _is_valid(dictionary_VR(key), value) else "" for key, value in details.items()},
    }


def _is_valid(vr: str, value: str) -> bool:
    try:
        validate_value(vr, value, RAISE)
        {"DA": DA, "TM": TM}.get(vr, str)(value)  # a date may be well spelt and not exist
    except ValueError:
        return False
    too_many_components = vr == "PN" and any(group.count("^") > 4 for group in value.split("="))
    return not too_many_components and not any(letter < " " or letter == "\\" for letter in value)


def _origin(report: Report) -> dict[str, str]:
    created = report.created
    return {
        "SpecificCharacterSet": "ISO_IR 192",
        "Manufacturer": MANUFACTURER,
        "ManufacturerModelName": MANUFACTURER,
        "SoftwareVersions": report.findings.model.software_version,
        "SeriesDescription": wording.title(report.findings),
        "TimezoneOffsetFromUTC": f"{created:%z}",
        **dict.fromkeys(("InstanceCreationDate", "SeriesDate", "ContentDate"), f"{created:%Y%m%d}"),
        **dict.fromkeys(("InstanceCreationTime", "SeriesTime", "ContentTime"), f"{created:%H%M%S}"),
    }
