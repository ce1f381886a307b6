"""Which of a study's instances the models can read, and why not the others. Reads only headers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from pydicom import Dataset

from retinode.findings import Eye, LeftOut, Modality
from retinode.imaging.headers import MALFORMED, NotSelectedError, text
from retinode.imaging.laterality import eye_of
from retinode.imaging.raster import localizer_uid, macular_raster, volume_key
from retinode.imaging.rules import modality_of, require_spectralis_scan
from retinode.imaging.scans import DicomFile, Frame, Scan, Selection, Volume
from retinode.settings.selection import SelectionSettings


def select(files: Sequence[DicomFile], settings: SelectionSettings) -> Selection:
    """One study's scans: FAF, IR, then OCT; right eye first; oldest first. File order plays no part."""
    instances: dict[str, DicomFile] = {}
    for file in sorted(files, key=lambda file: (file.uid, file.path)):
        instances.setdefault(file.uid, file)

    scans: list[Scan] = []
    left_out: list[LeftOut] = []
    volumes: dict[tuple[str, ...], list[DicomFile]] = {}
    holds_retinal_scan = False
    for file in instances.values():
        with _leaving_out([file], left_out):
            require_spectralis_scan(file.header)
            holds_retinal_scan = True
            modality = modality_of(file.header, settings)
            if modality is Modality.OCT:
                volumes.setdefault(volume_key(file), []).append(file)
            else:
                eye = eye_of([file.header])
                scans.append(Scan(modality, eye, (file,), _acquired(file.header), (Frame(file, 1),)))
    for parts in volumes.values():
        with _leaving_out(parts, left_out):
            scans.append(_volume(parts, instances))

    scans.sort(key=lambda scan: (scan.modality, scan.eye != "R", scan.acquired))
    return Selection(tuple(scans), tuple(left_out), holds_retinal_scan)


@contextmanager
def _leaving_out(files: Sequence[DicomFile], left_out: list[LeftOut]) -> Iterator[None]:
    """A refusal or a damaged header leaves out these files, and no others."""
    try:
        yield
    except NotSelectedError as refusal:
        reason = str(refusal)
    except MALFORMED:  # its message could quote patient data
        reason = "Malformed header: an attribute cannot be parsed. A DICOM validator will name it."
    else:
        return
    eye = _known_eye(files)
    left_out.extend(file.left_out(eye, reason) for file in files)


def _known_eye(files: Sequence[DicomFile]) -> Eye | None:
    with suppress(NotSelectedError, *MALFORMED):
        return eye_of([file.header for file in files])
    return None


def _known_size(image: DicomFile) -> tuple[int, int] | None:
    with suppress(NotSelectedError, *MALFORMED):
        return int(image.header.Rows), int(image.header.Columns)
    return None


def _volume(parts: Sequence[DicomFile], instances: Mapping[str, DicomFile]) -> Volume:
    localizer = instances.get(localizer_uid(parts[0].header))
    raster = macular_raster(parts, _known_size(localizer) if localizer else None)
    return Volume(
        modality=Modality.OCT,
        eye=eye_of([part.header for part in parts], _known_eye([localizer]) if localizer else None),
        files=tuple(dict.fromkeys(frame.file for frame in raster.frames)),
        acquired=min(_acquired(part.header) for part in parts),
        frames=raster.frames,
        step_mm=raster.step_mm,
        lateral_mm=raster.lateral_mm,
    )


def _acquired(header: Dataset) -> str:
    if moment := text(header, "AcquisitionDateTime"):
        return moment
    for event in ("Acquisition", "Content", "Series", "Study"):
        if date := text(header, f"{event}Date"):
            return date + text(header, f"{event}Time")
    return ""
