"""Measuring a bundle's MacTel model on held-out volumes. Needs no TensorFlow."""

from pathlib import Path

from markupsafe import Markup

from retinode.bundle import Bundle
from retinode.findings import Figure, Task
from retinode.inference.engine import Engine
from retinode.inference.models import MacTelModel
from retinode.manifest import MacTelManifest
from retinode.sheets import write_csv
from retinode.training.cohort.prepared import Cohort
from retinode.training.cohort.uses import account
from retinode.training.evaluation import page
from retinode.training.evaluation.bootstrap import RESAMPLES, Estimate
from retinode.training.evaluation.recording import entry_for, has_phantoms
from retinode.training.evaluation.results import Part, Table, write_results
from retinode.training.mactel import agreement
from retinode.training.mactel.explorer import EXPLORER_NAME, write_explorer
from retinode.training.mactel.pairs import against_graders, read_choices
from retinode.training.mactel.volumes import ScoredVolumes, name_of


def evaluate(bundle: Bundle, cohort: Cohort, out: Path, *, pairs: Path | None = None) -> list[Figure]:
    """Writes the results to `out`, and gives the figures that a report would quote."""
    manifest = entry_for(bundle, Task.MACTEL)
    assert isinstance(manifest, MacTelManifest)
    graders = read_choices(pairs, cohort) if pairs else None
    volumes = ScoredVolumes.score(MacTelModel.load(bundle, manifest, Engine.choose()), cohort)
    caution = _caution(manifest, cohort)
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    _write_predictions(out / "predictions.csv", volumes)
    write_explorer(out / EXPLORER_NAME, volumes, caution)

    patients = len({cohort.entries[row].patient for row in volumes.graded})
    accuracy = agreement.accuracy(volumes) if patients else {}
    overall: list[page.Block | Table] = [page.caution(caution)] if caution else []
    overall += _headline(volumes, accuracy) if patients else [page.text("No volume has a grade.")]
    link = Markup('<p><a href="{}">Explore the embedding</a>, with each volume\'s images.</p>')
    parts = [Part("Overall", [*overall, link.format(EXPLORER_NAME)])]
    if patients:
        parts += [agreement.by_grade(volumes), agreement.consistency(volumes)]
    if graders:
        bound = manifest.repeatability.bound if manifest.repeatability else 0
        parts.append(against_graders(volumes, graders, bound))
    method = page.text(f"Intervals come from {RESAMPLES:,} resamples of whole families.")
    parts.append(Part("Data", [method, page.preformatted(account(cohort))]))
    about = {
        "task": Task.MACTEL,
        "task_hash": manifest.hash,
        "phantoms": has_phantoms(cohort),
        "volumes": len(cohort.entries),
        "graded_volumes": len(volumes.graded),
        "graded_patients": patients,
    }
    source = (
        f"{len(cohort.entries)} held-out volumes of {len(cohort.present)} patients in "
        f"{cohort.sheet.path.name}, scored by the model {manifest.hash[:12]}."
    )
    write_results(out, "MacTel model: evaluation", source, about, parts)
    return [
        Figure(name=name, value=each.value, interval=each.interval, patients=patients)
        for name, each in accuracy.items()
        if each.value is not None
    ]


def _headline(volumes: ScoredVolumes, accuracy: dict[str, Estimate]) -> list[page.Block | Table]:
    correlations = agreement.correlations(volumes)
    tiles: dict[str, page.Cell] = {"graded volumes": len(volumes.graded), **accuracy}
    caption = "With the true grades. Severity is what reports give; the others are for comparison."
    return [
        page.tiles(tiles | {"severity's Spearman": correlations["severity"]}),
        Table("accuracy", "grade", {"served": accuracy}),
        Table("scales", "scale", {name: {"Spearman": each} for name, each in correlations.items()}, caption),
    ]


def _caution(manifest: MacTelManifest, cohort: Cohort) -> str:
    if has_phantoms(cohort):
        return "These volumes are phantoms. The figures say nothing about patients."
    return "The model was fitted on phantoms, and is a demonstration." if manifest.trained_on_phantoms else ""


def _write_predictions(path: Path, volumes: ScoredVolumes) -> None:
    cohort, expected = volumes.cohort, volumes.expected_grades
    columns = ["patient_id", "label", *(f"p_{name}" for name in volumes.classes)]
    columns += ["grade", "severity", "pca_severity", "expected_grade", "path", "eye", "date"]
    rows = (
        (
            *(entry.patient, entry.label, *volumes.probabilities[row].tolist()),
            volumes.classes[volumes.probabilities[row].argmax()],
            *(float(each[row]) for each in (volumes.severities, volumes.pca_severities, expected)),
            *(name_of(entry, cohort), entry.eye, entry.date),
        )
        for row, entry in enumerate(cohort.entries)
    )
    write_csv(path, columns, rows)
