"""imagecodecs as a pydicom decoding plugin, for grey images. pydicom asks for these names."""

from collections.abc import Callable
from typing import Any

import imagecodecs
import numpy as np
from pydicom import uid
from pydicom.pixels.decoders.base import DecodeRunner

_CODECS: dict[str, Callable[..., Any]] = {
    uid.JPEGBaseline8Bit: imagecodecs.jpeg8_decode,
    uid.JPEGExtended12Bit: imagecodecs.jpeg8_decode,
    uid.JPEGLossless: imagecodecs.jpeg8_decode,
    uid.JPEGLosslessSV1: imagecodecs.jpeg8_decode,
    uid.JPEGLSLossless: imagecodecs.jpegls_decode,
    uid.JPEGLSNearLossless: imagecodecs.jpegls_decode,
    uid.JPEG2000Lossless: imagecodecs.jpeg2k_decode,
    uid.JPEG2000: imagecodecs.jpeg2k_decode,
}
DECODER_DEPENDENCIES = dict.fromkeys(_CODECS, ("imagecodecs",))
_END_MARKER = b"\xff\xd9"


def is_available(syntax: str) -> bool:
    return syntax in _CODECS


def decode_frame(source: bytes, runner: DecodeRunner) -> bytes:
    # libjpeg would fill the rest of a truncated frame with grey. A padding byte may follow the marker.
    if _END_MARKER not in source.rstrip(b"\0")[-3:]:
        raise ValueError("the frame is cut short")
    kind = (
        "i" if runner.pixel_representation and runner.transfer_syntax in uid.JPEG2000TransferSyntaxes else "u"
    )
    # Given `out`, a codec refuses a stream of another size instead of allocating what it claims.
    frame = np.empty((runner.rows, runner.columns), f"{kind}{runner.bits_allocated // 8}")
    return bytes(_CODECS[runner.transfer_syntax](source, out=frame).tobytes())
