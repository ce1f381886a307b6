"""imagecodecs as a pydicom decoding plugin, for grey images. pydicom asks for these names."""

from collections.abc import Callable
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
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
_MID_GREYS = [2 ** (bits - 1) for bits in range(8, 17)]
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
    codec = _CODECS[runner.transfer_syntax]
    frame = codec(source, out=frame)
    if codec is imagecodecs.jpeg8_decode and _ran_out_of_data(source, frame):
        raise ValueError("the frame ends early")
    return bytes(frame.tobytes())


def _ran_out_of_data(source: bytes, frame: NDArray[Any]) -> bool:
    """libjpeg also fills with mid-grey where the marker comes early. More data changes only such a frame."""
    if frame.flat[-1] not in _MID_GREYS:
        return False
    longer = source[: source.rindex(_END_MARKER)] + bytes(range(255)) * 16 + _END_MARKER
    return not np.array_equal(frame, imagecodecs.jpeg8_decode(longer, out=np.empty_like(frame)))
