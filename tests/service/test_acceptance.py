import pytest

from retinode.service.acceptance.check import check_site
from retinode.service.acceptance.results import Verdict
from retinode.settings.node import Settings
from tests.support.bundles import altered_bundle, clinical_bundle
from tests.support.medplum import medplum
from tests.support.orthanc import orthanc
from tests.support.outside import free_port
from tests.support.running_node import running_node


def failures(settings):
    return {
        result.subject: result.detail for result in check_site(settings) if result.verdict is Verdict.FAILED
    }


def test_check_says_what_to_fix_and_creates_nothing(tmp_path):
    bundle = altered_bundle(tmp_path / "bundle")
    (bundle.folder / bundle.manifest.mactel.head.name).write_bytes(b"damaged")
    (tmp_path / "file").touch()

    found = failures(
        Settings(
            bundle=str(bundle.folder),
            data_dir=tmp_path / "file/data",
            listener={"port": free_port(), "tls": {"certificate_file": "no.pem", "ca_file": "no.pem"}},
            destinations=[
                {"name": "pacs", "kind": "dicom", "host": "127.0.0.1", "port": free_port(), "ae_title": "P"}
            ],
        )
    )

    assert list(found) == ["Bundle", "Disk", "Listener", "Destination pacs"]
    for detail, words in zip(
        found.values(), ["Restore the bundle", "Change data_dir", "PEM", "Check host"], strict=True
    ):
        assert words in detail
    assert failures(Settings(data_dir=tmp_path / "new", listener={"port": free_port()})) == {}
    assert not (tmp_path / "new").exists()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A node with a real bundle, whose EHR would take anything unreviewed."""
    folder, port = tmp_path_factory.mktemp("site"), free_port()
    with (
        orthanc(folder / "pacs", forward_to=("RETINODE_ALL", port)) as pacs,
        medplum() as ehr,
        running_node(
            folder / "node",
            bundle=clinical_bundle(folder / "bundle").folder,
            listener={"port": port, "quiet_seconds": 2},
            destinations=[pacs.destination, ehr.destination.model_copy(update={"release": "auto"})],
        ) as node,
    ):
        yield node


def test_verify_records_a_round_trip_that_pacs_routed_and_files_nothing_in_the_ehr(site, tmp_path):
    site.command("verify", "--routed", "--out", tmp_path)

    record = (tmp_path / "acceptance.txt").read_text()
    for subject in (
        "Destination ehr",
        "Analysis and delivery",
        "Reports back from pacs",
        "dciodvfy",
        "PixelMed",
    ):
        assert f"passed   {subject}: " in record
    assert "Outcome: passed" in record
    deliveries = site.studies()[0]["revisions"][-1]["deliveries"]
    assert {each["destination"]: each["state"] for each in deliveries} == {"pacs": "sent", "ehr": "dropped"}


def test_verify_fails_where_the_node_refuses_the_phantom(site, tmp_path):
    result = site.command("verify", "--route", "UNKNOWN", "--out", tmp_path, check=False)

    assert result.returncode == 1
    assert "FAILED   Phantom into the node" in (tmp_path / "acceptance.txt").read_text()
