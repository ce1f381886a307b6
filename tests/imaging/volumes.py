"""Ways to rearrange a multi-frame OCT dataset."""

import copy

import numpy as np
from pydicom import Dataset
from pydicom.uid import generate_uid


def frames_of(volume):
    return np.frombuffer(volume.PixelData, np.uint8).reshape(-1, volume.Rows, volume.Columns)


def with_pixels(image, pixels):
    image.PixelData = pixels.tobytes()
    return image


def part(volume, indices, **attributes):
    """A new instance of the same series that holds these frames, in this order."""
    piece = Dataset(dict(volume.items()))
    piece.file_meta = copy.deepcopy(volume.file_meta)
    groups = [volume.PerFrameFunctionalGroupsSequence[index] for index in indices]
    changes = {
        "SOPInstanceUID": generate_uid(),
        "NumberOfFrames": len(groups),
        "PerFrameFunctionalGroupsSequence": groups,
        **attributes,
    }
    for keyword, value in changes.items():
        piece.pop(keyword, None)  # the element itself is shared with the volume
        setattr(piece, keyword, value)
    del piece.PixelData
    piece.add_new("PixelData", "OB", frames_of(volume)[list(indices)].tobytes())
    return piece


def locations(volume):
    return [group.OphthalmicFrameLocationSequence[0] for group in volume.PerFrameFunctionalGroupsSequence]


def move_lines(volume, move):
    """`move` maps a frame's index and its [start or end, row or column] about the centre to new ones."""
    for index, location in enumerate(locations(volume)):
        ends = np.reshape(location.ReferenceCoordinates, (2, 2)) - 383.5
        location.ReferenceCoordinates = (move(index, ends) + 383.5).ravel().tolist()


def turned(ends, degrees):
    sine, cosine = np.sin(np.radians(degrees)), np.cos(np.radians(degrees))
    return ends @ [[cosine, -sine], [sine, cosine]]
