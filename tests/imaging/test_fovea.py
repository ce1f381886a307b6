import numpy as np
import pytest

from retinode.errors import UnusableScanError
from retinode.findings import Modality
from retinode.imaging.files import read_headers
from retinode.imaging.fovea import find_fovea, shows_optic_cup
from retinode.imaging.layers import find_layers
from retinode.imaging.phantoms import Phantom, make_study, save_study
from retinode.imaging.preparation import prepare_images, prepare_views
from retinode.imaging.selection import select
from retinode.manifest import ImagePreparation, ViewPreparation
from retinode.settings.selection import SelectionSettings
from tests.support.spectralis import real_study

ON_PIT = ImagePreparation(centring="fovea")


def drawn(phantom, lines=49, eye="R"):
    return make_study(phantom, lines=lines, columns=384, eyes=[eye], modalities=[Modality.OCT])


def volume_of(study, folder):
    scans = select(read_headers(save_study(study, folder))[0], SelectionSettings()).scans
    return next(scan for scan in scans if scan.modality is Modality.OCT)


def middle_frame(prepared):
    return np.mean(prepared.source.images[0].frames)


@pytest.mark.parametrize(
    ("lines", "eye", "severity", "offset"),
    [(49, "R", None, (0.0, 0.8)), (97, "L", 2.5, (0.5, -0.6)), (49, "R", 5.5, (-0.7, -1.1))],
)
def test_selections_move_to_an_off_centre_pit_and_say_so(lines, eye, severity, offset, tmp_path):
    volume = volume_of(
        drawn(Phantom(5, mactel_severity=severity, fovea_offset_mm=offset), lines, eye), tmp_path
    )
    pit_frame = (lines + 1) / 2 + offset[1] / volume.step_mm

    for prepared in prepare_images(volume, ON_PIT), prepare_views(volume, ViewPreparation(centring="fovea")):
        assert middle_frame(prepared) == pytest.approx(pit_frame, abs=2)
        assert prepared.source.fovea_offset_mm == pytest.approx(offset[1], abs=0.12)
    by_the_papers = prepare_images(volume, ImagePreparation())
    assert (middle_frame(by_the_papers), by_the_papers.source.fovea_offset_mm) == (lines / 2, None)


def test_views_are_cropped_around_the_pit(tmp_path):
    volume = volume_of(drawn(Phantom(6, fovea_offset_mm=(0.9, 0))), tmp_path)

    view = prepare_views(volume, ViewPreparation(width_mm=3, centring="fovea")).pixels[10]

    assert np.argmax(find_layers(view).ilm) == pytest.approx(31.5, abs=4)


@pytest.mark.parametrize("phantom", [Phantom(7), Phantom(8, "BEST1", pit=False, fovea_offset_mm=(0, 0.8))])
def test_the_centre_is_kept_where_the_pit_is_at_it_or_there_is_none(phantom, tmp_path):
    prepared = prepare_images(volume_of(drawn(phantom), tmp_path), ON_PIT)

    assert (middle_frame(prepared), prepared.source.fovea_offset_mm) == (24.5, None)


def test_bscans_that_do_not_form_one_surface_have_no_pit(tmp_path):
    assert find_fovea(volume_of({"oct_R": real_study()["oct_R"]}, tmp_path)) is None


def test_a_raster_through_the_optic_cup_is_not_macular(tmp_path):
    study = drawn(Phantom(9, pit=False))
    frames = study["oct_R"].pixel_array.copy()
    assert not shows_optic_cup(find_layers(frames[24]))
    for column in range(384):
        sunk = round(140 * np.exp(-(((column - 192) / 32) ** 4)))
        frames[:, :, column] = np.roll(frames[:, :, column], sunk, axis=1)
    study["oct_R"].PixelData = frames.tobytes()

    with pytest.raises(UnusableScanError, match="optic disc"):
        prepare_images(volume_of(study, tmp_path), ImagePreparation())
