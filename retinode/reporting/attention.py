"""Attention maps, drawn over the FAF images that they belong to."""

import io

import numpy as np
from PIL import Image

from retinode.findings import EYES, AttentionMap, Eye
from retinode.reporting.report import Report

_COLOUR = (255, 122, 0)
_MOST_OPACITY = 0.6  # so that the retina still shows through


def attention_overlays(report: Report) -> dict[Eye, bytes]:
    """A JPEG for each eye whose pictured FAF image has a map. Show it with `wording.ATTENTION_CAPTION`."""
    genes = report.findings.genes
    maps = {each.image.sop_instance_uid: each for each in genes.attention} if genes else {}
    return {
        eye: _overlay(thumbnail.jpeg, maps[thumbnail.image_uid])
        for eye in EYES
        for thumbnail in report.thumbnails
        if thumbnail.eye == eye and thumbnail.image_uid in maps
    }


def _overlay(jpeg: bytes, attention: AttentionMap) -> bytes:
    image = Image.open(io.BytesIO(jpeg)).convert("RGB")
    weights = np.array(attention.weights)
    # Not stretched to the full range, which would draw a pattern in attention that is nearly even.
    opacity = (weights - weights.min()) * _MOST_OPACITY
    mask = Image.fromarray((opacity * 255).astype(np.uint8)).resize(image.size, Image.Resampling.BICUBIC)
    image.paste(_COLOUR, mask=mask)
    drawn = io.BytesIO()
    image.save(drawn, "JPEG", quality=85)
    return drawn.getvalue()
