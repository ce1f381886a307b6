import json
import shutil

import numpy as np
from typer.testing import CliRunner

from retinode.cli import app
from retinode.errors import RetinodeError
from tests.imaging.volumes import frames_of, part, with_pixels
from tests.support.outside import shared
from tests.support.spectralis import real_study, save_study


def run(*arguments, **environment):
    return CliRunner().invoke(app, ["inspect", *map(str, arguments)], env={"COLUMNS": "400", **environment})


def verdicts(*arguments, **environment):
    result = run("--json", *arguments, **environment)
    assert result.exit_code == 0, result.exception
    return {item["path"].rsplit("/")[-1]: item for item in json.loads(result.stdout)}


def test_the_four_real_files_get_their_known_answers():
    found = verdicts("--pixels", shared("spectralis"))
    assert (found["ir30_localizer.dcm"]["kind"], found["ir30_localizer.dcm"]["eye"]) == ("ir30", "R")
    for name, reason in {
        "blue_reflectance_30.dcm": "not FAF",
        "anterion_photo.dcm": "Not a Spectralis",
        "heyex_raw_data.dcm": "Not an image",
        "SOURCES.md": "Not a DICOM file",
    }.items():
        assert found[name]["kind"] == "skipped"
        assert reason in found[name]["reason"]


def test_volumes_list_their_frames_from_inferior_to_superior(study, tmp_path):
    volumes = {"reversed": part(study["oct_R"], range(48, -1, -1)), "sparse": real_study(lines=25)["oct_L"]}
    save_study(volumes, tmp_path / "deep" / "down")
    shutil.copy(tmp_path / "deep/down/sparse.dcm", tmp_path / "twin.dcm")
    found = verdicts(tmp_path, tmp_path / "deep")
    assert found["reversed.dcm"] == {
        "path": str(tmp_path / "deep/down/reversed.dcm"),
        "kind": "oct_volume",
        "eye": "R",
        "reason": None,
        "gene_frames": [27, 26, 25, 24],
        "mactel_frames": [30, *np.repeat(range(29, 20, -1), 2), 20],
    }
    sparse = found["sparse.dcm"]
    assert (sparse["kind"], sparse["gene_frames"], sparse["mactel_frames"]) == (
        "oct_volume",
        [11, 12, 13, 14],
        None,
    )
    assert "Too sparse" in sparse["reason"]
    assert "Same SOPInstanceUID" in found["twin.dcm"]["reason"]


def test_pixels_are_judged_only_when_asked(study, tmp_path):
    save_study({"black": with_pixels(study["faf_R"], frames_of(study["faf_R"]) * 0)}, tmp_path)
    assert verdicts(tmp_path)["black.dcm"]["kind"] == "faf55"
    judged = verdicts("--pixels", tmp_path)["black.dcm"]
    assert (judged["kind"], judged["reason"]) == ("skipped", "The image is blank.")


def test_the_words_come_from_the_configuration_or_the_environment(study, tmp_path):
    study["faf_R"].SeriesDescription = "Einzel Autofluoreszenz"
    folder, config = save_study({"faf": study["faf_R"]}, tmp_path / "study"), tmp_path / "node.toml"
    config.write_text('[selection]\nfaf_words = ["Autofluoreszenz"]\n')
    assert verdicts(folder)["faf.dcm"]["kind"] == "skipped"
    assert verdicts(folder, "--config", config)["faf.dcm"]["kind"] == "faf55"
    assert verdicts(folder, RETINODE_SELECTION__FAF_WORDS='["Autofluoreszenz"]')["faf.dcm"]["kind"] == "faf55"


def test_users_text_stays_text_in_the_table(study, tmp_path):
    study["faf_R"].SeriesDescription = "[/red] :eye: \x07"
    output = run(save_study({"[bold]": study["faf_R"]}, tmp_path)).stdout
    assert "[bold].dcm" in output
    assert r'"[/red] :eye: \x07"' in output
    assert "0 of 1 files would be used." in output


def test_a_missing_path_is_an_error_that_names_it(tmp_path):
    error = run(tmp_path / "absent").exception
    assert isinstance(error, RetinodeError)
    assert "absent" in str(error)
