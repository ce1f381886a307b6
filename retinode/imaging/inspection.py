"""Selection's verdict on each file, for a person who checks an export."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal

from retinode.errors import UnusableScanError
from retinode.findings import Eye, Modality
from retinode.imaging.centring import foveal_frames, view_frames
from retinode.imaging.files import by_study, read_headers
from retinode.imaging.media import Media, opened
from retinode.imaging.preparation import prepare_images, prepare_views, usable_foveal_bscans
from retinode.imaging.scans import DicomFile, Frame, Scan, Volume
from retinode.imaging.selection import select
from retinode.manifest import ImagePreparation, ViewPreparation
from retinode.settings.selection import SelectionSettings
from retinode.values import Value

Kind = Literal["faf55", "ir30", "oct_volume", "skipped"]
_KINDS: dict[Modality, Kind] = {Modality.FAF: "faf55", Modality.IR: "ir30", Modality.OCT: "oct_volume"}


class Verdict(Value):
    """The frames are this file's own, so each part of a volume lists its share of them."""

    path: str
    kind: Kind = "skipped"
    eye: Eye | None = None
    reason: str | None = None
    gene_frames: tuple[int, ...] | None = None
    mactel_frames: tuple[int, ...] | None = None


def inspect_files(paths: Iterable[Path], settings: SelectionSettings, pixels: bool = False) -> list[Verdict]:
    with opened(paths) as media:
        files, unreadable = read_headers(media.files)
        verdicts = [Verdict(path=media.name_of(file.path), reason=file.reason) for file in unreadable]
        for study in by_study(files).values():
            verdicts += _study_verdicts(study, settings, pixels, media)
    return sorted(verdicts, key=lambda verdict: verdict.path)


def _study_verdicts(
    files: Sequence[DicomFile], settings: SelectionSettings, pixels: bool, media: Media
) -> Iterator[Verdict]:
    first: dict[str, DicomFile] = {}
    for file in files:
        if (original := first.setdefault(file.uid, file)) is not file:
            yield Verdict(
                path=media.name_of(file.path),
                reason=f"Same SOPInstanceUID as {media.name_of(original.path)}.",
            )
    selection = select(files, settings)
    for item in selection.left_out:
        yield Verdict(
            path=media.name_of(first[item.image.sop_instance_uid].path), eye=item.eye, reason=item.reason
        )
    for scan in selection.scans:
        yield from _scan_verdicts(scan, pixels, media)


def _scan_verdicts(scan: Scan, pixels: bool, media: Media) -> Iterator[Verdict]:
    kind: Kind = "skipped"
    reason = genes = views = None
    try:
        if pixels:
            prepare_images(scan, ImagePreparation())
        kind = _KINDS[scan.modality]
        if isinstance(scan, Volume):
            genes = tuple(usable_foveal_bscans(scan)) if pixels else foveal_frames(scan)
            if pixels:
                prepare_views(scan, ViewPreparation())
            views = view_frames(scan, ViewPreparation().views)
    except UnusableScanError as error:
        reason = str(error)
    for file in scan.files:
        yield Verdict(
            path=media.name_of(file.path),
            kind=kind,
            eye=scan.eye,
            reason=reason,
            gene_frames=_numbers(genes, file),
            mactel_frames=_numbers(views, file),
        )


def _numbers(frames: Sequence[Frame] | None, file: DicomFile) -> tuple[int, ...] | None:
    return None if frames is None else tuple(frame.number for frame in frames if frame.file is file)
