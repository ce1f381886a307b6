import json
import shutil

import pytest
from typer.testing import CliRunner

from retinode.cli import app
from retinode.errors import RetinodeError
from retinode.findings import Modality
from retinode.imaging.phantoms import Phantom, make_study, save_study

FILES = ["findings.json", "report.fhir.json", "report.pdf", "report.pdf.dcm", "report.sr.dcm"]


def analyse(folder, *options):
    arguments = ["analyse", str(folder / "in"), "--out", str(folder / "out"), *options]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def faf_study(seed, **attributes):
    study = make_study(Phantom(seed, gene="BEST1"), modalities=[Modality.FAF])
    for image in study.values():
        image.update(attributes)
    return study


def test_a_study_gets_a_folder_with_every_format(tmp_path):
    save_study(make_study(Phantom(7, gene="BEST1", mactel_severity=1.5)), tmp_path / "in")

    result = analyse(tmp_path, "--route", "RETINODE", "--route", "retinode_mactel")

    (folder,) = (tmp_path / "out").iterdir()
    assert sorted(path.name for path in folder.iterdir()) == FILES
    findings = json.loads((folder / "findings.json").read_text())
    assert findings["genes"]["probabilities"]["BEST1"] > 0.5
    assert findings["screener"]["probability"] > 0.5
    assert (findings["mactel"]["R"]["grade"], findings["mactel"]["L"]["grade"]) == (1, 1)
    assert 0 < findings["mactel"]["R"]["severity"] < 50
    assert result.exit_code == 0
    assert "BEST1" in result.output


def test_a_zipped_study_is_analysed_and_a_stray_file_in_it_is_named(tmp_path):
    save_study(faf_study(1), tmp_path / "study")
    (tmp_path / "study/notes.txt").write_text("not DICOM")
    shutil.make_archive(tmp_path / "in/visit", "zip", tmp_path / "study")

    result = analyse(tmp_path)

    assert "visit.zip/notes.txt" in result.output
    assert len(list(tmp_path.glob("out/*/report.pdf"))) == 1


def test_a_held_study_fails_the_command_and_stops_no_other(tmp_path):
    save_study(faf_study(1, QualityControlSubject="NO"), tmp_path / "in/real")
    save_study(phantom := faf_study(2), tmp_path / "in/phantom")

    result = analyse(tmp_path)

    assert result.exit_code == 1
    assert "Held, with no report" in result.output
    (folder,) = (tmp_path / "out").iterdir()
    assert folder.name == phantom["faf_R"].StudyInstanceUID
    assert json.loads((folder / "findings.json").read_text())["mactel"] is None


@pytest.mark.filterwarnings("ignore:Invalid value for VR UI")
def test_a_study_uid_never_leads_out_of_the_output_folder(tmp_path):
    save_study(faf_study(1, StudyInstanceUID="../escaped"), tmp_path / "in")

    analyse(tmp_path)

    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]
    assert len(list(tmp_path.glob("out/*/report.pdf"))) == 1


@pytest.mark.parametrize(
    ("options", "message"), [(["--route", "NOPE"], "no route NOPE"), ([], "No Spectralis retinal scan")]
)
def test_bad_input_names_its_cause(tmp_path, options, message):
    (tmp_path / "in").mkdir()
    with pytest.raises(RetinodeError, match=message):
        analyse(tmp_path, *options)


def test_several_studies_of_one_patient_give_a_trend_once_the_issuer_is_known(tmp_path):
    for seed, visit in [(7, 0), (7, 1), (8, 2)]:
        study = make_study(
            Phantom(seed, mactel_severity=1.5 + visit, visit=visit), eyes="R", modalities=["oct"]
        )
        save_study(study, tmp_path / f"in/{visit}")

    unlinked = analyse(tmp_path, "--route", "RETINODE_MACTEL").output
    linked = analyse(tmp_path, "--route", "RETINODE_MACTEL", "--issuer", "HOSPITAL").output

    assert (unlinked.count("Give --issuer"), unlinked.count("MacTel severity")) == (2, 0)
    assert linked.count("Earlier visits used") == linked.count("MacTel severity") == 1
    assert "Earlier visits used for the MacTel trend: 2025-01-15." in linked
