"""Reports that draw on a patient's other studies."""

import copy
import json
import subprocess
import sys
from datetime import UTC, date, datetime
from functools import cache
from io import BytesIO

import numpy as np
import pytest
from pydicom import dcmread
from pypdf import PdfReader

from retinode.bundle import Bundle
from retinode.findings import Cause, Modality, Task
from retinode.identity import Patient
from retinode.imaging.files import read_headers
from retinode.imaging.phantoms import Phantom, make_study, save_study
from retinode.inference.models import Models
from retinode.manifest import Repeatability
from retinode.reporting import wording
from retinode.reporting.render import render
from retinode.reporting.report import Format
from retinode.service.pipeline import History, analyse_study
from retinode.settings.node import Settings
from retinode.settings.routes import DEFAULT_ROUTES
from tests.support.bundles import altered_bundle

DEMO = Bundle.open("demo")
MODELS = Models.load(DEMO)
DAYS = [date(2022, 3, 1), date(2023, 9, 1), date(2025, 3, 1)]


@cache
def faf(visit, eyes="RL"):
    phantom = Phantom(seed=11, gene="RS1", expression=0.3, visit=visit)
    return make_study(phantom, eyes=eyes, modalities=[Modality.FAF], date=DAYS[visit])


@cache
def oct_of(visit, severity, lines=49, **anatomy):
    phantom = Phantom(seed=11, mactel_severity=severity, visit=visit, **anatomy)
    return make_study(phantom, lines=lines, eyes="R", modalities=[Modality.OCT], date=DAYS[visit])


def edited(study, **attributes):
    study = copy.deepcopy(study)
    for image in study.values():
        image.update(attributes)
    return study


def blank(study):
    return edited(study, PixelData=bytes(len(study["faf_R"].PixelData)))


@pytest.fixture
def analysed(tmp_path_factory):
    def files(study):
        return read_headers(save_study(study, tmp_path_factory.mktemp("study")))[0]

    def run(
        study, *others, title="RETINODE_IRD", models=MODELS, issuer="HOSPITAL", study_uid=None, **history
    ):
        patient = Patient.from_header(next(iter(study.values())), issuer)
        history = History([files(other) for other in others], **{"use_for_genes": True} | history)
        route, settings = DEFAULT_ROUTES[title], Settings(issuer=issuer)
        return analyse_study(
            files(study), patient, route, models, settings, history=history, study_uid=study_uid
        )

    return run


def raw(analysis):
    return np.array([score for _, score in sorted(analysis.findings.genes.raw_probabilities.items())])


def mactel_models(folder, centring="raster", **changes):
    preparation = DEMO.manifest.mactel.preparation.model_copy(update={"centring": centring})
    return Models.load(altered_bundle(folder / "bundle", mactel={"preparation": preparation, **changes}))


def rendered(analysis):
    return render(analysis.report(1, None, datetime.now(UTC)))


def test_genes_are_the_mean_over_every_visit_s_images_and_screening_stays_with_today(analysed):
    today, earlier, both = analysed(faf(1)), analysed(faf(0, "R")), analysed(faf(1), faf(0, "R"))

    np.testing.assert_allclose(raw(both), (2 * raw(today) + raw(earlier)) / 3, atol=1e-9)
    assert abs(raw(both) - raw(today)).max() > 1e-4
    assert both.findings.screener == today.findings.screener
    assert [visit.date for visit in both.findings.earlier_visits] == DAYS[:1]
    assert {*both.evidence} == {*today.evidence, *earlier.evidence}
    assert both.thumbnails == today.thumbnails
    assert both.fingerprint != today.fingerprint
    assert analysed(faf(1), faf(0, "R"), use_for_genes=False) == today


def test_earlier_visits_never_stand_in_for_an_unusable_study(analysed):
    findings = analysed(blank(faf(1)), faf(0)).findings

    assert (findings.genes, findings.earlier_visits) == (None, ())
    assert {entry.task: entry.cause for entry in findings.not_assessed}[Task.GENES] is Cause.NO_USABLE_SCAN


@pytest.mark.parametrize(
    "attributes",
    [
        {"StudyDate": "20250301"},
        {"StudyDate": "20230901"},
        {"StudyDate": ""},
        {"PatientID": "phantom-11"},
        {"IssuerOfPatientID": "ANOTHER"},
        {"PatientBirthDate": "19010101"},
        {"PatientBirthDate": "", "PatientName": "Someone^Else"},
        {"QualityControlSubject": "NO"},
        {"PixelData": b"\0" * 768 * 768},
    ],
    ids=lambda attributes: " ".join(attributes),
)
def test_a_study_that_is_later_undated_unusable_or_not_surely_this_patient_s_changes_nothing(
    attributes, analysed
):
    assert analysed(faf(1, "R"), edited(faf(0, "R"), **attributes)) == analysed(faf(1, "R"))


def test_a_patient_keeps_their_visits_under_a_new_name(analysed):
    today = edited(faf(1), PatientBirthDate="19700101")
    earlier = edited(faf(0), PatientBirthDate="19700101", PatientName="Maiden^Name")

    assert analysed(today, earlier).findings.genes.visits == 2


def test_no_visit_is_linked_without_an_issuer_or_today_s_date(analysed):
    assert analysed(faf(1), faf(0), issuer="").findings.earlier_visits == ()
    assert analysed(edited(faf(1), StudyDate=""), faf(0)).findings.earlier_visits == ()
    assert analysed(edited(faf(1), IssuerOfPatientID="ANOTHER"), faf(0)).findings.earlier_visits == ()


def test_the_fingerprint_follows_a_visit_s_date_and_whether_pacs_answered(analysed):
    fingerprints = {
        analysed(faf(1), faf(0)).fingerprint,
        analysed(faf(1), edited(faf(0), StudyDate="20220302")).fingerprint,
        analysed(faf(1), faf(0), is_incomplete=True).fingerprint,
    }
    assert len(fingerprints) == 3


@pytest.mark.parametrize(
    ("calibrated_on", "earlier", "history", "is_claimed"),
    [
        (1, 0, {"use_for_genes": False}, True),
        (1, 1, {}, False),
        (3, 1, {}, True),
        (None, 1, {}, True),
        (None, 1, {"is_incomplete": True}, False),
        (None, 0, {"use_for_genes": False}, False),
    ],
)
def test_coverage_is_claimed_only_for_the_visits_that_it_was_calibrated_on(
    calibrated_on, earlier, history, is_claimed, analysed, tmp_path
):
    calibration = DEMO.manifest.genes.calibrations["faf"].model_copy(
        update={"visits": calibrated_on, "set_threshold": 0.1}
    )
    bundle = altered_bundle(tmp_path / "bundle", genes={"calibrations": {"faf": calibration}}, mactel=None)

    analysis = analysed(faf(1), *[faf(0)] * earlier, models=Models.load(bundle), **history)

    assert ("may not hold" not in wording.prediction_set(analysis.findings.genes)) == is_claimed
    assert (b"set-coverage" in rendered(analysis)[Format.FHIR]) == is_claimed


def test_a_visit_split_into_two_studies_is_reported_in_the_one_named(analysed):
    right, left = faf(1, "R"), faf(1, "L")
    uids = [right["faf_R"].StudyInstanceUID, left["faf_L"].StudyInstanceUID]

    for uid, other in (uids, uids[::-1]):
        analysis = analysed(right | left, study_uid=uid)
        document = dcmread(BytesIO(rendered(analysis)[Format.SR]))
        assert (len(analysis.findings.genes.scans), analysis.findings.genes.visits) == (2, 1)
        assert document.StudyInstanceUID == uid
        assert [study.StudyInstanceUID for study in document.PertinentOtherEvidenceSequence] == [other]


def test_three_visits_out_of_order_give_one_trend_in_the_pdf_the_sr_and_fhir(analysed, tmp_path):
    options = {
        "title": "RETINODE_MACTEL",
        "models": mactel_models(tmp_path, repeatability=Repeatability(bound=15, eyes=30)),
    }
    studies = [oct_of(0, 1.5, lines=97), oct_of(1, 4.3), oct_of(2, 4.6)]
    first, second, third = (analysed(study, **options).findings.mactel.R.severity for study in studies)
    rate = np.polyfit([day.toordinal() / 365.25 for day in DAYS], [first, second, third], 1)[0]

    analysis = analysed(studies[2], studies[1], studies[0], **options)

    eye, files = analysis.findings.mactel.R, rendered(analysis)
    assert [*(visit.severity for visit in eye.trend.earlier), eye.severity] == pytest.approx(
        [first, second, third], abs=1e-6
    )
    text = " ".join(
        " ".join(page.extract_text() for page in PdfReader(BytesIO(files[Format.PDF])).pages).split()
    )
    assert f"Since 2022-03-01: {third - first:+.1f} points, a rise beyond repeatability." in text
    assert f"Since 2023-09-01: {third - second:+.1f} points, no change detected." in text
    assert "it is 49 lines of 512 A-scans" in text
    assert "was 97 lines" in text
    expected = {
        "mactel-change": third - first,
        "mactel-step": third - second,
        "mactel-rate": rate,
        "mactel-bound": 15,
    }
    group = dcmread(BytesIO(files[Format.SR])).ContentSequence[-1].ContentSequence[-1]
    assert {
        item.ConceptNameCodeSequence[0].CodeValue: float(item.MeasuredValueSequence[0].NumericValue)
        for item in group.ContentSequence
        if item.ValueType == "NUM"
    } == pytest.approx(expected, abs=1e-5)
    (observation,) = (
        each["resource"] for each in json.loads(files[Format.FHIR])["entry"] if "bodySite" in each["resource"]
    )
    components = {each["code"]["coding"][0]["code"]: each for each in observation["component"]}
    assert {code: components[code]["valueQuantity"]["value"] for code in expected} == pytest.approx(
        expected, abs=0.051
    )
    assert {source["identifier"]["value"] for source in observation["derivedFrom"][1:]} == {
        f"urn:oid:{study['oct_R'].StudyInstanceUID}" for study in studies[:2]
    }


@pytest.mark.parametrize(
    ("centring", "earlier_has_pit", "by_pit"),
    [("fovea", True, True), ("fovea", False, False), ("raster", True, False)],
)
def test_one_eye_s_visits_are_all_centred_by_one_rule(centring, earlier_has_pit, by_pit, analysed, tmp_path):
    off_centre = {"fovea_offset_mm": (0, 0.6)}
    today, earlier = oct_of(1, 0.5, **off_centre), oct_of(0, 0.5, pit=earlier_has_pit, **off_centre)

    findings = analysed(
        today, earlier, title="RETINODE_MACTEL", models=mactel_models(tmp_path, centring)
    ).findings

    offsets = [scan.fovea_offset_mm for scan in findings.mactel.R.scans]
    assert offsets == (pytest.approx([0.6, 0.6], abs=0.25) if by_pit else [None, None])
    assert bool(wording.centring(findings)) == by_pit


def test_a_volume_gets_one_severity_alone_among_others_after_a_restart_and_in_reverse(analysed, tmp_path):
    study, models = oct_of(1, 0.5, fovea_offset_mm=(0, 0.6)), mactel_models(tmp_path, "fovea")
    backwards = copy.deepcopy(study)
    volume = backwards["oct_R"]
    volume.PixelData = volume.pixel_array[::-1].tobytes()
    volume.PerFrameFunctionalGroupsSequence = list(volume.PerFrameFunctionalGroupsSequence)[::-1]
    other = oct_of(0, 0.5, pit=True, fovea_offset_mm=(0, 0.6))

    def severity(*studies):
        return analysed(*studies, title="RETINODE_MACTEL", models=models).findings.mactel.R.severity

    save_study(study, tmp_path / "in")
    command = [sys.executable, "-m", "retinode", "analyse", "in", "--out", "out", "--bundle", "bundle"]
    subprocess.run([*command, "--route", "RETINODE_MACTEL"], cwd=tmp_path, check=True, capture_output=True)
    restarted = json.loads(next(tmp_path.glob("out/*/findings.json")).read_text())["mactel"]["R"]["severity"]

    alone = severity(study)
    assert 0 < alone < 100  # not equal merely by clipping
    assert [severity(study, other), restarted, severity(backwards)] == pytest.approx([alone] * 3, abs=1e-6)
