import logging
from io import BytesIO

import highdicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import dcmread

from retinode.identity import Patient, Study
from retinode.reporting import wording
from retinode.reporting.encapsulated_pdf import encapsulate
from retinode.reporting.report import MANUFACTURER, Format
from tests.support import dicom_validators as validators
from tests.support.reports import (
    AWKWARD_TEXT,
    GENE_FRAMES,
    MACTEL_FRAMES,
    MODEL,
    REPORTS,
    STUDY,
    image,
    rendered,
)

DICOM_FORMATS = (Format.SR, Format.ENCAPSULATED_PDF)


def read(kind, form=Format.SR):
    return dcmread(BytesIO(rendered(kind)[form]))


def items(parent, meaning=None):
    """The content items beneath `parent`, at any depth."""
    for item in parent.get("ContentSequence", ()):
        if meaning in (None, item.ConceptNameCodeSequence[0].CodeMeaning):
            yield item
        yield from items(item, meaning)


def groups(kind):
    return {
        next(items(group, "Tracking Identifier")).TextValue: group
        for group in items(read(kind), "Measurement Group")
    }


def numbers(group):
    return {
        item.ConceptNameCodeSequence[0].CodeValue: float(item.MeasuredValueSequence[0].NumericValue)
        for item in items(group)
        if item.ValueType == "NUM"
    }


def sources(parent):
    return [item.ReferencedSOPSequence[0] for item in items(parent, "Source of Measurement")]


def instances(studies):
    return {
        instance.ReferencedSOPInstanceUID
        for study in studies
        for series in study.ReferencedSeriesSequence
        for instance in series.ReferencedSOPSequence
    }


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    paths = {(kind, form): folder / f"{kind}.{form}" for kind in REPORTS for form in DICOM_FORMATS}
    for (kind, form), path in paths.items():
        path.write_bytes(rendered(kind)[form])
    return paths


def test_dciodvfy_dsrdump_and_pixelmed_find_no_error_in_any_kind(files):
    assert validators.dicom_errors(list(files.values())) == []


@pytest.mark.parametrize(
    ("check", "form", "keyword"),
    [
        (validators.dciodvfy_errors, Format.SR, "CompletionFlag"),
        (validators.dciodvfy_errors, Format.ENCAPSULATED_PDF, "BurnedInAnnotation"),
        (validators.dsrdump_errors, Format.SR, "ContentDate"),
    ],
)
def test_a_missing_attribute_fails_the_check(check, form, keyword, tmp_path):
    document = read("full", form)
    delattr(document, keyword)
    document.save_as(tmp_path / "planted.dcm")
    assert keyword in " ".join(check(tmp_path / "planted.dcm"))


def test_pixelmed_fails_a_broken_template_and_a_wrong_code(files, tmp_path):
    no_results, wrong_side = read("not_analysed"), read("mactel_only")
    del no_results.ContentSequence[-1]
    next(items(wrong_side, "Laterality")).ConceptCodeSequence[0].CodeValue = "5665001"
    paths = [tmp_path / "no-results.dcm", tmp_path / "wrong-side.dcm", files["full", Format.SR]]
    no_results.save_as(paths[0])
    wrong_side.save_as(paths[1])
    first, second, intact = (" ".join(errors) for errors in validators.pixelmed_errors(paths).values())
    assert "Missing conditional content item" in first
    assert "not found in context group" in second
    assert intact == ""


@pytest.mark.parametrize("kind", REPORTS)
def test_dcm2pdf_gives_the_pdf_back(kind, files):
    assert validators.extract_pdf(files[kind, Format.ENCAPSULATED_PDF]) == rendered(kind)[Format.PDF]


@pytest.mark.parametrize("pdf", [b"%PDF\n%%EOF", b"%PDF\r\n%%EOF"])
def test_padding_is_not_part_of_the_pdf(pdf, tmp_path):
    (tmp_path / "pdf.dcm").write_bytes(encapsulate(REPORTS["full"], pdf))
    assert validators.extract_pdf(tmp_path / "pdf.dcm") == pdf


@pytest.mark.parametrize("form", DICOM_FORMATS)
@pytest.mark.parametrize("kind", REPORTS)
def test_a_document_is_the_right_patient_s_and_unsigned(kind, form):
    report, document = REPORTS[kind], read(kind, form)
    assert document.PatientID == report.patient.id
    assert document.get("IssuerOfPatientID", "") == report.patient.issuer
    assert document.StudyInstanceUID == report.study.uid
    assert document.SOPInstanceUID == (report.uids.sr if form is Format.SR else report.uids.pdf)
    assert document.Manufacturer == MANUFACTURER
    assert document.VerificationFlag == "UNVERIFIED"
    assert "AI" in document.SeriesDescription.split()
    assert document.SeriesDescription.startswith("DEMONSTRATION") == report.findings.demonstration
    assert (document.get("QualityControlSubject") == "YES") == report.patient.is_phantom


@pytest.mark.parametrize("kind", REPORTS)
def test_the_sr_is_preliminary_and_holds_the_conclusion_limits_and_evidence(kind):
    report, document = REPORTS[kind], read(kind)
    texts = [item.TextValue for item in items(document) if item.ValueType == "TEXT"]
    assert document.PreliminaryFlag == "PRELIMINARY"
    assert {wording.conclusion(report), *wording.limits(report.findings)} <= set(texts)
    evidence = instances(document.CurrentRequestedProcedureEvidenceSequence)
    assert evidence == {
        each.sop_instance_uid for each in report.evidence if each.study_instance_uid == STUDY.uid
    }
    evidence |= instances(document.get("PertinentOtherEvidenceSequence", ()))
    assert evidence == {each.sop_instance_uid for each in report.evidence}
    used = {each.sop_instance_uid for scan in report.findings.scans for each in scan.images}
    assert {source.ReferencedSOPInstanceUID for source in sources(document)} == used <= evidence


def test_an_alert_is_the_first_thing_that_the_sr_contains():
    container = next(item for item in read("alerts").ContentSequence if item.RelationshipType == "CONTAINS")
    assert container.ContentSequence[0].TextValue.startswith("This study was sent as known IRD")


def test_a_demonstration_is_marked_in_the_title_and_on_every_result():
    assert read("demonstration", Format.ENCAPSULATED_PDF).DocumentTitle.startswith("DEMONSTRATION")
    assert [label.split(":")[0] for label in groups("demonstration")] == ["DEMONSTRATION"] * 8


def test_the_sr_holds_each_number():
    assert {label: numbers(group) for label, group in groups("full").items()} == {
        "IRD screening": {"screener-score": 0.93, "screener-cutoff": 0.5},
        "ABCA4 (predicted from images)": {"122157": 0.62, "rank": 1},
        "PRPH2 (predicted from images)": {"122157": 0.17, "rank": 2},
        "PROM1 (predicted from images)": {"122157": 0.08, "rank": 3},
        "BEST1 (predicted from images)": {"122157": 0.04, "rank": 4},
        "CRX (predicted from images)": {"122157": 0.02, "rank": 5},
        "MacTel grading, right eye": {"mactel-grade": 2, "mactel-severity": 38.4},
        "MacTel grading, left eye": {"mactel-grade": 4, "mactel-severity": 66.9},
    }


def test_an_uncalibrated_number_is_not_coded_as_a_probability():
    assert numbers(groups("uncalibrated")["ABCA4 (predicted from images)"]) == {"gene-score": 0.62, "rank": 1}


@pytest.mark.parametrize("kind", ["not_analysed", "not_screened"])
def test_not_analysed_has_no_number(kind):
    assert numbers(read(kind)) == {}


@pytest.mark.parametrize(("kind", "size"), [("full", 3), ("set_beyond_shortlist", 8), ("large_set", 0)])
def test_the_sr_lists_a_conclusive_set_whole(kind, size):
    assert len(list(items(read(kind), "Prediction set member (predicted from images)"))) == size


def test_each_result_names_its_algorithm_and_bundle():
    for group in groups("full").values():
        assert next(items(group, "Algorithm Name")).TextValue.startswith("Retinode ")
        assert next(items(group, "Algorithm Version")).TextValue == MODEL.software_version
        assert next(items(group, "Algorithm Parameters")).TextValue == f"bundle={MODEL.bundle_hash}"


def test_each_result_names_its_own_eye_and_frames():
    results = groups("full")
    left = results["MacTel grading, left eye"]
    (volume,) = sources(left)
    assert next(items(left, "Laterality")).ConceptCodeSequence[0].CodeMeaning == "Left"
    assert volume.ReferencedSOPInstanceUID == image("octL").sop_instance_uid
    assert tuple(volume.ReferencedFrameNumber) == MACTEL_FRAMES
    frames = [
        tuple(each.get("ReferencedFrameNumber", ()))
        for each in sources(results["CRX (predicted from images)"])
    ]
    assert frames == [(), (), (), (), GENE_FRAMES, GENE_FRAMES]


def test_highdicom_reads_the_results_back_as_tid_1500():
    document = highdicom.sr.srread(BytesIO(rendered("full")[Format.SR]))
    assert len(document.content.get_image_measurement_groups()) == 8


@pytest.mark.parametrize(("form", "uid"), [(Format.SR, "sr"), (Format.ENCAPSULATED_PDF, "pdf")])
def test_a_revision_names_its_predecessor(form, uid):
    earlier = getattr(REPORTS["superseding"].predecessor, uid)
    assert instances(read("superseding", form).PredecessorDocumentsSequence) == {earlier}
    assert "PredecessorDocumentsSequence" not in read("full", form)


@pytest.mark.parametrize("form", DICOM_FORMATS)
def test_times_are_the_report_s_with_its_zone(form):
    document = read("full", form)
    assert (document.ContentDate, document.ContentTime) == ("20260314", "101530")
    assert (document.InstanceCreationTime, document.TimezoneOffsetFromUTC) == ("101530", "+0100")


@pytest.mark.parametrize("form", DICOM_FORMATS)
def test_users_text_is_copied_exactly_and_malformed_details_are_left_empty(form):
    for kind in ("awkward_text", "non_latin_name"):
        assert read(kind, form).PatientName == REPORTS[kind].patient.name
    assert read("awkward_text", form).StudyDescription == AWKWARD_TEXT
    malformed = read("malformed_details", form)
    keywords = ("PatientBirthDate", "PatientSex", "StudyDate", "StudyTime", "StudyID", "AccessionNumber")
    assert [malformed.get(keyword) for keyword in keywords] == [""] * 6


@pytest.mark.filterwarnings("error")
@given(st.text(max_size=70) | st.text("0123456789.-:^= ", max_size=10))
def test_any_detail_is_copied_or_left_empty_without_a_warning_that_would_leak_it(text):
    text = text.strip()
    patient = Patient(issuer="", id="1", name=text, birth_date=text, sex=text)
    study = Study(uid=STUDY.uid, date=text, time=text, accession_number=text, description=text)
    report = REPORTS["not_analysed"].model_copy(update={"patient": patient, "study": study})
    document = dcmread(BytesIO(encapsulate(report, b"%PDF")))
    for keyword in ("PatientBirthDate", "StudyDate", "StudyTime", "AccessionNumber", "StudyDescription"):
        assert document.get(keyword) in ("", text)


def test_rendering_logs_no_identity(caplog):
    with caplog.at_level(logging.DEBUG):
        rendered.__wrapped__("malformed_details")
    assert [secret for secret in ("a^b^c", "P0001", "19701345") if secret in caplog.text] == []
