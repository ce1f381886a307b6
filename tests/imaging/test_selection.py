import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from pydicom import Dataset, uid

from retinode.imaging.files import by_study, read_headers
from retinode.imaging.selection import select
from retinode.settings.selection import SelectionSettings
from tests.imaging.volumes import part
from tests.support.spectralis import real_study, write_real_study


def code(value, meaning):
    item = Dataset()
    item.update({"CodeValue": value, "CodeMeaning": meaning})
    return [item]


def test_the_real_header_study_gives_three_scans_an_eye_in_any_file_order(tmp_path):
    files, _ = read_headers([write_real_study(tmp_path)])
    selection = select(files, SelectionSettings())
    assert [f"{scan.modality} {scan.eye}" for scan in selection.scans] == [
        f"{modality} {eye}" for modality in ("faf", "ir", "oct") for eye in "RL"
    ]
    assert [item.description for item in selection.left_out] == ["Single BR 30° ART"]
    assert selection.scans[2].acquired == "20240115144600.365000"
    assert list(by_study(files).values()) == [files]

    again = select(random.Random(0).sample(files * 2, 2 * len(files)), SelectionSettings())
    assert [scan.files for scan in again.scans] == [scan.files for scan in selection.scans]
    assert again.left_out == selection.left_out


@pytest.mark.parametrize(
    ("name", "changes", "reason"),
    [
        ("faf_R", {"HorizontalFieldOfView": 30.0}, "Not 55° FAF: HorizontalFieldOfView is 30°"),
        ("faf_R", {"HorizontalFieldOfView": float("nan")}, "Not 55° FAF"),
        ("ir_R", {"HorizontalFieldOfView": 55.0}, "Not 30° IR"),
        ("faf_R", {"HorizontalFieldOfView": None, "PixelSpacing": [0.0118] * 2}, "9.1 mm wide"),
        ("faf_R", {"HorizontalFieldOfView": None, "PixelSpacing": [0, 0]}, "Unknown field of view"),
        ("faf_R", {"SeriesDescription": "Single BR 55° ART"}, "Blue reflectance"),
        ("faf_R", {"SeriesDescription": "Single FA 55° ART"}, "Angiography"),
        ("ir_R", {"SeriesDescription": "Single FA&ICGA + IR"}, "Angiography"),
        ("ir_R", {"SeriesDescription": "Single IRAF 30°"}, "Near-infrared"),
        ("ir_R", {"SeriesDescription": "Single IR-AF 30°"}, "Near-infrared"),
        ("ir_R", {"SeriesDescription": "Single MColor 30°"}, "MultiColor"),
        ("ir_R", {"SeriesDescription": "First pair"}, "selection.ir_words (IR)"),
        ("faf_R", {"SeriesDescription": ""}, "selection.faf_words (BAF)"),
        ("faf_R", {"SeriesDescription": "Single BAF + IR"}, "Either FAF or IR"),
        ("ir_R", {"ImageType": ["ORIGINAL", "PRIMARY", "", "BLUE"]}, "ImageType has BLUE"),
        ("faf_R", {"NumberOfFrames": 30}, "NumberOfFrames is 30"),
        ("faf_R", {"PhotometricInterpretation": "RGB"}, "Not a grey image"),
        ("faf_R", {"Rows": None}, "no Rows"),
        ("faf_R", {"ImageLaterality": ""}, "Unknown eye"),
        ("faf_R", {"ImageLaterality": "B"}, 'Unknown eye: ImageLaterality is "B"'),
        ("faf_R", {"Laterality": "L"}, "Conflicting laterality"),
        ("oct_R", {"ImageLaterality": "L"}, 'FrameLaterality is "R"'),
        ("faf_R", {"Manufacturer": "Optos"}, "Not a Spectralis"),
        ("faf_R", {"SOPClassUID": uid.SecondaryCaptureImageStorage}, "Secondary Capture"),
        ("faf_R", {"SOPClassUID": uid.EncapsulatedPDFStorage, "Manufacturer": "Retinode"}, "own reports"),
        ("oct_R", {"SeriesDescription": "Angiography Report Analysis"}, "OCT angiography"),
        ("oct_R", {"SOPClassUID": "1.2.840.10008.5.1.4.1.1.77.1.5.8"}, "OCT angiography"),
        ("oct_R", {"ProtocolName": "ONH-RC"}, "Optic disc"),
        ("oct_R", {"AnatomicRegionSequence": code("T-AA630", "Optic nerve head")}, "Optic nerve head"),
        ("ir_R", {"RelativeImagePositionCodeSequence": code("111901", "Disc centered")}, "Optic disc"),
    ],
)
def test_everything_else_is_left_out_with_its_reason(study, selected, name, changes, reason):
    study[name].update(changes)
    selection = selected(study[name])
    assert not selection.scans
    assert reason in selection.left_out[0].reason
    assert selection.holds_retinal_scan != bool({"Manufacturer"} & set(changes) or "Capture" in reason)


@pytest.mark.parametrize(
    ("changes", "settings"),
    [
        ({"SeriesDescription": "volume_baf"}, {}),
        ({"SeriesDescription": "Single Blue-AF 55°"}, {"faf_words": ["blue af"]}),
        ({"SeriesDescription": "Single QAF 55°"}, {"faf_words": ["BAF", "QAF"]}),
        ({"HorizontalFieldOfView": None}, {}),
        ({"ImageLaterality": "", "Laterality": "OD"}, {}),
        ({"Manufacturer": "HEIDELBERG ENGINEERING GmbH", "ManufacturerModelName": "SPECTRALIS HRA+OCT"}, {}),
    ],
)
def test_other_spellings_of_a_faf_are_used(study, selected, changes, settings):
    study["faf_R"].update(changes)
    (scan,) = selected(study["faf_R"], **settings).scans
    assert (scan.modality, scan.eye) == ("faf", "R")


@pytest.mark.parametrize("words", [[" "], ["ir"]])
def test_words_that_would_match_wrongly_are_refused(words):
    with pytest.raises(ValidationError, match="faf_words"):
        SelectionSettings(faf_words=words)


def test_a_volume_takes_its_eye_from_the_localizer_it_names_and_no_other(study, selected):
    volume = study["oct_L"]
    volume.ImageLaterality = ""
    del volume.SharedFunctionalGroupsSequence[0].FrameAnatomySequence
    assert selected(volume, study["ir_L"], study["ir_R"]).scans[-1].eye == "L"
    assert "Unknown eye" in selected(volume, study["ir_R"]).left_out[0].reason
    volume.ImageLaterality = "R"
    (item,) = selected(volume, study["ir_L"]).left_out
    assert (item.reason.split(":")[0], item.image.sop_instance_uid) == (
        "Conflicting laterality",
        volume.SOPInstanceUID,
    )


def test_private_blobs_are_not_held(study, selected):
    study["faf_R"].private_block(0x51, "Ashvins", create=True).add_new(0x13, "OB", bytes(100_000))
    header = selected(study["faf_R"]).scans[0].files[0].header
    assert not any(element.is_private for element in header)
    assert "PixelData" not in header


@pytest.fixture(scope="module")
def small_study(tmp_path_factory):
    folder, study = tmp_path_factory.mktemp("damaged"), real_study()
    study["oct_R"] = part(study["oct_R"], range(22, 27))
    for name in ("ir_R", "oct_R"):
        study[name].PixelData = bytes(2)
        study[name].save_as(folder / name, enforce_file_format=True)
    return folder, {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("damaged", "sound"), [("ir_R", "oct_R"), ("oct_R", "ir_R")])
@given(seed=st.integers())
def test_a_damaged_header_never_breaks_the_rest(small_study, damaged, sound, seed):
    folder, originals = small_study
    content, rng = bytearray(originals[damaged]), random.Random(seed)
    for _ in range(rng.randint(1, 6)):
        content[rng.randrange(132, len(content))] = rng.randrange(256)
    (folder / damaged).write_bytes(content[: rng.choice([None, None, rng.randrange(len(content))])])
    (folder / sound).write_bytes(originals[sound])

    files, unreadable = read_headers([folder])
    selection = select(files, SelectionSettings())
    assert sound in [scan.files[0].path.name for scan in selection.scans]
    assert len(selection.scans) + len(selection.left_out) + len(unreadable) == 2
