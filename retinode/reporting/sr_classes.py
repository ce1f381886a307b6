"""The stored SR as an object of an older SOP class, for a PACS that takes no Comprehensive 3D SR."""

from io import BytesIO

from pydicom import dcmread, uid

from retinode.reporting.report import derive_uid
from retinode.settings.pacs import SrClass

SR_CLASSES: dict[SrClass, uid.UID] = {
    "comprehensive-3d": uid.Comprehensive3DSRStorage,
    "comprehensive": uid.ComprehensiveSRStorage,
    "enhanced": uid.EnhancedSRStorage,
}


def in_class(stored: bytes, sop_class: uid.UID) -> bytes:
    """The content is valid in every class. Another object needs other UIDs, as does its predecessor."""
    document = dcmread(BytesIO(stored))
    if document.SOPClassUID == sop_class:
        return stored
    document.SOPClassUID = sop_class
    document.SOPInstanceUID = derive_uid(document.SOPInstanceUID, sop_class)
    for study in document.get("PredecessorDocumentsSequence", ()):
        for series in study.ReferencedSeriesSequence:
            for earlier in series.ReferencedSOPSequence:
                earlier.ReferencedSOPClassUID = sop_class
                earlier.ReferencedSOPInstanceUID = derive_uid(earlier.ReferencedSOPInstanceUID, sop_class)
    file = BytesIO()
    document.save_as(file, enforce_file_format=True)  # which also renews the meta information
    return file.getvalue()
