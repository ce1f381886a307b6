import datetime
import re
import subprocess
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from typer.testing import CliRunner

from retinode.cli import app
from retinode.errors import RetinodeError
from retinode.imaging.phantoms import Phantom, draw_bscans, draw_faf, make_study, save_study
from tests.support.outside import require_tool, shared

PHANTOM = Phantom(1, "ABCA4", mactel_severity=3.5)
SMALL = {"lines": 3, "columns": 64, "eyes": ["R"], "modalities": ["oct"]}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    paths = save_study(make_study(PHANTOM, lines=5, columns=128), tmp_path_factory.mktemp("study") / "new")
    return {path.stem: path for path in paths}


def identity(instance):
    return instance.StudyInstanceUID, instance.SeriesInstanceUID, instance.SOPInstanceUID


def test_a_study_has_three_marked_scans_of_each_eye(files):
    assert list(files) == ["faf_R", "ir_R", "oct_R", "faf_L", "ir_L", "oct_L"]
    instances = [pydicom.dcmread(path) for path in files.values()]
    assert [instance.ImageLaterality for instance in instances] == list("RRRLLL")
    assert {instance.QualityControlSubject for instance in instances} == {"YES"}
    assert [len(set(uids)) for uids in zip(*map(identity, instances), strict=True)] == [1, 6, 6]
    assert np.array_equal(instances[3].pixel_array, draw_faf(PHANTOM, "L"))
    assert "55°".encode("latin-1") in files["faf_R"].read_bytes()


def test_the_localizer_reads_like_a_real_one(files):
    real = pydicom.dcmread(shared("spectralis/ir30_localizer.dcm"), stop_before_pixels=True)
    ours = pydicom.dcmread(files["ir_R"])
    for keyword in (
        *("SpecificCharacterSet", "ImageType", "SOPClassUID", "Modality", "SeriesDescription"),
        *("Manufacturer", "ManufacturerModelName", "HorizontalFieldOfView", "Rows", "Columns", "BitsStored"),
    ):
        assert ours[keyword].value == real[keyword].value


def test_frames_run_upwards_over_their_localizer(files):
    volume, localizer = pydicom.dcmread(files["oct_L"]), pydicom.dcmread(files["ir_L"])
    places = [frame.OphthalmicFrameLocationSequence[0] for frame in volume.PerFrameFunctionalGroupsSequence]
    assert {place.ReferencedSOPInstanceUID for place in places} == {localizer.SOPInstanceUID}
    assert volume.FrameOfReferenceUID == localizer.FrameOfReferenceUID
    assert places[0].ReferenceCoordinates == pytest.approx([639.5, 127.5, 639.5, 639.5])
    assert places[2].ReferenceCoordinates[0] == pytest.approx(383.5)
    assert volume.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SliceThickness == 1.485
    assert np.array_equal(volume.pixel_array[0], draw_bscans(PHANTOM, "L", [-2.97], 128)[0])


def dciodvfy_errors(path):
    result = subprocess.run([require_tool("dciodvfy"), path], capture_output=True, encoding="latin-1")
    assert "Ophthalmic" in result.stderr
    return [line for line in result.stderr.splitlines() if line.startswith("Error")]


def test_photographs_have_no_error_in_dciodvfy(files):
    assert dciodvfy_errors(files["faf_R"]) == dciodvfy_errors(files["ir_L"]) == []


def test_dciodvfy_faults_a_volume_only_for_attributes_that_it_also_demands(files, tmp_path):
    def faulted(path):
        return sorted(re.search(r"<(\w+)>", error)[1] for error in dciodvfy_errors(path))

    contested = ["ConcatenationFrameOffsetNumber", "InConcatenationNumber", "InConcatenationTotalNumber"]
    volume = pydicom.dcmread(files["oct_R"])
    for keyword in contested:
        delattr(volume, keyword)
    volume.save_as(tmp_path / "without.dcm")
    assert faulted(files["oct_R"]) == faulted(tmp_path / "without.dcm") == contested


def test_the_same_call_gives_the_same_bytes(files, tmp_path):
    again = save_study(make_study(PHANTOM, lines=5, columns=128), tmp_path)
    assert [path.read_bytes() for path in again] == [path.read_bytes() for path in files.values()]


def test_any_other_input_gives_other_uids():
    changes = {"seed": 2, "gene": "RHO", "lookalike": True, "mactel_severity": 3.6, "expression": 0.5}
    changes |= {"fovea_offset_mm": (0, 1), "pit": False, "visit": 1}
    options = {"lines": 4, "columns": 65, "patient_id": "X", "date": datetime.date(2020, 1, 2)}
    studies = [
        make_study(PHANTOM, **SMALL),
        *(make_study(replace(PHANTOM, **{name: value}), **SMALL) for name, value in changes.items()),
        *(make_study(PHANTOM, **SMALL | {name: value}) for name, value in options.items()),
    ]
    assert len({uid for study in studies for uid in identity(study["oct_R"])}) == 3 * len(studies)


def test_no_header_tells_what_was_planted():
    def text(phantom):
        instances = make_study(phantom, lines=3, columns=64, eyes=["R"]).values()
        return [str(e.value) for i in instances for e in i.iterall() if e.VR not in ("UI", "OB", "SQ")]

    assert text(PHANTOM) == text(Phantom(PHANTOM.seed))


@pytest.mark.parametrize(
    "option",
    [{"lines": 1}, {"lines": 10**6}, {"columns": 0}]
    + [{"patient_id": text} for text in ("", "a\\b", "x" * 65, "患者", "a\nb")],
)
def test_a_study_that_dicom_cannot_hold_is_refused(option):
    with pytest.raises(RetinodeError):
        make_study(PHANTOM, **option)


def run(folder, *options):
    arguments = ["phantom", "--out", str(folder), "--lines", "3", "--columns", "64", *options]
    return CliRunner().invoke(app, arguments, catch_exceptions=False).output


def test_the_command_plants_abca4_and_mactel_by_default(tmp_path):
    output = run(tmp_path)
    assert "ABCA4 (flecks, central atrophy)" in output
    assert "grade 2" in output
    assert "storescu" in output
    assert len(list(tmp_path.glob("*.dcm"))) == 6


def test_the_command_plants_what_it_is_told(tmp_path):
    run(tmp_path, "--gene", "rs1", "--mactel-grade", "0", "--patient-id", "Ö-7", "--date", "2024-02-29")
    volume = pydicom.dcmread(tmp_path / "oct_R.dcm")
    assert (volume.PatientID, volume.StudyDate) == ("Ö-7", "20240229")
    assert np.array_equal(volume.pixel_array[1], draw_bscans(Phantom(0, "RS1", False, 0.5), "R", [0], 64)[0])
    assert "gene: none\n  MacTel: none" in run(tmp_path, "--gene", "none", "--no-mactel")


def test_the_command_names_the_cause_of_a_failure(tmp_path):
    with pytest.raises(RetinodeError, match="only one of"):
        run(tmp_path, "--mactel-grade", "1", "--mactel-severity", "3")
    (tmp_path / "file").touch()
    with pytest.raises(RetinodeError, match="Cannot write"):
        run(tmp_path / "file")
