import os
import re
from pathlib import Path

import pytest

from retinode.errors import RetinodeError
from retinode.settings.node import Settings, load_settings
from tests.support.outside import ROOT

PACS = '[[destinations]]\nname = "pacs"\nkind = "dicom"\nhost = "127.0.0.1"\nport = 104\nae_title = "PACS"\n'


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("RETINODE_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "node.toml").write_bytes(text.encode(encoding))
        return load_settings(tmp_path / "node.toml")

    return load


def test_nothing_is_required_and_the_default_is_loopback_with_no_destination():
    settings = load_settings(None)
    assert (settings.listener.host, settings.listener.port, settings.destinations) == ("127.0.0.1", 11112, ())
    assert list(settings.routes) == ["RETINODE", "RETINODE_IRD", "RETINODE_MACTEL", "RETINODE_ALL"]


@pytest.mark.parametrize("name", ["retinode.toml", "hospital.toml"])
def test_the_examples_load(name):
    assert load_settings(ROOT / "config" / name).destinations[0].name == "pacs"


def test_the_reference_names_every_key():
    schema = Settings.model_json_schema()
    keys = {key for section in (schema, *schema["$defs"].values()) for key in section.get("properties", ())}
    assert keys - set(re.findall(r"`\[*(\w+)\]*`", (ROOT / "docs/configuration.md").read_text())) == set()


def test_the_environment_overrides_single_keys(load, monkeypatch):
    monkeypatch.setenv("RETINODE_LISTENER__PORT", "104")
    monkeypatch.setenv("RETINODE_LISTENER__ALLOWED_CALLERS", '["PACS"]')
    monkeypatch.setenv("RETINODE_ISSUER", "123")
    monkeypatch.setenv("RETINODE_CALLER_ISSUERS__CLINIC_PACS", "Clinic")
    monkeypatch.setenv("RETINODE_SERVICE_HOST", "set by a container platform")
    settings = load('issuer = "FILE"\n[listener]\nhost = "0.0.0.0"\nport = 1\nquiet_seconds = 7')
    assert (settings.listener.port, settings.listener.quiet_seconds) == (104, 7)
    assert (settings.issuer_for("PACS"), settings.issuer_for("clinic_pacs")) == ("123", "Clinic")


def test_a_file_saved_on_windows_reads_the_same(load):
    text = f'issuer = "Hôpital"\n{PACS}'
    assert load(text.replace("\n", "\r\n"), "utf-8-sig") == load(text)
    for encoding in ("utf-16", "cp1252"):
        with pytest.raises(RetinodeError, match="Save it again with the encoding UTF-8"):
            load(text, encoding)


def test_paths_are_relative_to_the_file(load, tmp_path):
    settings = load('data_dir = "data"\nbundle = "models"')
    assert (settings.data_dir, settings.bundle) == (tmp_path / "data", str(tmp_path / "models"))
    settings = load('bundle = "demo"')
    assert (settings.data_dir, settings.bundle) == (tmp_path / "retinode-data", "demo")


def test_paths_in_any_section_are_too_and_those_in_the_environment_are_not(load, tmp_path, monkeypatch):
    monkeypatch.setenv("RETINODE_LISTENER__TLS__CA_FILE", "ca.pem")
    monkeypatch.setenv("EHR_TOKEN", "hunter2")
    web = '[[destinations]]\nname = "{}"\nkind = "dicomweb"\nurl = "https://pacs.example"\ntoken = {{ {} }}\n'
    settings = load(
        '[listener.tls]\ncertificate_file = "node.pem"\n'
        + web.format("first", 'file = "secrets/token"')
        + web.format("second", 'env = "EHR_TOKEN"')
        + '[[destinations]]\nname = "share"\nkind = "folder"\npath = "out"'
    )
    tls, (first, second, share) = settings.listener.tls, settings.destinations
    assert (tls.certificate_file, tls.ca_file) == (tmp_path / "node.pem", Path.cwd() / "ca.pem")
    assert (first.token.file, share.path) == (tmp_path / "secrets/token", tmp_path / "out")
    assert second.token.read() == "hunter2"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[listener]\nprot = 1", "listener.prot: There is no such key; the nearest is port."),
        ('[listener]\nissuer = "X"', "put it above the first [section]"),
        ('[listener]\nhost = "0.0.0.0"', 'allowed_callers = ["PACS"]'),
        ('[listener]\nhost = ""', 'allowed_callers = ["PACS"]'),
        ('[listener]\nallowed_callers = "PACS"', "Write a list in square brackets"),
        ("[listener]\nport = 70000", "listener.port: It should be less than or equal to 65535."),
        ('[routes]\nSEVENTEEN_LETTERS = ["ird"]', "1 to 16 ASCII characters"),
        ('[routes]\nEYES = ["glaucoma"]', "'screen', 'ird' or 'mactel'"),
        ('data_dir = "C:\\Users"', "single quotes"),
        ('data_dir = "C:\\temp\\retinode"', "single quotes"),
        (PACS.replace("port = 104\n", ""), "destinations #1.port: This key is required."),
        (PACS.replace("dicom", "fax"), "kind must be one of"),
        (PACS.replace("[[destinations]]", "[destinations]"), "double brackets"),
        (f'[priors]\nsource = "PACS"\n{PACS}', "source must name a destination"),
        (f'[priors]\nsource = "pacs"\nmethod = "wado"\n{PACS}', '"wado" for "dicomweb"'),
        ('[listener]\nretrieval_title = "RETINODE"', "is also a route"),
        (PACS * 2, 'Two destinations are named "pacs"'),
    ],
)
def test_a_fault_is_explained_in_the_files_own_terms(load, text, message):
    with pytest.raises(RetinodeError, match=re.escape(message)):
        load(text)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("RETINODE_LISTENER_PORT", "1", "Two underscores"),
        ("RETINODE_DATADIR", "x", "DATA_DIR"),
        ("RETINODE_LISTENER__PROT", "1", "the nearest is port"),
        ("RETINODE_LISTENER__ALLOWED_CALLERS", "PACS", "a list"),
    ],
)
def test_a_fault_in_the_environment_is_an_error_too(monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises(RetinodeError, match=message):
        load_settings(None)


def test_a_secret_is_never_shown(load):
    assert "hunter2" not in repr(load('database_url = "postgresql://me:hunter2@127.0.0.1/db"'))
    with pytest.raises(RetinodeError) as raised:
        load('databse_url = "postgresql://me:hunter2@127.0.0.1/db"')
    assert "hunter2" not in str(raised.value)
