"""An offline page on which each volume is a point of the embedding, with its images a click away."""

import base64
import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

import numpy as np
from jinja2 import Environment
from matplotlib import colormaps
from matplotlib.colors import to_hex
from PIL import Image

from retinode.errors import UnusableScanError
from retinode.findings import Modality
from retinode.imaging.files import by_study, read_headers
from retinode.imaging.pixels import read_frames
from retinode.imaging.scans import Grey
from retinode.imaging.selection import select
from retinode.settings.selection import SelectionSettings
from retinode.training.cohort.listing import is_picture
from retinode.training.cohort.scans import Entry, Loss, Stage
from retinode.training.mactel.volumes import ScoredVolumes, name_of
from retinode.training.progress import track

EXPLORER_NAME = "embedding.html"
_PIXELS = 256
_VIEWS_APART = 2  # so that a 49-line raster, which gives most B-scans twice, shows three
_EN_FACE = (Modality.IR, Modality.FAF)


def write_explorer(path: Path, volumes: ScoredVolumes, caution: str) -> None:
    cohort, classes = volumes.cohort, volumes.classes
    unread: dict[str, list[Loss]] = defaultdict(list)
    for loss in cohort.losses:
        if loss.stage is Stage.NOT_WANTED:  # where the cohort's IR and FAF went
            unread[loss.source.patient].append(loss)
    points = [
        {
            "x": float(volumes.plane[row, 0]),
            "y": float(volumes.plane[row, 1]),
            "grade": int(volumes.grades[row]),
            "facts": {
                "Patient": entry.patient,
                "Eye": entry.eye,
                "Date": entry.date and entry.date.isoformat(),
                "Grade": entry.label or "none",
                "Model's grade": classes[volumes.probabilities[row].argmax()],
                "Severity": f"{volumes.severities[row]:.1f}",
                "File": name_of(entry, cohort),
            },
            "images": [
                *_central_bscans(cohort.stores[Modality.OCT][entry.images[0]]),
                *_en_face(entry, unread[entry.patient]),
            ],
        }
        for row, entry in track(list(enumerate(cohort.entries)), "embedding page")
    ]
    colours = [to_hex(each) for each in colormaps["viridis"](np.linspace(0.92, 0, len(classes)))]
    environment = Environment(autoescape=True)
    environment.policies["json.dumps_kwargs"] = {}  # the facts keep their order
    template = environment.from_string(files(__package__).joinpath("explorer.html").read_text("utf-8"))
    data = {"classes": classes, "colours": colours, "points": points}
    path.write_text(template.render(data=data, caution=caution), encoding="utf-8")


def _central_bscans(views: Grey) -> Iterator[tuple[str, str]]:
    for side, name in enumerate(("Inferior B-scan", "Central B-scan", "Superior B-scan"), -1):
        if 0 <= (view := len(views) // 2 + side * _VIEWS_APART) < len(views):
            yield name, _embedded(Image.fromarray(views[view]))


def _en_face(entry: Entry, unread: Sequence[Loss]) -> Iterator[tuple[str, str]]:
    """The same eye's, from the same study or, among plain images, of the same date."""
    found = {}
    headers, _ = read_headers([loss.path for loss in unread if not is_picture(loss.path)])
    for study in by_study(headers).values():
        if study[0].reference().study_instance_uid == entry.visit:
            for scan in select(study, SelectionSettings()).scans:
                if scan.eye == entry.eye and scan.modality in _EN_FACE:
                    with suppress(UnusableScanError):
                        found[scan.modality] = _embedded(Image.fromarray(read_frames(scan, scan.frames)[0]))
    for loss in unread:
        is_same_eye = entry.eye and (loss.source.eye, loss.source.date) == (entry.eye, entry.date)
        if is_same_eye and is_picture(loss.path) and loss.source.modality:
            with suppress(OSError), Image.open(loss.path) as picture:
                found.setdefault(loss.source.modality, _embedded(picture.convert("L")))
    yield from ((modality.name, found[modality]) for modality in _EN_FACE if modality in found)


def _embedded(image: Image.Image) -> str:
    image.thumbnail((_PIXELS, _PIXELS))
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=75)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
