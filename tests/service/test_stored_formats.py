"""What earlier releases stored must open, and what later ones store must be refused."""

import json
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from retinode.bundle import MANIFEST_NAME, Bundle
from retinode.errors import RetinodeError
from retinode.findings import Findings
from retinode.inference.models import Models
from retinode.reporting.report import Format
from retinode.service import actions
from retinode.service.stored_reports import REPORT_NAME
from tests.support.bundles import altered_bundle
from tests.support.site import open_site, states

ARCHIVES = sorted(Path(__file__).parents[1].glob("fixtures/stored-*.tar.xz"))


@pytest.mark.parametrize("archive", ARCHIVES or [None], ids=lambda path: path and path.name)
def test_an_earlier_releases_data_and_bundle_open_and_its_pending_work_is_done(archive, tmp_path, right):
    with tarfile.open(archive) as opened:
        opened.extractall(tmp_path, filter="data")
    models = SimpleNamespace(clinical=Models.load(Bundle.open(tmp_path / "bundle"), "cpu"))
    with open_site(models, right, data_dir=tmp_path / "data") as site:
        assert states(site.study(1)) == [{"pacs": "sent", "ehr": "waiting"}]
        stored = (site.study(1).revisions[0].folder / Format.FINDINGS).read_bytes()
        assert Findings.model_validate_json(stored) == site.report(1).findings
        actions.release(site.store, "1", 1, "Reviewer")
        assert site.work().status == "ignored"
        assert (site.study(1).status, len(site.ehr.resources("DiagnosticReport"))) == ("sent", 1)
        before = site.report(1)
        actions.rerun(site.store, "1")
        site.work()
        after = site.report(1)
    assert (after.revision, after.predecessor) == (2, before.uids)
    assert after.findings.screener.probability == pytest.approx(
        before.findings.screener.probability, abs=0.01
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda report: report["findings"].update(format_version=2), "newer Retinode"),
        (lambda report: report.update(a_later_field=1), "newer Retinode"),
        (lambda report: report.pop("uids"), "damaged"),
    ],
)
def test_a_stored_report_that_is_newer_or_damaged_is_held_and_not_sent(site, right, change, message):
    site.receive(right)
    site.analyse()
    path = site.study(1).revisions[0].folder / REPORT_NAME
    report = json.loads(path.read_text())
    change(report)
    path.write_text(json.dumps(report))
    study = site.work()
    assert (study.status, site.pacs.files) == ("held", {})
    assert message in study.reason


def test_a_newer_releases_bundle_is_refused(tmp_path):
    path = altered_bundle(tmp_path / "bundle").folder / MANIFEST_NAME
    manifest = json.loads(path.read_text())
    path.write_text(json.dumps(manifest | {"format_version": manifest["format_version"] + 1}))
    with pytest.raises(RetinodeError, match="newer Retinode"):
        Bundle.open(path.parent)
