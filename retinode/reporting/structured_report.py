"""The report as a DICOM Structured Report (TID 1500, Measurement Report)."""

from collections.abc import Iterator, Sequence
from typing import cast

from highdicom import sr
from highdicom.coding_schemes import CodingSchemeIdentificationItem
from pydicom import Dataset
from pydicom.sr.coding import Code
from pydicom.uid import Comprehensive3DSRStorage, ExplicitVRLittleEndian

from retinode.findings import Cause, Findings, ImageReference, Task, UsedScan
from retinode.reporting import codes, dicom_header, wording
from retinode.reporting.codes import LocalCode
from retinode.reporting.report import MANUFACTURER, Report, derive_uid

SERIES_NUMBER = 9001
# highdicom demands these of the first instance of the evidence. dicom_header fills them.
IDENTITY_KEYWORDS = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("StudyID", "StudyDate", "StudyTime", "AccessionNumber"),
)
CONTAINS = sr.RelationshipTypeValues.CONTAINS

IMAGING_PROCEDURE = Code("363679005", "SCT", "Imaging procedure")
RETINA = Code("5665001", "SCT", "Retina")
SIDES = {"R": Code("24028007", "SCT", "Right"), "L": Code("7771000", "SCT", "Left")}
DEVICE = sr.CodedConcept("121007", "DCM", "Device")
PROBABILITY = Code("122157", "DCM", "Probability")
EVALUATIONS = Code("C0034375", "UMLS", "Qualitative Evaluations")
MEASUREMENTS = Code("126010", "DCM", "Imaging Measurements")
CONCLUSION = Code("121077", "DCM", "Conclusion")
COMMENT = Code("121106", "DCM", "Comment")
SUMMARY_OF_ANALYSES = Code("111065", "DCM", "Summary of Analyses")
SUCCEEDED = Code("111222", "DCM", "Succeeded")
PARTIALLY_SUCCEEDED = Code("111223", "DCM", "Partially Succeeded")
NOT_ATTEMPTED = Code("111225", "DCM", "Not Attempted")
NO_UNITS = Code("1", "UCUM", "no units")
UNITS = {unit.value: unit for unit in (NO_UNITS, Code("/a", "UCUM", "/year"))}


def structured_report(report: Report) -> bytes:
    evidence = [_evidence(image) for image in report.evidence]
    evidence.sort(key=lambda header: header.StudyInstanceUID != report.study.uid)  # priors come last
    for keyword in IDENTITY_KEYWORDS:
        setattr(evidence[0], keyword, None)
    document = sr.Comprehensive3DSR(
        evidence=evidence,
        content=_root(),
        series_instance_uid=report.uids.sr_series,
        series_number=SERIES_NUMBER,
        sop_instance_uid=report.uids.sr,
        instance_number=report.revision,
        is_complete=True,
        previous_versions=_previous_versions(report),
        transfer_syntax_uid=ExplicitVRLittleEndian,
        coding_schemes=[
            CodingSchemeIdentificationItem(
                codes.DICOM_SCHEME, name=codes.SCHEME_NAME, responsible_organization=MANUFACTURER
            )
        ],
    )
    del document.ContributingEquipmentSequence  # holds the time of day, so no two renderings would be alike
    # Added last: highdicom copies and searches the tree that it is given, which doubles the time taken.
    document.ContentSequence.append(_container(EVALUATIONS, list(_evaluations(report))))
    if groups := list(_groups(report)):
        document.ContentSequence.append(_container(MEASUREMENTS, groups))
    return dicom_header.encode(document, report)


def _evidence(image: ImageReference) -> Dataset:
    """The least header that highdicom takes for an instance."""
    header = Dataset()
    header.StudyInstanceUID = image.study_instance_uid
    header.SeriesInstanceUID = image.series_instance_uid
    header.SOPClassUID = image.sop_class_uid
    header.SOPInstanceUID = image.sop_instance_uid
    return header


def _previous_versions(report: Report) -> list[Dataset] | None:
    if report.predecessor is None:
        return None
    earlier = ImageReference(
        study_instance_uid=report.study.uid,
        series_instance_uid=report.predecessor.sr_series,
        sop_class_uid=Comprehensive3DSRStorage,
        sop_instance_uid=report.predecessor.sr,
    )
    return [_evidence(earlier)]


def _root() -> Dataset:
    # highdicom's MeasurementReport cannot be empty, nor hold the evaluations that must be read first.
    root = sr.ContainerContentItem(Code("126000", "DCM", "Imaging Measurement Report"), template_id="1500")
    observer = sr.DeviceObserverIdentifyingAttributes(uid=derive_uid(MANUFACTURER), name=MANUFACTURER)
    context = [
        *sr.LanguageOfContentItemAndDescendants(sr.CodedConcept("en", "RFC5646", "English")),
        *sr.ObserverContext(DEVICE, observer),
        sr.CodeContentItem(
            Code("121058", "DCM", "Procedure reported"),
            IMAGING_PROCEDURE,
            sr.RelationshipTypeValues.HAS_CONCEPT_MOD,
        ),
    ]
    root.ContentSequence = sr.ContentSequence(context)
    return root


def _container(name: Code, items: Sequence[sr.ContentItem]) -> sr.ContentItem:
    container = sr.ContainerContentItem(name, is_content_continuous=False, relationship_type=CONTAINS)
    container.ContentSequence = sr.ContentSequence(items)
    return container


def _local(code: LocalCode) -> Code:
    return Code(code.code, codes.DICOM_SCHEME, code.meaning)


def _evaluations(report: Report) -> Iterator[sr.ContentItem]:
    findings = report.findings
    graded = findings.mactel.by_eye if findings.mactel else {}
    texts = [
        (_local(codes.ALERT), wording.alerts(findings)),
        (CONCLUSION, [wording.conclusion(report)]),
        (COMMENT, wording.gene_notes(findings.genes) if findings.genes else []),
        (COMMENT, [wording.mactel_detail(eye, result) for eye, result in graded.items()]),
        (_local(codes.MACTEL_TREND), [wording.trend_paragraph(*each) for each in findings.trends.items()]),
        (_local(codes.VISITS), wording.visits(report)),
        (COMMENT, wording.centring(findings)),
        (_local(codes.NOT_ASSESSED), wording.not_assessed(report) + wording.not_requested(report)),
        (_local(codes.LEFT_OUT), [f"{files}: {reason}" for files, reason in wording.left_out(findings)]),
        (_local(codes.LIMIT), wording.limits(findings)),
        (_local(codes.PERFORMANCE), wording.performance(findings)),
        (COMMENT, [wording.provenance(findings)]),
    ]
    for name, sentences in texts:
        for sentence in sentences:
            yield sr.TextContentItem(name, sentence, CONTAINS)
    yield sr.CodeContentItem(SUMMARY_OF_ANALYSES, _summary(findings), CONTAINS)
    for symbol in wording.set_members(findings.genes) if findings.genes else ():
        yield sr.CodeContentItem(_local(codes.SET_MEMBER), _local(codes.predicted_gene(symbol)), CONTAINS)


def _summary(findings: Findings) -> Code:
    if not findings.analysed:
        return NOT_ATTEMPTED
    intended = (Cause.NOT_ON_ROUTE, Cause.IRD_NOT_SUGGESTED)
    return SUCCEEDED if all(each.cause in intended for each in findings.not_assessed) else PARTIALLY_SUCCEEDED


def _groups(report: Report) -> Iterator[sr.ContentItem]:
    findings = report.findings
    if screener := findings.screener:
        numbers = [
            _number(_local(codes.SCREENER_SCORE), screener.probability),
            _number(_local(codes.SCREENER_THRESHOLD), screener.threshold),
        ]
        yield _group(report, Task.SCREENER, wording.TASK_NAMES[Task.SCREENER], numbers, screener.scans)
    if genes := findings.genes:
        name = PROBABILITY if genes.calibrated else _local(codes.GENE_SCORE)
        for rank, symbol in enumerate(genes.shortlist, 1):
            numbers = [_number(name, genes.probabilities[symbol]), _number(_local(codes.RANK), rank)]
            finding = _local(codes.predicted_gene(symbol))
            yield _group(report, Task.GENES, finding.meaning, numbers, genes.scans, finding=finding)
    for eye, result in findings.mactel.by_eye.items() if findings.mactel else ():
        numbers = [
            _number(_local(codes.MACTEL_GRADE), result.grade, _range(6)),
            _number(_local(codes.MACTEL_SEVERITY), result.severity, _range(100)),
        ]
        label = f"{wording.TASK_NAMES[Task.MACTEL]}, {wording.EYE_NAMES[eye]}"
        site = sr.FindingSite(RETINA, laterality=SIDES[eye])
        yield _group(report, Task.MACTEL, label, numbers, [result.scan], site=site)
        if result.trend:
            numbers = [
                _number(_local(code), value, UNITS[unit])
                for code, value, unit in codes.trend_numbers(result.trend)
            ]
            label = f"{wording.TREND}, {wording.EYE_NAMES[eye]}"
            yield _group(report, Task.MACTEL, label, numbers, result.scans, site=site)


def _range(top: int) -> Code:
    return Code(f"{{0:{top}}}", "UCUM", f"range: 0:{top}")


def _number(name: Code, value: float, unit: Code = NO_UNITS) -> sr.Measurement:
    return sr.Measurement(name, round(value, 6), unit)


def _group(
    report: Report,
    task: Task,
    label: str,
    numbers: Sequence[sr.Measurement],
    scans: Sequence[UsedScan],
    finding: Code | None = None,
    site: sr.FindingSite | None = None,
) -> sr.ContentItem:
    """A TID 1501 group. Its tracking UID is the same in every revision of a study's report."""
    model = report.findings.model
    (group,) = sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(derive_uid(report.study.uid, label), wording.marked(report.findings, label)),
        finding_type=finding,
        finding_sites=[site] if site else None,
        algorithm_id=sr.AlgorithmIdentification(
            name=f"{MANUFACTURER} {task}",
            version=model.software_version,
            parameters=[f"bundle={model.bundle_hash}", f"model={model.tasks[task].hash}"],
        ),
        measurements=numbers,
        source_images=[
            sr.SourceImageForMeasurementGroup(
                image.sop_class_uid, image.sop_instance_uid, list(image.frames) or None
            )
            for scan in scans
            for image in scan.images
        ],
    )
    return cast(sr.ContentItem, group)
