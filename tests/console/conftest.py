import pytest

from retinode.imaging.phantoms import Phantom, make_study
from retinode.inference.models import Models
from tests.support.bundles import clinical_bundle
from tests.support.console import open_console


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    bundle = clinical_bundle(tmp_path_factory.mktemp("bundles") / "clinical")
    return Models.load(bundle, "cpu")


@pytest.fixture(scope="session")
def image():
    return make_study(Phantom(0, "ABCA4"), modalities=["faf"], eyes="R")["faf_R"]


@pytest.fixture
def console(tmp_path, models, image):
    with open_console(tmp_path, models, image) as console:
        yield console
