"""The standard study: two eyes, each with a FAF, an IR and a 97 × 496 × 512 volume, in JPEG Lossless."""

import datetime
from collections.abc import Iterable
from pathlib import Path

import imagecodecs
import numpy as np
from pydicom import Dataset, dcmread
from pydicom.encaps import encapsulate, generate_frames
from pydicom.uid import JPEGLosslessSV1, generate_uid

from retinode.imaging.phantoms import Phantom, make_study, save_study

DRAWN = 2
FIRST_DAY = datetime.date(2020, 1, 1)
_UIDS = {"StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "ReferencedSOPInstanceUID"}
_READ_FRAMES = slice(36, 62)


def write_studies(folder: Path) -> None:
    for seed in range(DRAWN):
        if not (folder / str(seed)).exists():
            study = make_study(Phantom(seed, "ABCA4", mactel_severity=2.5), lines=97, columns=512)
            for image in study.values():
                _set_frames(image, map(_encode, image.pixel_array.reshape(-1, image.Rows, image.Columns)))
            save_study(study, folder / str(seed))


def another_study(drawn: Path, number: int, folder: Path, patient: str | None = None) -> list[Path]:
    """Drawing takes seconds, so this is a drawn one with new UIDs, and new noise in the frames read."""
    rng, study = np.random.default_rng(number), {}

    def renew(_: Dataset, element) -> None:
        if element.keyword in _UIDS:
            element.value = generate_uid(entropy_srcs=[element.value, str(number)])

    for path in sorted((drawn / str(number % DRAWN)).iterdir()):
        study[path.stem] = image = dcmread(path)
        frames = list(generate_frames(image.PixelData, number_of_frames=image.get("NumberOfFrames", 1)))
        for index in range(len(frames))[_READ_FRAMES] or [0]:
            pixels = imagecodecs.jpeg8_decode(frames[index])
            frames[index] = _encode(pixels ^ rng.integers(2, size=pixels.shape, dtype=np.uint8))
        _set_frames(image, frames)
        image.walk(renew)
        image.file_meta.MediaStorageSOPInstanceUID = image.SOPInstanceUID
        image.PatientID = patient or f"PHANTOM-{number}"
        image.PatientName, image.PatientBirthDate, image.PatientSex = "Phantom^Speed", "19700101", "O"
        image.StudyDate = f"{FIRST_DAY + datetime.timedelta(days=number):%Y%m%d}"
    return save_study(study, folder)


def _encode(frame: np.ndarray) -> bytes:
    return bytes(imagecodecs.jpeg8_encode(frame, lossless=True, predictor=1))


def _set_frames(image: Dataset, frames: Iterable[bytes]) -> None:
    image.PixelData = encapsulate(list(frames))
    image["PixelData"].is_undefined_length = True
    image.file_meta.TransferSyntaxUID = JPEGLosslessSV1
