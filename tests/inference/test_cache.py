import errno
import io
import shutil
from dataclasses import replace

import pytest

from retinode.bundle import Bundle
from retinode.errors import PassingFaultError
from retinode.identity import Patient
from retinode.imaging import pixels
from retinode.imaging.files import read_headers
from retinode.imaging.phantoms import Phantom, make_study, save_study
from retinode.inference import engine, layout
from retinode.inference.models import Models
from retinode.service.pipeline import History, analyse_study, score_early
from retinode.settings.node import Settings
from retinode.settings.routes import DEFAULT_ROUTES
from tests.support.bundles import altered_bundle

DEMO = Bundle.open("demo")
ROUTE, SETTINGS = DEFAULT_ROUTES["RETINODE_ALL"], Settings(issuer="HOSPITAL")


@pytest.fixture(scope="module")
def visits():
    phantoms = (Phantom(seed=5, gene="CHM", mactel_severity=2.5, visit=visit) for visit in range(2))
    return [make_study(phantom, eyes="R", modalities=["faf", "oct"]) for phantom in phantoms]


@pytest.fixture
def spool(visits, tmp_path):
    """Each visit's folder."""
    return [save_study(study, tmp_path / str(number))[0].parent for number, study in enumerate(visits)]


@pytest.fixture
def work(monkeypatch):
    """The frames decoded and the images scored."""
    done, decode, on_cores = [], pixels._decode, engine.on_cores

    def scoring(run, passes):
        done.extend("scored" for _, image in passes if image.dtype == "uint8")
        return on_cores(run, passes)

    monkeypatch.setattr(pixels, "_decode", lambda *arguments: done.append("decoded") or decode(*arguments))
    monkeypatch.setattr(engine, "on_cores", scoring)
    return done


def files_in(folder, pattern="*.dcm"):
    return read_headers(folder.glob(pattern))[0]


def run(step, files, models, *earlier):
    patient = Patient.from_header(files[0].header, "HOSPITAL")
    return step(files, patient, ROUTE, models, SETTINGS, history=History(earlier, use_for_genes=True))


def test_after_early_scoring_even_a_restarted_node_repeats_nothing(spool, tmp_path, work, monkeypatch):
    before, today = spool
    expected = run(analyse_study, files_in(today), Models.load(DEMO), files_in(before))
    assert expected.findings.trends
    assert set(work) == {"decoded", "scored"}
    models = Models.load(DEMO, data_dir=tmp_path)
    run(score_early, files_in(today, "faf*"), models)
    run(score_early, files_in(today), models, files_in(before))

    work.clear()
    monkeypatch.delattr(layout, "select")
    restarted = Models.load(DEMO, data_dir=tmp_path)
    assert run(analyse_study, files_in(today), restarted, files_in(before)) == expected
    assert not work
    assert all((folder / "cache").stat().st_mode & 0o077 == 0 for folder in spool)


@pytest.mark.parametrize("data_dir", [None, "elsewhere"])
def test_nothing_is_written_beside_a_users_files(spool, tmp_path, work, data_dir):
    models = Models.load(DEMO, data_dir=data_dir and tmp_path / data_dir)
    first = run(analyse_study, files_in(spool[0]), models)
    work.clear()

    assert run(analyse_study, files_in(spool[0]), models) == first
    assert not work
    assert {path.suffix for path in spool[0].iterdir()} == {".dcm"}


def test_a_file_with_new_pixels_is_read_again(visits, spool):
    models = Models.load(DEMO)
    first = run(analyse_study, files_in(spool[0], "faf*"), models).findings
    changed = visits[0]["faf_R"].copy()
    changed.add_new("PixelData", "OB", visits[1]["faf_R"].PixelData)
    save_study({"faf_R": changed}, spool[0])

    again = run(analyse_study, files_in(spool[0], "faf*"), models).findings
    assert again.genes.raw_probabilities != first.genes.raw_probabilities
    assert again == run(analyse_study, files_in(spool[0], "faf*"), Models.load(DEMO)).findings


def test_another_model_or_preparation_gets_none_of_the_old_results(spool, tmp_path):
    files, old = files_in(spool[0]), Models.load(DEMO)
    first = run(analyse_study, files, old).findings
    manifest = DEMO.manifest
    fewer = {
        kind: each.model_copy(update={"graphs": each.graphs[:2]})
        for kind, each in manifest.genes.ensembles.items()
    }
    narrower = manifest.mactel.preparation.model_copy(update={"width_mm": 2.0})
    new = Models.load(
        altered_bundle(tmp_path / "bundle", genes={"ensembles": fewer}, mactel={"preparation": narrower})
    )

    findings = run(analyse_study, files, replace(new, cache=old.cache)).findings
    assert findings == run(analyse_study, files, new).findings
    assert findings.genes.raw_probabilities != first.genes.raw_probabilities
    assert findings.mactel.R.severity != first.mactel.R.severity


def test_entries_torn_by_a_power_cut_are_worked_out_again(spool, tmp_path):
    models = Models.load(DEMO, data_dir=tmp_path)
    expected = run(analyse_study, files_in(spool[0]), models)
    for number, path in enumerate(sorted((spool[0] / "cache").iterdir())):
        whole = path.read_bytes()
        path.write_bytes([b"", whole[:-40], bytes(len(whole))][number % 3])
    assert run(analyse_study, files_in(spool[0]), models) == expected


def test_a_read_that_fails_once_is_not_remembered_as_a_damaged_scan(spool, tmp_path, monkeypatch):
    class FailingDisk(io.FileIO):
        def readinto(self, buffer):
            raise OSError(errno.EIO, "Input/output error")

    files, models = files_in(spool[0], "faf*"), Models.load(DEMO, data_dir=tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr("retinode.imaging.files.FileIO", FailingDisk)
        with pytest.raises(PassingFaultError, match="Input/output error"):
            run(analyse_study, files, models)
        with pytest.raises(PassingFaultError, match="Input/output error"):
            files_in(spool[0])
    assert run(analyse_study, files, models).findings.genes


def test_a_study_that_is_erased_while_it_is_scored_stays_erased(spool, tmp_path):
    cache = Models.load(DEMO, data_dir=tmp_path).cache
    cache.about_files(files_in(spool[0]), "anything", lambda: shutil.rmtree(spool[0]) or {})
    assert not spool[0].exists()


def test_early_scoring_passes_over_a_study_that_would_be_held(spool, work):
    files = files_in(spool[0])
    score_early(files, Patient(issuer="HOSPITAL", id="1"), ROUTE, Models.load(DEMO), SETTINGS)
    assert not work
