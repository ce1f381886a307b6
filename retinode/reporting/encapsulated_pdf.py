"""The PDF inside a DICOM object, which is what eye PACS viewers show."""

from highdicom import SOPClass
from highdicom.sr import CodedConcept
from pydicom import Dataset
from pydicom.uid import EncapsulatedPDFStorage, ExplicitVRLittleEndian

from retinode.reporting import dicom_header, wording
from retinode.reporting.report import Report

SERIES_NUMBER = 9002


def encapsulate(report: Report, pdf: bytes) -> bytes:
    document = SOPClass(
        study_instance_uid=report.study.uid,
        series_instance_uid=report.uids.pdf_series,
        series_number=SERIES_NUMBER,
        sop_instance_uid=report.uids.pdf,
        sop_class_uid=EncapsulatedPDFStorage,
        instance_number=report.revision,
        modality="DOC",
        transfer_syntax_uid=ExplicitVRLittleEndian,
    )
    document.ConversionType = "WSD"
    document.BurnedInAnnotation = "YES"
    document.AcquisitionDateTime = ""
    document.VerificationFlag = "UNVERIFIED"
    document.DocumentTitle = wording.title(report.findings)
    document.ConceptNameCodeSequence = [CodedConcept("18748-4", "LN", "Diagnostic imaging study")]
    document.MIMETypeOfEncapsulatedDocument = "application/pdf"
    document.EncapsulatedDocument = pdf
    document.EncapsulatedDocumentLength = len(pdf)  # the value itself is padded to an even length
    if report.predecessor:
        document.PredecessorDocumentsSequence = [
            _predecessor(report.study.uid, report.predecessor.pdf_series, report.predecessor.pdf)
        ]
    return dicom_header.encode(document, report)


def _predecessor(study_uid: str, series_uid: str, instance_uid: str) -> Dataset:
    study, series, instance = Dataset(), Dataset(), Dataset()
    instance.ReferencedSOPClassUID = EncapsulatedPDFStorage
    instance.ReferencedSOPInstanceUID = instance_uid
    series.SeriesInstanceUID = series_uid
    series.ReferencedSOPSequence = [instance]
    study.StudyInstanceUID = study_uid
    study.ReferencedSeriesSequence = [series]
    return study
