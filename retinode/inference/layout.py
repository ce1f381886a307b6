"""An earlier visit's scans, selected once. Parsing a raster's header takes longer than all the rest."""

from collections.abc import Sequence

import numpy as np
from pydantic import TypeAdapter

from retinode.findings import Eye, Modality
from retinode.imaging.scans import DicomFile, Frame, Scan, Volume
from retinode.imaging.selection import select
from retinode.inference.cache import Arrays, Cache
from retinode.settings.selection import SelectionSettings
from retinode.values import Value


class _Layout(Value):
    """A scan, with each file as its place in the visit."""

    modality: Modality
    eye: Eye
    acquired: str
    frames: tuple[tuple[int, int], ...]
    spacing_mm: tuple[float, float] | None  # of a volume


_LAYOUTS = TypeAdapter(list[_Layout])


def selected_scans(files: Sequence[DicomFile], settings: SelectionSettings, cache: Cache) -> list[Scan]:
    visit = sorted(files, key=lambda file: file.path)

    def lay_out() -> Arrays:
        places = {file: place for place, file in enumerate(visit)}
        layouts = [
            _Layout(
                modality=scan.modality,
                eye=scan.eye,
                acquired=scan.acquired,
                frames=tuple((places[frame.file], frame.number) for frame in scan.frames),
                spacing_mm=(scan.step_mm, scan.lateral_mm) if isinstance(scan, Volume) else None,
            )
            for scan in select(visit, settings).scans
        ]
        return {"layouts": np.array(_LAYOUTS.dump_json(layouts))}

    entry = cache.about_files(visit, settings.model_dump_json(), lay_out)
    return [_scan(layout, visit) for layout in _LAYOUTS.validate_json(entry["layouts"].item())]


def _scan(layout: _Layout, visit: Sequence[DicomFile]) -> Scan:
    frames = tuple(Frame(visit[place], number) for place, number in layout.frames)
    files = tuple(dict.fromkeys(frame.file for frame in frames))
    common = layout.modality, layout.eye, files, layout.acquired, frames
    return Volume(*common, *layout.spacing_mm) if layout.spacing_mm else Scan(*common)
