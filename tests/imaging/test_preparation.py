import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from retinode.errors import UnusableScanError
from retinode.imaging.layers import STRIPS, find_layers
from retinode.imaging.preparation import crop_view, prepare_images, prepare_views, thumbnail
from retinode.imaging.quality import check_bscan, check_image
from retinode.manifest import ImagePreparation, ViewPreparation
from tests.imaging.volumes import frames_of, with_pixels
from tests.support.outside import shared

NOISE = np.random.default_rng(0).integers(0, 256, (496, 512), dtype=np.uint8)
ROWS, COLUMNS = np.indices(NOISE.shape)
WEDGE = ROWS < 40 - COLUMNS // 16


def drawn_bscan(ilm, thickness=80, gain=1.0):
    """Speckled bands under `ilm`, with a nerve fibre layer that outshines the RPE."""
    depth = ROWS - ilm
    levels = np.select(
        [depth < 0, depth < 12, depth < thickness - 8, depth < thickness, depth < thickness + 50],
        [15, 190, 80, 175, 50],
        15,
    )
    return (gain * levels * (0.8 + NOISE / 640)).astype(np.uint8)


def real_bscan():
    return np.asarray(Image.open(min(shared("kermany-oct/images/NORMAL").iterdir())).convert("L"))


@given(
    top=st.integers(140, 280),
    slope=st.floats(-0.3, 0.3),
    thickness=st.integers(50, 130),
    gain=st.floats(0.2, 1),
    wedge=st.booleans(),
)
def test_layers_are_found_under_tilt_low_signal_and_white_wedges(top, slope, thickness, gain, wedge):
    ilm = top + slope * (np.arange(512) - 256)
    layers = find_layers(np.where(WEDGE & wedge, 255, drawn_bscan(ilm, thickness, gain)))
    expected = ilm.reshape(STRIPS, -1).mean(axis=1)
    assert np.abs(layers.ilm - expected).max() < 10
    assert np.abs(layers.rpe - expected - thickness).max() < 10


@pytest.mark.parametrize("top", [20, 200, 380])
def test_the_papers_crop_is_centred_on_the_retina_and_not_resampled(top):
    bscan = drawn_bscan(top)
    crop = crop_view(bscan, ViewPreparation(), 0.0116)
    assert crop.shape == (384, 384)
    (row,) = np.flatnonzero((crop == bscan[top + 40, 64:448]).all(axis=1))
    assert abs(row - 192) <= 4


def test_a_crop_in_millimetres_is_the_same_at_any_sampling_density():
    bscan, preparation = real_bscan(), ViewPreparation(size=96, width_mm=4.0)
    plain = crop_view(bscan, preparation, 0.0116)
    dense = crop_view(bscan.repeat(2, axis=1), preparation, 0.0058)
    assert plain.shape == (96, 96)
    assert np.abs(plain.astype(int) - dense).mean() < 2


def test_an_en_face_image_is_resized_whole(study, selected):
    prepared = prepare_images(selected(study["faf_L"]).scans[0], ImagePreparation())
    assert np.array_equal(prepared.pixels, frames_of(study["faf_L"])[:, 1::3, 1::3])
    assert (prepared.source.eye, prepared.source.images[0].frames) == ("L", ())


def test_no_real_bscan_is_refused_whatever_its_disease():
    paths = list(shared("kermany-oct/images").glob("*/*"))
    assert len(paths) == 600
    for path in paths:
        bscan = np.asarray(Image.open(path).convert("L"))
        check_bscan(bscan, path.name, layers := find_layers(bscan))
        assert 30 < np.median(layers.rpe - layers.ilm) < 200, path.name


def test_dark_and_atrophic_images_are_not_refused(study):
    check_bscan(real_bscan() // 4)
    for name in ("faf_R", "ir_R"):
        (image,) = frames_of(study[name])
        check_image(image // 8)
        check_image(image * (np.hypot(*np.indices(image.shape) - 384) > 370))


@pytest.mark.parametrize(
    ("bscan", "reason"),
    [
        (NOISE * 0, "blank"),
        (NOISE * 0 + 128, "blank"),
        (NOISE | 0xF8, "saturated"),
        (NOISE, "only noise"),
        (NOISE // 8, "only noise"),
        (NOISE[:8], "too small"),
        (np.where(WEDGE, 255, NOISE // 2), "no retina"),
        (np.where(ROWS < 100, 0, NOISE // 2), "no retina"),
        (np.where(WEDGE, 255, NOISE * 0), "no retina"),
        (drawn_bscan(-30), "cut off"),
        (drawn_bscan(450), "cut off"),
    ],
)
def test_what_shows_no_whole_retina_is_refused(bscan, reason):
    with pytest.raises(UnusableScanError, match=reason):
        check_bscan(bscan)


def test_a_real_retina_that_leaves_the_frame_is_refused():
    bscan = real_bscan()
    layers = find_layers(bscan)
    middle = round(np.median(layers.ilm + layers.rpe) / 2)
    for kept in (np.s_[middle:], np.s_[:middle]):
        rest = np.zeros((len(bscan) - len(bscan[kept]), bscan.shape[1]), np.uint8)
        with pytest.raises(UnusableScanError, match="cut off"):
            check_bscan(np.vstack([bscan[kept], rest] if kept.start else [rest, bscan[kept]]))


def test_a_bad_bscan_never_reaches_a_network(study, selected):
    frames = frames_of(study["oct_R"]).copy()
    frames[23] = NOISE
    (volume,) = selected(with_pixels(study["oct_R"], frames)).scans
    prepared = prepare_images(volume, ImagePreparation())
    assert (len(prepared.pixels), prepared.source.images[0].frames) == (3, (23, 25, 26))
    with pytest.raises(UnusableScanError, match="B-scan 24 of 49 shows only noise"):
        prepare_views(volume, ViewPreparation())

    frames[24] = 0
    (volume,) = selected(with_pixels(study["oct_R"], frames)).scans
    with pytest.raises(UnusableScanError, match="B-scan 25 of 49 is blank"):
        prepare_images(volume, ImagePreparation())


def test_a_thumbnail_shows_the_image_or_the_central_bscan(study, selected):
    for name, index in (("faf_R", 0), ("oct_R", 24)):
        small = Image.open(io.BytesIO(thumbnail(selected(study[name]).scans[0])))
        expected = Image.fromarray(frames_of(study[name])[index]).resize(small.size)
        assert (small.format, max(small.size)) == ("JPEG", 320)
        assert np.abs(np.asarray(small, int) - expected).mean() < 5
