import csv
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinode.errors import UnusableScanError
from retinode.findings import Modality
from retinode.imaging.centring import foveal_frames, view_frames, view_offsets_mm
from retinode.imaging.preparation import prepare_images, prepare_views
from retinode.imaging.scans import Volume
from retinode.manifest import ImagePreparation, ViewPreparation
from tests.imaging.volumes import locations, move_lines, part, turned
from tests.support.outside import shared

RASTER_MM = 5.9376


def raster(lines, height_mm=RASTER_MM, centre_mm=0.0):
    """A volume whose frames are just their numbers."""
    frames = tuple(range(1, lines + 1))
    return Volume(Modality.OCT, "R", (), "", frames, height_mm / (lines - 1), 0.0116, centre_mm)


@pytest.mark.parametrize("height_mm", [5.4, RASTER_MM, 7.3])
def test_the_papers_rasters_give_the_same_frames_in_an_eye_of_any_size(height_mm):
    assert view_frames(raster(97, height_mm), 20) == tuple(range(39, 59))
    assert view_frames(raster(49, height_mm), 20) == (20, *np.repeat(range(21, 30), 2), 30)
    assert foveal_frames(raster(49, height_mm)) == (23, 24, 25, 26)


def test_an_even_raster_is_read_symmetrically():
    assert foveal_frames(raster(48)) == (23, 24, 25, 26)
    assert view_frames(raster(96), 20) == tuple(range(39, 59))


@given(lines=st.integers(125, 380), views=st.integers(1, 40), centre_mm=st.floats(-1, 1))
def test_each_view_is_the_nearest_bscan_in_millimetres(lines, views, centre_mm):
    volume = raster(lines, centre_mm=centre_mm)
    positions = (np.array(view_frames(volume, views)) - (lines + 1) / 2) * volume.step_mm
    assert np.abs(positions - centre_mm - view_offsets_mm(views)).max() <= 0.501 * volume.step_mm


@pytest.mark.parametrize(("volume", "reason"), [(raster(25), "Too sparse"), (raster(13, 0.7), "Too narrow")])
def test_a_raster_unfit_for_mactel_still_serves_genes(volume, reason):
    assert len(foveal_frames(volume)) == 4
    with pytest.raises(UnusableScanError, match=reason):
        view_frames(volume, 20)


def test_the_real_geometry_runs_from_inferior_to_superior(study, selected):
    with shared("spectralis/opt49_frame_geometry.tsv").open() as table:
        for location, row in zip(
            locations(study["oct_R"]), csv.DictReader(table, delimiter="\t"), strict=True
        ):
            location.ReferenceCoordinates = [float(row[key]) for key in ("row0", "col0", "row1", "col1")]
    volume = selected(study["oct_R"], study["ir_R"]).scans[-1]
    assert [frame.number for frame in volume.frames] == list(range(1, 50))
    assert volume.step_mm == pytest.approx(0.123701, rel=0.005)


def without_coordinates(volume):
    for group in volume.PerFrameFunctionalGroupsSequence:
        del group.OphthalmicFrameLocationSequence
    return [part(volume, range(48, -1, -1))]


def tilted(volume):
    move_lines(volume, lambda _, ends: turned(ends, 7))
    return [volume]


def concatenated(volume):
    return [
        part(volume, indices, ConcatenationUID="1.2.3", InConcatenationTotalNumber=2)
        for indices in (range(24, 49), range(24))
    ]


@pytest.mark.parametrize(
    "store",
    [
        lambda volume: [part(volume, range(48, -1, -1))],
        lambda volume: [part(volume, random.Random(0).sample(range(49), 49))],
        lambda volume: [part(volume, [index]) for index in range(49)],
        concatenated,
        without_coordinates,
        tilted,
    ],
)
def test_storage_never_changes_what_a_network_reads(study, selected, store):
    (plain,), (stored,) = selected(study["oct_R"]).scans, selected(*store(study["oct_R"])).scans
    for prepare, preparation in ((prepare_images, ImagePreparation()), (prepare_views, ViewPreparation())):
        assert np.array_equal(prepare(stored, preparation).pixels, prepare(plain, preparation).pixels)


def test_each_instance_of_a_split_volume_is_referenced(study, selected):
    parts = [part(study["oct_R"], [index]) for index in range(49)]
    (volume,) = selected(*parts).scans
    images = prepare_images(volume, ImagePreparation()).source.images
    assert [(image.sop_instance_uid, image.frames) for image in images] == [
        (instance.SOPInstanceUID, ()) for instance in parts[22:26]
    ]
    assert len(volume.left_out("Why.")) == 49


@pytest.mark.parametrize(
    ("move", "reason"),
    [
        (lambda index, ends: turned(ends * [0, 1], index * 180 / 49), "Radial scan"),
        (lambda _, ends: turned(ends, 90), "Vertical or oblique"),
        (lambda _, ends: ends * [0, 1], "same line"),
        (lambda _, ends: ends * 0, "do not give a line"),
        (lambda _, ends: ends * np.nan, "do not give a line"),
        (lambda _, ends: np.add(ends, [0, 300]), "Not a macular raster"),
    ],
)
def test_other_patterns_are_left_out(study, selected, move, reason):
    move_lines(study["oct_R"], move)
    (item,) = selected(study["oct_R"], study["ir_R"]).left_out
    assert reason in item.reason
    assert item.eye == "R"


def circles(volume):
    locations(volume)[-1].OphthalmicImageOrientation = "NONLINEAR"
    return [volume]


def swapped_spacing(volume):
    volume.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].PixelSpacing.reverse()
    return [volume]


@pytest.mark.parametrize(
    ("store", "reason"),
    [
        (circles, "Circle scan"),
        (swapped_spacing, "Implausible geometry"),
        (lambda volume: [part(volume, [24])], "Single line"),
        (lambda volume: [part(volume, [23, 24, 25])], "Too few B-scans"),
        (lambda volume: [part(volume, range(9), NumberOfFrames=2_000_000_000)], "describes 9"),
        (lambda volume: [part(volume, [index]) for index in (0, 1, 2, 4, 5)], "Incomplete or uneven"),
        (lambda volume: [part(volume, [index]) for index in range(44, 49)], "InStackPositionNumber"),
        (lambda volume: concatenated(volume)[1:], "InConcatenationTotalNumber is 2"),
    ],
)
def test_what_is_no_whole_raster_is_left_out(study, selected, store, reason):
    instances = store(study["oct_R"])
    selection = selected(*instances)
    assert [reason in item.reason for item in selection.left_out] == [True] * len(instances)
    assert selection.holds_retinal_scan


def test_an_octa_cube_is_known_by_its_grid(study, selected):
    volume = study["oct_R"]
    volume.update({"Rows": 1, "Columns": 512, "PixelData": bytes(49 * 512)})
    cube = part(volume, [0] * 512)
    assert "OCT angiography" in selected(cube).left_out[0].reason
