"""The Key Object Selection that asks a PACS to withdraw a report: a rejection note, in IHE's IOCM."""

from collections.abc import Sequence
from io import BytesIO

from highdicom import ko
from pydicom import Dataset, dcmread
from pydicom.sr.coding import Code
from pydicom.uid import ExplicitVRLittleEndian

from retinode.reporting import dicom_header, wording
from retinode.reporting.report import MANUFACTURER, Report, derive_uid
from retinode.reporting.structured_report import IDENTITY_KEYWORDS

SERIES_NUMBER = 9003
SERIES_DESCRIPTION = f"{MANUFACTURER} report withdrawn"
# Of the four titles, the one after which an archive hides the objects and refuses them if they come again.
TITLE = Code("113037", "DCM", "Rejected for Patient Safety Reasons")


def rejection_note(report: Report, rejected: Sequence[Dataset]) -> bytes:
    """The same bytes every time, so it carries the report's own date and time."""
    evidence = [_evidence(instance) for instance in rejected]
    uids = [instance.SOPInstanceUID for instance in rejected]
    note = ko.KeyObjectSelectionDocument(
        evidence=evidence,
        content=ko.KeyObjectSelection(TITLE, evidence, description=wording.retraction(report)),
        series_instance_uid=derive_uid("rejection series", *uids),
        series_number=SERIES_NUMBER,
        sop_instance_uid=derive_uid("rejection", *uids),
        instance_number=report.revision,
        manufacturer=MANUFACTURER,
        transfer_syntax_uid=ExplicitVRLittleEndian,
    )
    note.pop("ContributingEquipmentSequence", None)  # holds the time of day
    complete, file = dcmread(BytesIO(dicom_header.encode(note, report))), BytesIO()
    complete.SeriesDescription = SERIES_DESCRIPTION
    complete.save_as(file)
    return file.getvalue()


def _evidence(instance: Dataset) -> Dataset:
    """Without the identity, which dicom_header fills."""
    header = Dataset()
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID"):
        header.add(instance[keyword])
    for keyword in IDENTITY_KEYWORDS:
        setattr(header, keyword, None)
    return header
