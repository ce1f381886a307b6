import base64
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinode.genes import GENES
from retinode.reporting import codes, wording
from retinode.reporting.fhir import transaction
from retinode.reporting.fhir.datatypes import HGNC, LOCAL_CODES, iso_date, score
from tests.support.fhir_validators import fhir_validators
from tests.support.reports import PATIENT, REPORTS, build_report

PDF = b"%PDF-1.7\n" + bytes(range(256))
FULL = REPORTS["full"]
KINDS = REPORTS | {"withdrawing": build_report(supersedes=FULL, genes=None, mactel=None)}
every_kind = pytest.mark.parametrize("report", KINDS.values(), ids=KINDS)


def bundle_of(report):
    return json.loads(transaction(report, PDF))


def resources(bundle, resource_type):
    return [
        entry["resource"] for entry in bundle["entry"] if entry["resource"]["resourceType"] == resource_type
    ]


def first(bundle, resource_type):
    return resources(bundle, resource_type)[0]


def coded(elements, code):
    return [element for element in elements if element["code"]["coding"][0]["code"] == code.code]


def objects(value):
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from objects(item)


def candidates(report):
    observations = resources(bundle_of(report), "Observation")
    return coded(observations, codes.gene_value(report.findings.genes.calibrated))


def hgnc_ids(value):
    return [found["code"] for found in objects(value) if found.get("system") == HGNC]


@pytest.fixture(scope="module")
def errors_in():
    with fhir_validators() as errors:
        yield errors


@every_kind
def test_no_validator_finds_an_error(report, errors_in):
    assert errors_in(bundle_of(report)) == {}


PLANTED = {
    "no status": (
        lambda b: first(b, "DiagnosticReport").pop("status"),
        {"fhir.resources", "medplum", "fhir.js"},
    ),
    "R5 element": (
        lambda b: first(b, "DiagnosticReport").update(note=[{"text": "x"}]),
        {"fhir.resources", "medplum", "fhir.js"},
    ),
    "unknown status": (lambda b: first(b, "Observation").update(status="guessed"), {"fhir.js"}),
    "time without zone": (
        lambda b: first(b, "Provenance").update(recorded="2026-03-14T10:15:30"),
        {"fhir.resources"},
    ),
    "obs-6": (
        lambda b: first(b, "Observation").update(dataAbsentReason={"text": "x"}),
        {"medplum", "invariants"},
    ),
    "bdl-3": (lambda b: b["entry"][0].pop("request"), {"medplum", "invariants"}),
    "qty-3": (lambda b: first(b, "Observation")["valueQuantity"].pop("system"), {"invariants"}),
    "att-1": (lambda b: first(b, "DiagnosticReport")["presentedForm"][0].pop("contentType"), {"invariants"}),
}


@pytest.mark.parametrize(("plant", "finders"), PLANTED.values(), ids=PLANTED)
def test_each_validator_finds_a_planted_error(plant, finders, errors_in):
    bundle = bundle_of(FULL)
    plant(bundle)
    assert errors_in(bundle).keys() >= finders


@every_kind
def test_references_resolve_local_codes_exist_and_nothing_is_empty(report):
    """No validator checks these."""
    bundle = bundle_of(report)
    parts = list(objects(bundle))
    urls = [entry["fullUrl"] for entry in bundle["entry"]]
    assert len(set(urls)) == len(urls)
    assert {part["reference"] for part in parts if "reference" in part} <= set(urls)
    genes = report.findings.genes.probabilities if report.findings.genes else ()
    known = {code.code for code in (*codes.CONCEPTS, *map(codes.predicted_gene, genes))}
    assert {part["code"] for part in parts if part.get("system") == LOCAL_CODES} <= known
    assert not [value for part in parts for value in part.values() if value in (None, "", [], {})]


@every_kind
def test_a_prediction_cannot_pass_for_a_genetic_test_a_diagnosis_or_a_signed_report(report):
    bundle = bundle_of(report)
    parts = list(objects(bundle))
    used = {part["code"] for part in parts if "system" in part and "code" in part}
    assert not used & {"51969-4", "69548-6", "48018-6", "GE", "LAB", "laboratory"}
    elements = {element for part in parts for element in part}
    assert not elements & {"conclusionCode", "interpretation", "profile", "specimen", "resultsInterpreter"}
    types = {entry["resource"]["resourceType"] for entry in bundle["entry"]}
    assert types <= {"Device", "ImagingStudy", "Observation", "DiagnosticReport", "Provenance"}
    (diagnostic_report,) = resources(bundle, "DiagnosticReport")
    assert diagnostic_report["status"] == "preliminary"
    assert wording.AI_NOTICE in diagnostic_report["conclusion"]
    for resource in (diagnostic_report, *resources(bundle, "Observation")):
        assert resource["meta"]["security"][0]["code"] == "AIAST"
    for observation in resources(bundle, "Observation"):
        assert "predicted from images" in observation["code"]["text"]
        assert not hgnc_ids([observation["code"], observation.get("valueCodeableConcept")])
        if observation["status"] != "cancelled":
            assert observation["status"] == "preliminary"
            assert wording.AI_NOTICE in observation["note"][0]["text"]


@pytest.mark.parametrize(("kind", "is_marked"), [("demonstration", True), ("full", False)])
def test_every_result_of_a_demonstration_is_marked_as_one(kind, is_marked):
    bundle = bundle_of(REPORTS[kind])
    for resource in (*resources(bundle, "DiagnosticReport"), *resources(bundle, "Observation")):
        assert resource["code"]["text"].startswith("DEMONSTRATION") == is_marked
        assert ("HTEST" in [label["code"] for label in resource["meta"]["security"]]) == is_marked


def test_each_candidate_has_its_probability_hgnc_id_rank_and_membership():
    found = [
        (
            observation["valueQuantity"]["value"],
            hgnc_ids(observation),
            coded(observation["component"], codes.RANK)[0]["valueInteger"],
            coded(observation["component"], codes.IN_SET)[0]["valueBoolean"],
        )
        for observation in candidates(FULL)
    ]
    assert found == [
        (0.62, ["HGNC:34"], 1, True),
        (0.17, ["HGNC:9942"], 2, True),
        (0.08, [GENES["PROM1"].hgnc_id], 3, True),
        (0.04, ["HGNC:12703"], 4, False),
        (0.02, [GENES["CRX"].hgnc_id], 5, False),
    ]


def test_lhon_has_no_hgnc_id():
    lhon, opa1, *_ = candidates(REPORTS["lhon"])
    assert lhon["code"]["text"].startswith("LHON")
    assert (hgnc_ids(lhon), hgnc_ids(opa1)) == ([], [GENES["OPA1"].hgnc_id])


def test_an_uncalibrated_number_is_never_called_a_probability():
    assert len(candidates(REPORTS["uncalibrated"])) == 5
    assert not re.search("probability", json.dumps(bundle_of(REPORTS["uncalibrated"])), re.IGNORECASE)


@pytest.mark.parametrize(
    ("kind", "members"), [("set_beyond_shortlist", 8), ("large_set", 0), ("empty_set", 0)]
)
def test_the_set_lists_all_its_members_unless_inconclusive(kind, members):
    (observation,) = coded(resources(bundle_of(REPORTS[kind]), "Observation"), codes.SET_MEMBER)
    assert len(hgnc_ids(observation)) == members
    assert observation["valueString"].startswith("Inconclusive") == (not members)


def test_each_eye_has_its_own_grade_and_severity():
    found = {
        eye["bodySite"]["coding"][0]["code"]: (
            eye["bodySite"]["text"],
            eye["valueQuantity"]["value"],
            eye["component"][0]["valueQuantity"]["value"],
        )
        for eye in coded(resources(bundle_of(FULL), "Observation"), codes.MACTEL_GRADE)
    }
    assert found == {"18944008": ("right eye", 2, 38.4), "8966001": ("left eye", 4, 66.9)}


def test_an_alert_is_said_first_in_the_report_and_in_every_result():
    report = REPORTS["alerts"]
    bundle = bundle_of(report)
    texts = [observation["note"][0]["text"] for observation in resources(bundle, "Observation")]
    for text in (first(bundle, "DiagnosticReport")["conclusion"], *texts):
        assert text.startswith(wording.alerts(report.findings)[0])


def test_a_study_that_was_not_analysed_has_no_number():
    bundle = bundle_of(REPORTS["not_analysed"])
    assert resources(bundle, "Observation") == []
    assert "Not analysed" in first(bundle, "DiagnosticReport")["conclusion"]


def test_the_pdf_the_model_and_the_images_used_are_all_there():
    bundle = bundle_of(FULL)
    assert base64.b64decode(first(bundle, "DiagnosticReport")["presentedForm"][0]["data"]) == PDF
    assert FULL.findings.model.bundle_hash in [part["value"] for part in first(bundle, "Device")["version"]]
    sources = {entity["what"]["identifier"]["value"] for entity in first(bundle, "Provenance")["entity"]}
    assert sources == {f"urn:oid:{scan.images[0].sop_instance_uid}" for scan in FULL.findings.scans}


def test_a_stored_report_gives_the_same_bytes_again():
    assert transaction(type(FULL).model_validate_json(FULL.model_dump_json()), PDF) == transaction(FULL, PDF)


def test_users_text_arrives_intact_and_stays_out_of_urls():
    report = REPORTS["awkward_text"]
    bundle = bundle_of(report)
    study = first(bundle, "ImagingStudy")
    assert study["description"] == report.study.description
    assert study["subject"]["identifier"]["value"] == report.patient.id
    assert all(re.fullmatch(r"\w+/[0-9a-f-]{36}", entry["request"]["url"]) for entry in bundle["entry"])


@pytest.mark.parametrize("change", [{"id": "P0002"}, {"id": "p0001"}, {"issuer": "CLINIC"}])
def test_another_patient_with_the_same_study_shares_only_the_device(change):
    ours, theirs = (
        {entry["request"]["url"] for entry in bundle_of(report)["entry"]}
        for report in (FULL, build_report(PATIENT.model_copy(update=change)))
    )
    assert [url.split("/")[0] for url in ours & theirs] == ["Device"]


@given(st.floats(0, 1))
def test_a_score_is_close_to_its_value_and_never_certain(value):
    assert 0 < score(value)["value"] < 1
    assert score(value)["value"] == pytest.approx(value, abs=1.1e-4)


@pytest.mark.parametrize(
    ("written", "read"),
    [("19700131", "1970-01-31"), ("1970.01.31", "1970-01-31"), ("", ""), ("19701345", ""), ("1970", "")],
)
def test_only_a_real_date_becomes_a_fhir_date(written, read):
    assert iso_date(written) == read
