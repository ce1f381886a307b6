"""A phantom's visit as DICOM instances."""

import datetime
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from pydicom import Dataset

from retinode.errors import RetinodeError
from retinode.findings import EYES, Eye, Modality
from retinode.imaging.phantoms import headers
from retinode.imaging.phantoms.bscans import NATIVE_COLUMNS, RASTER_MM, draw_bscans
from retinode.imaging.phantoms.en_face import draw_faf, draw_ir
from retinode.imaging.phantoms.phantom import Phantom

FIRST_VISIT = datetime.date(2025, 1, 15)
_BETWEEN_VISITS = datetime.timedelta(days=182)
_LINES = range(2, 513)
_COLUMNS = range(64, 1537)
_LONGEST_ID = 64


def make_study(
    phantom: Phantom,
    *,
    lines: int = 49,
    columns: int = NATIVE_COLUMNS,
    eyes: Sequence[Eye] = EYES,
    modalities: Collection[Modality | str] = tuple(Modality),
    patient_id: str | None = None,
    date: datetime.date | None = None,
) -> dict[str, Dataset]:
    """Instances keyed `faf_R`, `ir_R`, `oct_R` and so on. The same call gives the same bytes."""
    for name, count, allowed in (("lines", lines, _LINES), ("columns", columns, _COLUMNS)):
        if count not in allowed:
            raise RetinodeError(f"A phantom's raster has from {allowed[0]} to {allowed[-1]} {name}.")
    patient_id = f"PHANTOM-{phantom.seed}" if patient_id is None else patient_id
    _check_patient_id(patient_id)
    wanted = {Modality[modality.upper()] for modality in modalities}
    date = date or FIRST_VISIT + phantom.visit * _BETWEEN_VISITS
    severity = None if phantom.mactel_severity is None else float(phantom.mactel_severity)
    # Equal inputs must read alike, be they 1 or 1.0, Python's or NumPy's.
    disease = f"{phantom.gene} {phantom.lookalike} {severity} {float(phantom.expression)} {phantom.pit}"
    scan = f"{list(map(float, phantom.fovea_offset_mm))} {lines} {columns} {sorted(eyes)} {sorted(wanted)}"
    visit = headers.Visit(patient_id, date, f"{phantom.seed} {phantom.visit} {disease} {scan}")

    study = {}
    for eye in eyes:
        if Modality.FAF in wanted:
            study[f"faf_{eye}"] = headers.photograph(visit, eye, "faf", draw_faf(phantom, eye))
        if Modality.IR in wanted:
            study[f"ir_{eye}"] = headers.photograph(visit, eye, "ir", draw_ir(phantom, eye))
        if Modality.OCT in wanted:
            offsets = np.linspace(-RASTER_MM / 2, RASTER_MM / 2, lines).tolist()  # HEYEX starts inferiorly
            study[f"oct_{eye}"] = headers.volume(
                visit, eye, draw_bscans(phantom, eye, offsets, columns), offsets
            )
    return study


def _check_patient_id(patient_id: str) -> None:
    is_latin_text = patient_id.isprintable() and all(ord(letter) < 256 for letter in patient_id)
    if not (patient_id.strip() and len(patient_id) <= _LONGEST_ID and is_latin_text) or "\\" in patient_id:
        raise RetinodeError(f"A patient ID has from 1 to {_LONGEST_ID} Latin-1 characters, and no backslash.")


def save_study(study: dict[str, Dataset], folder: Path) -> list[Path]:
    """Write each instance as `<key>.dcm`."""
    paths = [folder / f"{name}.dcm" for name in study]
    folder.mkdir(parents=True, exist_ok=True)
    for path, instance in zip(paths, study.values(), strict=True):
        instance.save_as(path, enforce_file_format=True)
    return paths
