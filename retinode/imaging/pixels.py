"""A scan's frames as 8-bit grey. Importing this module teaches pydicom the JPEG family of syntaxes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, dcmread
from pydicom.datadict import keyword_dict
from pydicom.errors import InvalidDicomError
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.utils import iter_pixels
from pydicom.uid import UID

from retinode.errors import UnusableScanError
from retinode.imaging import decoders
from retinode.imaging.files import BoundedFile
from retinode.imaging.headers import MALFORMED, NotSelectedError, frame_count, quoted, text, whole_number
from retinode.imaging.layers import find_layers
from retinode.imaging.scans import MAX_INSTANCE_BYTES, DicomFile, Frame, Grey, Layers, Scan, Volume

MAX_SIDE = 4096  # a Spectralis writes at most 1536
_PLUGIN = "imagecodecs"
_PIXEL_TAGS: list[int] = [tag for tag in keyword_dict.values() if tag >> 16 in (0x0028, 0x7FE0)]

for _syntax in decoders.DECODER_DEPENDENCIES:
    get_decoder(_syntax).add_plugin(_PLUGIN, (decoders.__name__, decoders.decode_frame.__name__))


def read_frames(scan: Scan, frames: Sequence[Frame]) -> list[Grey]:
    """These frames, read-only. The scan keeps them, so that no task decodes one again."""
    wanted: dict[DicomFile, list[Frame]] = {}
    for frame in dict.fromkeys(frames):
        if frame not in scan.decoded:
            wanted.setdefault(frame.file, []).append(frame)
    for file, missing in wanted.items():
        scan.decoded.update(zip(missing, _decode(file, [frame.number for frame in missing]), strict=True))
    return [scan.decoded[frame] for frame in frames]


def read_layers(volume: Volume, frames: Sequence[Frame]) -> list[Layers]:
    """The layers of these B-scans, each found once."""
    for frame, bscan in zip(frames, read_frames(volume, frames), strict=True):
        if frame not in volume.layers:
            volume.layers[frame] = find_layers(bscan)
    return [volume.layers[frame] for frame in frames]


def _decode(file: DicomFile, numbers: Sequence[int]) -> list[Grey]:
    # A fault of the disk is not the scan's, so opening the file stays outside the guard.
    with BoundedFile(file.path) as stream:
        try:
            size = _decoded_size(file.header)
            image = dcmread(stream, specific_tags=_PIXEL_TAGS)
            syntax = UID(text(image.file_meta, "TransferSyntaxUID"))
            _require_decoder(syntax)
            _require_whole(image, syntax, size)
            plugin = _PLUGIN if decoders.is_available(syntax) else ""
            indices = [number - 1 for number in numbers]
            frames = iter_pixels(image, indices=indices, raw=True, decoding_plugin=plugin)
            return [_to_grey(frame, image) for frame in frames]
        except (*MALFORMED, InvalidDicomError, NotSelectedError):
            raise UnusableScanError(
                "Its pixels cannot be decoded: PixelData is damaged or cut short."
            ) from None


def _decoded_size(header: Dataset) -> int:
    rows, columns, bits = (whole_number(header, keyword) for keyword in ("Rows", "Columns", "BitsAllocated"))
    if bits not in (8, 16):
        raise UnusableScanError(f"Its pixels cannot be decoded: BitsAllocated is {bits}, not 8 or 16.")
    size = frame_count(header) * rows * columns * bits // 8
    if max(rows, columns) > MAX_SIDE or size > MAX_INSTANCE_BYTES:
        raise UnusableScanError(
            f"Too large: {frame_count(header)} × {rows} × {columns} pixels, "
            f"and the limits are {MAX_SIDE} a side and {MAX_INSTANCE_BYTES // 2**20} MiB in all."
        )
    return size


def _require_decoder(syntax: UID) -> None:
    try:
        is_supported = get_decoder(syntax).is_available
    except NotImplementedError:
        is_supported = False
    if not is_supported:
        raise UnusableScanError(f"Its pixels cannot be decoded: TransferSyntaxUID is {quoted(syntax.name)}.")


def _require_whole(image: Dataset, syntax: UID, size: int) -> None:
    stored = len(image.get("PixelData") or b"")
    if not stored:
        raise UnusableScanError("Its pixels cannot be decoded: PixelData is missing or cut short.")
    if not syntax.is_encapsulated and stored not in (size, size + size % 2):
        raise UnusableScanError(
            f"Its pixels cannot be decoded: PixelData has {stored} bytes, and the header describes {size}."
        )


def _to_grey(frame: NDArray[Any], image: Dataset) -> Grey:
    if frame.ndim != 2:
        raise UnusableScanError(f"Not a grey image: SamplesPerPixel is {image.SamplesPerPixel}.")
    bits = int(image.BitsStored)
    if bits != 8 or frame.dtype != np.uint8:
        levels = frame.astype(np.int32) + (2 ** (bits - 1) if image.PixelRepresentation else 0)
        frame = ((levels << 8) >> bits).clip(0, 255).astype(np.uint8)
    grey = 255 - frame if image.PhotometricInterpretation == "MONOCHROME1" else frame
    grey.flags.writeable = False
    return grey
