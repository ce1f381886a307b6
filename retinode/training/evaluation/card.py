"""A bundle's model card, which says only what its manifest does."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from retinode.bundle import Bundle
from retinode.findings import Task
from retinode.genes import is_gene_class
from retinode.manifest import (
    CHEW_GRADES,
    GeneCalibration,
    GeneManifest,
    MacTelManifest,
    Manifest,
    QualityManifest,
    ScreenerManifest,
    TaskManifest,
)
from retinode.training.calibration import coverage_range

CARD_NAME = "MODEL_CARD.md"

_USES = {
    Task.GENES: "Shortlists the genes behind a known or suspected inherited retinal disease (IRD).",
    Task.SCREENER: "Tells IRD from diseases that look like it, on 55° FAF.",
    Task.MACTEL: "Grades known MacTel type 2 from macular OCT, and places each eye on a severity scale.",
    Task.QUALITY: "Rejects ungradable and partly gradable scans before other models read them.",
}
_LIMITS = {
    Task.GENES: (
        "It is not a genetic test: do not narrow testing or exclude a gene on it.",
        "A gene that is not listed is never named, and its patients may get a confident shortlist of others.",
        "Female carriers of X-linked disease, and ages outside the training range, are not validated.",
    ),
    Task.SCREENER: (
        "A low score does not exclude IRD.",
        "Diseases that it was not trained on may score either way.",
    ),
    Task.MACTEL: (
        "It does not diagnose MacTel, and a grade does not exclude neovascularisation.",
        "Severities from different bundles cannot be compared.",
    ),
    Task.QUALITY: ("A scan that passes may still mislead a model.",),
}


def write_card(bundle: Bundle) -> Path:
    path = bundle.folder / CARD_NAME
    path.write_text(card_text(bundle.manifest), encoding="utf-8")
    return path


def card_text(manifest: Manifest) -> str:
    return "\n\n".join(_card(manifest)) + "\n"


def describe_calibration(calibration: GeneCalibration) -> str:
    visits = {1: "their latest visit", None: "all their visits"}
    read = visits.get(calibration.visits, f"their latest {calibration.visits} visits")
    fitted = f"{calibration.patients} patients at {read}, temperature {calibration.temperature:.2f}"
    name = f"{100 * calibration.coverage:g}%"
    if bounds := coverage_range(calibration):
        return f"{fitted}; {name} sets, whose true coverage may be {bounds[0]:.1%} to {bounds[1]:.1%}"
    return f"{fitted}; too few for a {name} set"


def _card(manifest: Manifest) -> Iterator[str]:
    yield "# Model card"
    if manifest.is_demonstration:
        yield "**A demonstration, fitted on phantoms. It never analyses a patient.**"
    yield (
        "For research, and as an aid to retinal specialists who review its output, on Heidelberg Spectralis "
        "scans. **Not an approved medical device.** Its figures hold for the data named here. They are not "
        "those of any published model, and other clinics and populations need their own evaluation."
    )
    yield f"Bundle hash: `{manifest.hash}`"
    for task, entry in manifest.tasks.items():
        yield from (f"## Task: {task}", _USES[task], f"Data: {_plain(entry.data.rstrip('.'))}.")
        yield from ("### Measured performance", _performance(entry))
        yield from _particulars(entry)
        if entry.class_patients:
            yield from ("### Training patients", _table(["Class", "Patients"], entry.class_patients.items()))
        if entry.recipe:
            yield from ("### Recipe", _table(["Setting", "Value"], _settings(entry.recipe)))
        yield from ("### Limits", _list(_LIMITS[task]), f"Task hash: `{entry.hash}`")


def _performance(entry: TaskManifest) -> str:
    if not entry.performance:
        return "Not measured. `retinode evaluate --record` measures it on held-out patients."
    rows = [
        (
            each.name,
            f"{each.value:.1%}",
            " to ".join(f"{end:.1%}" for end in each.interval or ()),
            each.patients,
        )
        for each in entry.performance
    ]
    return _table(["Figure", "Value", "95% interval", "Held-out cases"], rows)


def _particulars(entry: TaskManifest) -> Iterator[str]:
    match entry:
        case GeneManifest():
            yield "### Calibration"
            if entry.calibrations:
                yield _list(
                    f"{name}: {describe_calibration(each)}." for name, each in entry.calibrations.items()
                )
                yield (
                    "Coverage is an average over patients whose gene is listed. Its range holds for 95% of "
                    "calibration cohorts of that size, if later patients are like them. Any combination of "
                    "modalities that is not named here gets model scores and no set."
                )
            else:
                yield "None: reports show model scores and no set until it is calibrated on enough patients."
            yield from _classes(entry.classes, servable=all(map(is_gene_class, entry.classes)))
            yield f"Modalities read: {', '.join(modality.name for modality in entry.ensembles)}."
        case ScreenerManifest() | QualityManifest():
            yield f"Threshold: {entry.threshold:.3f}."
        case MacTelManifest():
            yield from _classes(entry.classes, servable=entry.classes == CHEW_GRADES)
            if found := entry.repeatability:
                yield f"A severity change below {found.bound:.1f} may be noise (from {found.eyes} eyes)."


def _classes(classes: Sequence[str], *, servable: bool) -> Iterator[str]:
    yield from ("### Classes", _plain(", ".join(classes)))
    if not servable:
        yield "These are not the classes that a report names, so the bundle can be evaluated but not served."


def _settings(recipe: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in recipe.items():
        if isinstance(value, dict):
            yield from _settings(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value if isinstance(value, str) else json.dumps(value)


def _table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [columns, ["---"] * len(columns), *([_plain(str(cell)) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _list(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _plain(text: str) -> str:
    """Users' text stays text in Markdown."""
    return re.sub(r"([\\`*\[\]<>|&#]|\b_)", r"\\\1", " ".join(text.split()))
