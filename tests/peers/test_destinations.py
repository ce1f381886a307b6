import pytest
from pydantic import TypeAdapter, ValidationError

from retinode.settings.destinations import Destination

parse = TypeAdapter(Destination).validate_python
PACS = {"name": "pacs", "kind": "dicom", "host": "127.0.0.1", "port": 4242, "ae_title": "PACS"}
EHR = {
    "name": "ehr",
    "kind": "fhir",
    "url": "https://ehr.example/fhir",
    "patient_id_systems": {"HOSPITAL": "urn:oid:2.999.1"},
}


def test_an_ehr_waits_for_review_and_a_pacs_does_not():
    assert (parse(EHR).is_ehr, parse(EHR).release) == (True, "after_review")
    assert (parse(PACS).is_ehr, parse(PACS).release) == (False, "auto")


@pytest.mark.parametrize("host", ["pacs", "pacs-1.hospital.example", "192.0.2.1", "::1", "2001:db8::1"])
def test_a_host_is_a_name_or_an_address(host):
    assert parse(PACS | {"host": host}).host == host


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (PACS | {"name": "../pacs"}, "a name is"),
        (PACS | {"host": "pacs:104"}, "no scheme or port"),
        (PACS | {"host": ""}, "no scheme or port"),
        (PACS | {"port": 0}, "port"),
        (PACS | {"ae_title": "SEVENTEEN_LETTERS"}, "1 to 16"),
        (PACS | {"ae_title": "  "}, "1 to 16"),
        (PACS | {"calling_ae_title": "A\\B"}, "no backslash"),
        (PACS | {"timeout_seconds": 0}, "timeout_seconds"),
        (PACS | {"objects": []}, "objects"),
        (PACS | {"aetitle": "PACS"}, "aetitle"),
        (EHR | {"url": "ehr.example/fhir"}, "URL"),
        (EHR | {"url": "https://user:word@ehr.example"}, "base URL alone"),
        (EHR | {"url": "https://ehr.example?_format=json"}, "base URL alone"),
        (EHR | {"patient_id_systems": {}}, "name each issuer"),
        (EHR | {"patient_id_systems": {"": "urn:oid:2.999.1"}}, "name each issuer"),
        (EHR | {"patient_id_systems": {"HOSPITAL": "2.999.1"}}, "starts with urn:"),
        (EHR | {"token": "Bearer abc"}, "token alone"),
        (EHR | {"token": "abc", "url": "http://ehr.example"}, "needs an https URL"),
    ],
)
def test_a_mistake_is_named(settings, cause):
    with pytest.raises(ValidationError) as refusal:
        parse(settings)
    assert cause in "".join(f"{error['loc']} {error['msg']}" for error in refusal.value.errors())


def test_the_token_is_never_shown():
    destination = parse(EHR | {"token": "token-for-tests"})
    assert "token-for-tests" not in repr(destination) + destination.model_dump_json()
