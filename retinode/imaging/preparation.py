"""From a scan to the pixels that a network reads. Training and serving both come through here."""

import io
from contextlib import suppress

import numpy as np
from PIL import Image

from retinode.errors import UnusableScanError
from retinode.imaging.centring import central_frame, foveal_frames, view_frames, view_offsets_mm
from retinode.imaging.fovea import centred_on_fovea, shows_optic_cup
from retinode.imaging.layers import STRIPS, find_layers
from retinode.imaging.pixels import read_frames, read_layers
from retinode.imaging.quality import check_bscan, check_image
from retinode.imaging.scans import Frame, Grey, Layers, Prepared, Scan, Volume
from retinode.manifest import Centring, ImagePreparation, ViewPreparation

__all__ = [
    "crop_view",
    "prepare_images",
    "prepare_views",
    "resize",
    "thumbnail",
    "usable_foveal_bscans",
    "view_offsets_mm",
]

CROP_PIXELS = 384  # the MacTel paper's square, which is 1.5 mm deep
THUMBNAIL_PIXELS = 320


def prepare_images(scan: Scan, preparation: ImagePreparation) -> Prepared:
    """A FAF or IR image, or a volume's foveal B-scans."""
    if isinstance(scan, Volume):
        scan = _centred(scan, preparation.centring)
        images = usable_foveal_bscans(scan)
    else:
        (image,) = read_frames(scan, scan.frames)
        check_image(image)
        images = {scan.frames[0]: image}
    return Prepared(np.stack([resize(image, preparation) for image in images.values()]), scan.used(images))


def prepare_views(volume: Volume, preparation: ViewPreparation) -> Prepared:
    """The views from inferior to superior. The network reads them together, so one bad view spoils all."""
    volume = _centred(volume, preparation.centring)
    frames = view_frames(volume, preparation.views)
    read_frames(volume, frames)  # in one pass over the file
    crops = {
        frame: _crop(*_checked(volume, frame), preparation, volume.lateral_mm, volume.centre_right_mm)
        for frame in dict.fromkeys(frames)
    }
    return Prepared(np.stack([crops[frame] for frame in frames]), volume.used(frames))


def resize(image: Grey, preparation: ImagePreparation) -> Grey:
    resample = Image.Resampling[preparation.resample.upper()]
    return np.asarray(Image.fromarray(image).resize((preparation.size, preparation.size), resample))


def crop_view(bscan: Grey, preparation: ViewPreparation, lateral_mm: float | None) -> Grey:
    """The middle of a B-scan, centred in depth on the retina, with black wherever the B-scan ends.

    Where a width in millimetres is asked of a B-scan with no known spacing, its whole width is taken.
    """
    return _crop(bscan, find_layers(bscan), preparation, lateral_mm)


def thumbnail(scan: Scan) -> bytes:
    """A JPEG of the image, or of a volume's central B-scan."""
    frame = central_frame(scan) if isinstance(scan, Volume) else scan.frames[0]
    image = Image.fromarray(read_frames(scan, [frame])[0])
    if isinstance(scan, Volume):
        # The same shape at any sampling density, with depth stretched threefold as clinicians know it.
        image = image.resize((round(image.width * scan.lateral_mm / 0.0116), image.height))
    image.thumbnail((THUMBNAIL_PIXELS, THUMBNAIL_PIXELS), Image.Resampling.LANCZOS)
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=85)
    return jpeg.getvalue()


def usable_foveal_bscans(volume: Volume) -> dict[Frame, Grey]:
    """The central B-scan decides. Each is scored alone, so a bad neighbour is simply not used."""
    frames = foveal_frames(volume)
    read_frames(volume, frames)  # in one pass over the file
    _checked(volume, central_frame(volume))
    usable = {}
    for frame in frames:
        with suppress(UnusableScanError):
            usable[frame], _ = _checked(volume, frame)
    return usable


def _centred(volume: Volume, centring: Centring) -> Volume:
    if sum(map(shows_optic_cup, read_layers(volume, foveal_frames(volume)))) > 1:
        raise UnusableScanError("Not macular: its central B-scans cross the cup of the optic disc.")
    return centred_on_fovea(volume) if centring == "fovea" else volume


def _checked(volume: Volume, frame: Frame) -> tuple[Grey, Layers]:
    (bscan,), (layers,) = read_frames(volume, [frame]), read_layers(volume, [frame])
    check_bscan(bscan, f"B-scan {volume.frames.index(frame) + 1} of {len(volume.frames)}", layers)
    return bscan, layers


def _crop(
    bscan: Grey, layers: Layers, preparation: ViewPreparation, lateral_mm: float | None, right_mm: float = 0
) -> Grey:
    columns = bscan.shape[1]
    if preparation.width_mm is None:
        width = CROP_PIXELS
    else:
        width = round(preparation.width_mm / lateral_mm) if lateral_mm else columns
    left = (columns - width) // 2 + (round(right_mm / lateral_mm) if lateral_mm else 0)
    margins = np.maximum([left, columns - width - left], 0) * STRIPS // columns
    strips = slice(margins[0], STRIPS - margins[1])
    top = round((layers.ilm[strips].min() + layers.rpe[strips].max() - CROP_PIXELS) / 2)
    window = Image.fromarray(bscan).crop((left, top, left + width, top + CROP_PIXELS))
    return np.asarray(window.resize((preparation.size, preparation.size), Image.Resampling.BILINEAR))
