from copy import deepcopy
from types import SimpleNamespace

import pytest

from retinode.bundle import Bundle
from retinode.imaging.phantoms import Phantom, make_study
from retinode.inference.models import Models
from tests.support.bundles import clinical_bundle
from tests.support.postgresql import postgresql_server
from tests.support.site import open_site


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    clinical = clinical_bundle(tmp_path_factory.mktemp("bundles") / "clinical")
    return SimpleNamespace(
        demo=Models.load(Bundle.open("demo"), "cpu"), clinical=Models.load(clinical, "cpu")
    )


@pytest.fixture(scope="session")
def eyes():
    return list(make_study(Phantom(0, "ABCA4"), modalities=["faf"]).values())


@pytest.fixture
def right(eyes):
    return deepcopy(eyes[0])


@pytest.fixture
def left(eyes):
    return deepcopy(eyes[1])


@pytest.fixture
def database():
    """Settings that choose the database. A module runs on both by returning `each_database` here."""
    return {}


@pytest.fixture(scope="session")
def postgresql():
    with postgresql_server() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def each_database(request):
    if request.param == "sqlite":
        return {}
    return {"database_url": request.getfixturevalue("postgresql").new_database()}


@pytest.fixture
def site(tmp_path, models, right, database):
    with open_site(models, right, data_dir=tmp_path, **database) as site:
        yield site
