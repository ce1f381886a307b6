import subprocess
import tracemalloc

import imagecodecs
import numpy as np
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from retinode.errors import UnusableScanError
from retinode.imaging import files
from retinode.imaging.files import read_headers
from retinode.imaging.pixels import read_frames
from retinode.imaging.selection import select
from retinode.settings.selection import SelectionSettings
from tests.imaging.volumes import frames_of, part, with_pixels
from tests.support.outside import require_tool


def scan_at(path):
    (scan,) = select(read_headers([path])[0], SelectionSettings()).scans
    return scan


def pixels_of(scan):
    return np.stack(read_frames(scan, scan.frames))


def encapsulated(image, syntax, *frames):
    image.PixelData = encapsulate([bytes(frame) for frame in frames])
    image["PixelData"].is_undefined_length = True
    image.file_meta.TransferSyntaxUID = syntax
    return image


def widened(image, bits):
    pixels = frames_of(image).astype("<u2") << (bits - 8)
    image.update({"BitsAllocated": 16, "BitsStored": bits, "HighBit": bits - 1})
    image["PixelData"].VR = "OW"
    return with_pixels(image, pixels)


@pytest.mark.parametrize(
    ("command", "bits", "error"),
    [
        ("dcmconv +ti", 0, 0),
        ("dcmconv +tb", 12, 0),
        ("dcmconv +td", 0, 0),
        ("dcmcjpeg +e1", 0, 0),
        ("dcmcjpeg +e1 +fs 16 -ot", 0, 0),
        ("dcmcjpeg +el", 16, 0),
        ("dcmcjpeg +e1", 8, 0),
        ("dcmcjpeg +eb", 0, 4),
        ("dcmcjpls", 0, 0),
        ("dcmcjpls", 12, 0),
        ("dcmcjpls", 8, 0),
        ("dcmcrle", 0, 0),
    ],
)
def test_each_syntax_that_dcmtk_writes_gives_the_same_grey(study, tmp_path, command, bits, error):
    volume = part(study["oct_R"], range(4))
    expected = frames_of(volume)
    (widened(volume, bits) if bits else volume).save_as(tmp_path / "in", enforce_file_format=True)
    tool, *options = command.split()
    subprocess.run([require_tool(tool), *options, tmp_path / "in", tmp_path / "out"], check=True)
    assert np.abs(pixels_of(scan_at(tmp_path / "out")).astype(int) - expected).mean() <= error


def test_jpeg_2000_and_inverted_grey_give_the_same_grey(study, selected):
    image = study["faf_R"]
    (expected,) = frames_of(image)
    image.PhotometricInterpretation = "MONOCHROME1"
    encapsulated(image, uid.JPEG2000Lossless, imagecodecs.jpeg2k_encode(255 - expected, codecformat="j2k"))
    assert np.array_equal(pixels_of(selected(image).scans[0])[0], expected)


def test_only_the_frames_asked_for_are_decoded_and_only_once(study, selected):
    volume = part(study["oct_R"], range(4))
    expected = frames_of(volume)[1]
    encapsulated(volume, uid.JPEGLSLossless, b"no", imagecodecs.jpegls_encode(expected), b"no", b"no")
    (scan,) = selected(volume).scans
    assert np.array_equal(read_frames(scan, scan.frames[1:2])[0], expected)
    scan.files[0].path.unlink()
    assert np.array_equal(read_frames(scan, scan.frames[1:2])[0], expected)


def jpeg(image, rows=None):
    return imagecodecs.jpeg8_encode(frames_of(image)[0, :rows], lossless=True)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda image: delattr(image, "PixelData"), "missing"),
        (lambda image: image.update({"Columns": 700}), "the header describes 537600"),
        (lambda image: image.update({"Rows": 60000, "Columns": 60000}), "Too large"),
        (lambda image: image.update({"BitsAllocated": 32}), "BitsAllocated is 32"),
        (lambda image: encapsulated(image, uid.MPEG4HP41, b"no"), "MPEG-4"),
        (lambda image: encapsulated(image, uid.JPEGLosslessSV1, jpeg(image)[:90_000]), "cut short"),
        (lambda image: encapsulated(image, uid.JPEGLosslessSV1, jpeg(image, rows=384)), "damaged"),
        (lambda image: encapsulated(image, uid.JPEGLosslessSV1, jpeg(image)[:90_000] + b"\xff\xd9"), "short"),
        (lambda image: encapsulated(image, uid.JPEG2000, bytes(98) + b"\xff\xd9"), "damaged"),
    ],
)
def test_bad_pixels_make_a_scan_unusable(study, selected, damage, reason):
    damage(study["faf_R"])
    with pytest.raises(UnusableScanError, match=reason):
        pixels_of(selected(study["faf_R"]).scans[0])


@pytest.mark.filterwarnings("ignore:End of file")
@pytest.mark.parametrize("compressed", [False, True])
def test_a_truncated_file_is_unusable(study, selected, compressed):
    image = study["faf_R"]
    (scan,) = selected(encapsulated(image, uid.JPEGLosslessSV1, jpeg(image)) if compressed else image).scans
    path = scan.files[0].path
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(UnusableScanError, match="cannot be decoded"):
        pixels_of(scan)


def test_a_whole_jpeg_may_end_in_mid_grey(study, selected):
    image = with_pixels(study["faf_R"], np.full((768, 768), 128, np.uint8))
    (scan,) = selected(encapsulated(image, uid.JPEGLosslessSV1, jpeg(image))).scans
    assert (pixels_of(scan) == 128).all()


def test_no_memory_is_reserved_for_what_an_element_only_claims(study, tmp_path):
    path = tmp_path / "a"
    study["faf_R"].save_as(path, enforce_file_format=True)
    header, tag, rest = path.read_bytes().partition(b"\xe0\x7f\x10\0")
    path.write_bytes(header + tag + rest[:4] + b"\xf0\xff\xff\xff" + rest[8:-2])
    tracemalloc.start()
    try:
        with pytest.raises(UnusableScanError):
            pixels_of(scan_at(path))
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()


def test_a_deflated_file_is_not_inflated_past_the_limit(study, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_INSTANCE_BYTES", 2**20)
    study["oct_R"].file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    with_pixels(study["oct_R"], np.zeros(2**21, np.uint8)).save_as(tmp_path / "a", enforce_file_format=True)
    assert read_headers([tmp_path])[1][0].reason == "Too large: it inflates to over 1 MiB."
