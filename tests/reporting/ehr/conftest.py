import pytest

from retinode.settings.secrets import Secret
from tests.support.fhir_validators import fhir_validators
from tests.support.medplum import medplum


@pytest.fixture(scope="session")
def fhir_server(tmp_path_factory):
    token = tmp_path_factory.mktemp("ehr") / "token"
    token.write_text("token-for-tests\n")
    with medplum(token=Secret(file=token)) as running:
        yield running


@pytest.fixture
def ehr(fhir_server):
    fhir_server.clear()
    return fhir_server


@pytest.fixture(scope="session")
def errors_in():
    with fhir_validators() as errors:
        yield errors
