from datetime import UTC, datetime
from io import BytesIO

import pytest
from pydicom import dcmread
from pydicom.uid import RLELossless

from retinode.bundle import Bundle
from retinode.errors import HoldError
from retinode.findings import Modality
from retinode.identity import Patient
from retinode.imaging.files import read_headers
from retinode.imaging.phantoms import Phantom, make_study, save_study
from retinode.inference.models import Models
from retinode.reporting.render import render
from retinode.reporting.report import Format
from retinode.service.pipeline import analyse_study
from retinode.settings.node import Settings
from retinode.settings.routes import DEFAULT_ROUTES
from tests.support.bundles import clinical_bundle

NOW = datetime(2027, 1, 1, tzinfo=UTC)
PHANTOM = Patient(issuer="HOSPITAL", id="1", is_phantom=True)
DEMO = Models.load(Bundle.open("demo"))


@pytest.fixture
def study():
    return make_study(Phantom(seed=3, gene="RS1"), modalities=[Modality.FAF])


@pytest.fixture
def analysed(tmp_path_factory):
    def run(study, patient=PHANTOM, title="RETINODE", models=DEMO):
        files, _ = read_headers(save_study(study, tmp_path_factory.mktemp("study")))
        return analyse_study(files, patient, DEFAULT_ROUTES[title], models, Settings())

    return run


def test_the_demonstration_bundle_holds_a_real_patient_and_a_real_bundle_does_not(study, analysed, tmp_path):
    real = PHANTOM.model_copy(update={"is_phantom": False})
    with pytest.raises(HoldError, match="demonstration bundle"):
        analysed(study, real)

    findings = analysed(study, real, models=Models.load(clinical_bundle(tmp_path / "bundle"))).findings
    assert findings.analysed
    assert not findings.demonstration


def test_the_fingerprint_follows_identity_route_and_inputs(study, analysed):
    fingerprints = [
        analysed(study).fingerprint,
        analysed(study, PHANTOM.model_copy(update={"id": "2"})).fingerprint,
        analysed(study, title="RETINODE_IRD").fingerprint,
        analysed({"faf_R": study["faf_R"]}).fingerprint,
    ]
    study["faf_L"].PixelData = study["faf_L"].PixelData[::-1]
    fingerprints.append(analysed(study).fingerprint)

    assert len(set(fingerprints)) == 5


def test_another_lossless_syntax_or_a_skipped_file_keeps_the_fingerprint(study, analysed):
    before = analysed(study).fingerprint
    study["faf_R"].compress(RLELossless, generate_instance_uid=False)
    extra = make_study(Phantom(seed=3, gene="RS1"), eyes=["R"], modalities=[Modality.IR])["ir_R"]
    extra.SeriesDescription = "Single BR 30° ART"

    assert analysed({**study, "reflectance": extra}).fingerprint == before


def test_uids_are_the_same_on_a_retry_and_new_for_each_revision(study, analysed):
    first = analysed(study).report(1, None, NOW)

    assert analysed(study).report(1, None, datetime.now(UTC)).uids == first.uids
    assert analysed(study).report(2, first.uids, NOW).uids.sr != first.uids.sr


def test_only_a_study_with_a_spectralis_retinal_scan_gets_a_report(study, analysed):
    for image in study.values():
        image.SeriesDescription = "Single FA 55°"
    assert not analysed(study).findings.analysed

    for image in study.values():
        image.Manufacturer, image.ManufacturerModelName = "Another maker", "Another camera"
    assert analysed(study) is None


def test_a_late_unusable_image_changes_a_report_that_lacks_a_scan(study, analysed):
    for image in study.values():
        image.SeriesDescription = "Single FA 55°"

    assert analysed({"faf_R": study["faf_R"]}).fingerprint != analysed(study).fingerprint


def test_dicom_reports_name_an_issuer_only_where_their_images_do(study, analysed):
    def issuer():
        sr = render(analysed(study).report(1, None, NOW))[Format.SR]
        return dcmread(BytesIO(sr)).get("IssuerOfPatientID")

    assert issuer() is None
    for image in study.values():
        image.IssuerOfPatientID = "HOSPITAL"
    assert issuer() == "HOSPITAL"
