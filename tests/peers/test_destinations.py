import pytest
from pydantic import TypeAdapter, ValidationError

from retinode.errors import HoldError
from retinode.settings.destinations import Destination
from retinode.settings.secrets import Secret

parse = TypeAdapter(Destination).validate_python
PACS = {"name": "pacs", "kind": "dicom", "host": "127.0.0.1", "port": 4242, "ae_title": "PACS"}
EHR = {
    "name": "ehr",
    "kind": "fhir",
    "url": "https://ehr.example/fhir",
    "patient_id_systems": {"HOSPITAL": "urn:oid:2.999.1"},
}
CLEAR = EHR | {"url": "http://ehr.example"}
DOCUMENTS = EHR | {"kind": "fhir-document"}
HL7 = {"name": "interface-engine", "kind": "hl7", "host": "127.0.0.1", "port": 2575}
FOLDER = {"name": "share", "kind": "folder", "path": "reports"}
SECRET = {"env": "EHR_SECRET"}
SMART = {"client_id": "retinode", "private_key": SECRET}


def test_an_ehr_waits_for_review_and_a_pacs_does_not():
    for ehr in map(parse, (EHR, DOCUMENTS, HL7, FOLDER)):
        assert (ehr.is_ehr, ehr.release, ehr.shadow) == (True, "after_review", False)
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
        (PACS | {"objects": ["jpeg"]}, "objects"),
        (PACS | {"aetitle": "PACS"}, "aetitle"),
        (EHR | {"url": "ehr.example/fhir"}, "URL"),
        (EHR | {"url": "https://user:word@ehr.example"}, "base URL alone"),
        (EHR | {"url": "https://ehr.example?_format=json"}, "base URL alone"),
        (EHR | {"patient_id_systems": {}}, "name each issuer"),
        (EHR | {"patient_id_systems": {"": "urn:oid:2.999.1"}}, "name each issuer"),
        (EHR | {"patient_id_systems": {"HOSPITAL": "2.999.1"}}, "starts with urn:"),
        (EHR | {"token": "abc"}, "say where the secret is"),
        (EHR | {"token": {"file": "a", "env": "B"}}, "say where the secret is"),
        (CLEAR | {"token": SECRET}, "needs an https URL"),
        (CLEAR | {"username": "a", "password": SECRET}, "needs an https URL"),
        (CLEAR | {"smart": SMART}, "needs an https URL"),
        (CLEAR | {"tls": {"ca_file": "a.pem"}}, "needs an https URL"),
        (EHR | {"smart": SMART | {"token_url": "http://login.example"}}, "needs an https URL"),
        (EHR | {"smart": SMART, "token": SECRET}, "no token or password"),
        (EHR | {"username": "a"}, "both username and password"),
        (EHR | {"username": "a:b", "password": SECRET}, "no colon"),
        (EHR | {"username": "a", "password": SECRET, "token": SECRET}, "either a token"),
        (DOCUMENTS | {"document_status": "final", "release": "auto"}, "needs a reviewer"),
        (HL7 | {"sending_facility": "a\rb"}, "ASCII"),
        (FOLDER | {"files": []}, "files"),
    ],
)
def test_a_mistake_is_named(settings, cause):
    with pytest.raises(ValidationError) as refusal:
        parse(settings)
    assert cause in "".join(f"{error['loc']} {error['msg']}" for error in refusal.value.errors())


def test_a_secret_is_never_shown(monkeypatch):
    monkeypatch.setenv("EHR_SECRET", "token-for-tests")
    destination = parse(EHR | {"token": SECRET})
    assert destination.token.read() == "token-for-tests"
    with pytest.raises(ValidationError) as refusal:
        parse(EHR | {"token": "token-for-tests"})
    messages = [error["msg"] for error in refusal.value.errors()]
    assert "token-for-tests" not in f"{destination!r} {destination.model_dump_json()} {messages}"


@pytest.mark.parametrize("saved", [b"word", b"word\n", b"word\r\n", b"\xef\xbb\xbfword\r\n\r\n"])
def test_a_secret_is_the_same_however_an_editor_saved_it(tmp_path, saved):
    (tmp_path / "secret").write_bytes(saved)
    assert Secret(file=tmp_path / "secret").read() == "word"


@pytest.mark.parametrize(
    ("saved", "cause"), [(None, "cannot be read"), (b"\n", "empty"), ("word".encode("utf-16"), "not UTF-8")]
)
def test_an_unusable_secret_is_named_by_its_place(tmp_path, saved, cause):
    if saved:
        (tmp_path / "secret").write_bytes(saved)
    with pytest.raises(HoldError, match=f"the file .*secret .*{cause}"):
        Secret(file=tmp_path / "secret").read()
