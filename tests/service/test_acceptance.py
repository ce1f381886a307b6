import pytest
from pynetdicom import evt

from retinode.peers.query_retrieve import FIND, MOVE
from retinode.service.acceptance.check import check_site
from retinode.service.acceptance.results import Verdict
from retinode.service.acceptance.verify import RoundTrip
from retinode.service.stand_ins import ehr_stand_in, pacs_stand_in
from retinode.settings.node import Settings
from retinode.store.database import Store
from tests.support.bundles import altered_bundle, clinical_bundle
from tests.support.medplum import medplum
from tests.support.orthanc import orthanc
from tests.support.outside import free_port
from tests.support.reports import PATIENT
from tests.support.running_node import running_node
from tests.support.scripted_dicom import scripted_dicom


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


def test_check_fails_a_site_whose_peers_answer_but_would_file_and_fetch_nothing(tmp_path):
    with (
        scripted_dicom([FIND, MOVE], {evt.EVT_C_FIND: lambda event: iter(())}) as archive,
        ehr_stand_in([PATIENT]) as ehr,
    ):
        settings = Settings(
            data_dir=tmp_path,
            issuer="Hospital",
            listener={"port": free_port()},
            priors={"source": archive.name},
            destinations=[archive.model_copy(update={"objects": frozenset()}), ehr.destination],
        )
        found = failures(settings)
        assert list(found) == ["Destination ehr", "Priors"]
        assert "patient_id_systems" in found["Destination ehr"]
        assert "does not offer C-GET" in found["Priors"]

        by_move = settings.priors.model_copy(update={"method": "move"})
        mended = settings.model_copy(update={"issuer": "HOSPITAL", "priors": by_move, "shadow": True})
        details = {result.subject: result.detail for result in check_site(mended)}
    assert details[f"Destination {archive.name}"].endswith("It is only queried.")
    assert details["Destination ehr"].endswith("It is in shadow mode.")
    assert details["Priors"].endswith("answers queries.")


@pytest.mark.parametrize(
    ("change", "cause"), [({"objects": frozenset()}, "queried"), ({"shadow": True}, "shadow")]
)
def test_verify_stores_no_phantom_in_a_pacs_that_is_to_be_sent_nothing(tmp_path, change, cause):
    with pacs_stand_in() as pacs:
        settings = Settings(data_dir=tmp_path, destinations=[pacs.destination.model_copy(update=change)])
        with Store.open(settings) as store:
            (result,) = RoundTrip(settings, store, settings.pacs(), tmp_path, "RETINODE", True, 1).run()
    assert (result.verdict, cause in result.detail, pacs.instances) == (Verdict.FAILED, True, [])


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
