import json

import pytest
from jwcrypto.jwk import JWK
from typer.testing import CliRunner

from retinode.cli.commands.jwks import app
from retinode.errors import HoldError
from retinode.reporting.delivery import deliver, probe
from retinode.settings.node import load_settings
from tests.support.deliveries import outgoing
from tests.support.medplum import SYSTEM
from tests.support.reports import PATIENT, REPORTS
from tests.support.scripted_http import scripted_http
from tests.support.smart_server import SmartServer

KEYS = {"RS384": JWK.generate(kty="RSA", size=2048), "ES384": JWK.generate(kty="EC", crv="P-384")}
CONFIGURATION = """
[[destinations]]
name = "ehr"
kind = "fhir"
url = "{url}"
patient_id_systems = {{ HOSPITAL = "{system}" }}

[destinations.smart]
client_id = "retinode"
private_key = {{ file = "key.pem" }}
"""


def save(key, folder):
    (folder / "key.pem").write_bytes(key.export_to_pem(private_key=True, password=None))


@pytest.fixture
def register(ehr, tmp_path):
    """Set a site up as the manual says. Returns its destination and the authorisation server."""
    server = SmartServer("retinode")

    def registered(key=KEYS["ES384"], **smart):
        save(key, tmp_path)
        file = tmp_path / "retinode.toml"
        keys = "".join(f'{name} = "{value}"\n' for name, value in smart.items())
        file.write_text(CONFIGURATION.format(url=url, system=SYSTEM) + keys)
        server.token_url = smart.get("token_url", f"{url}/token")
        server.jwks = CliRunner().invoke(app, ["--config", str(file)], catch_exceptions=False).stdout
        return load_settings(file).destinations[0], server

    with scripted_http(server.guarding(ehr.relay)) as (url, _):
        yield registered


@pytest.mark.parametrize("algorithm", KEYS)
def test_one_discovered_token_serves_every_delivery(ehr, register, algorithm):
    ehr.add_patient(PATIENT)
    destination, server = register(KEYS[algorithm])
    probe(destination)
    deliver(destination, outgoing(REPORTS["full"]))
    assert len(ehr.resources("DiagnosticReport")) == 1
    ((header, _, scope),) = server.grants
    assert header == {"alg": algorithm, "kid": KEYS[algorithm].thumbprint(), "typ": "JWT"}
    assert {"system/Patient.rs", "system/DiagnosticReport.crus"} < set(scope.split())
    assert not JWK(**json.loads(server.jwks)["keys"][0]).has_private


def test_a_revoked_token_is_renewed_once(register):
    destination, server = register()
    probe(destination)
    server.tokens.clear()
    probe(destination)
    assert len(server.grants) == 2


def test_a_spent_token_is_not_used(register):
    destination, server = register()
    server.expires_in = 0
    probe(destination)
    assert len(server.grants) > 1


def test_a_token_url_elsewhere_is_used_only_if_the_configuration_names_it(register):
    destination, server = register()
    with scripted_http(server.guarding(None)) as (elsewhere, requests):
        server.token_url = f"{elsewhere}/token/?realm=a"
        with pytest.raises(HoldError, match=r"set smart\.token_url"):
            probe(destination)
        assert requests == []
        named = {"scope": "system/*.read", "key_id": "first", "jwks_url": "https://keys.example/"}
        probe(register(token_url=server.token_url, **named)[0])
    ((header, _, scope),) = server.grants
    assert [scope, header["kid"], header["jku"]] == list(named.values())


@pytest.mark.parametrize("mistake", ["key", "client"])
def test_a_wrong_key_or_client_is_held_with_what_to_check(register, tmp_path, mistake):
    destination, server = register(key_id="first")
    if mistake == "key":
        save(JWK.generate(kty="EC", crv="P-384"), tmp_path)
    else:
        server.client_id = "another"
    with pytest.raises(HoldError, match=r"invalid_client.*retinode jwks"):
        probe(destination)


@pytest.mark.parametrize("kind", [{"kty": "EC", "crv": "P-256"}, {"kty": "RSA", "size": 1024}])
def test_a_key_that_smart_does_not_allow_is_named(register, kind):
    with pytest.raises(HoldError, match=r"key\.pem.*P-384"):
        register(JWK.generate(**kind))
