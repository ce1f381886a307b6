from pathlib import Path
from typing import Annotated, Literal

import typer

from retinode.cli.options import ConfigFile
from retinode.errors import RetinodeError

app = typer.Typer()

BundleFolder = Annotated[str, typer.Argument(help="A bundle's folder.")]
CohortSheet = Annotated[Path, typer.Argument(help="A CSV or Excel sheet: path, patient_id and label.")]
LabelColumn = Annotated[str, typer.Option(help="The cohort's column with the classes.")]
OtherSite = Annotated[
    bool, typer.Option("--other-site", help="None of these patients is among those the bundle has seen.")
]


def visit_count(text: str) -> int | None:
    if text.casefold() == "all":
        return None
    if not text.isdecimal() or int(text) < 1:
        raise typer.BadParameter("Give a whole number from 1, or all.", param_hint="--visits")
    return int(text)


@app.command()
def calibrate(
    bundle: BundleFolder,
    cohort: CohortSheet,
    task: Annotated[
        Literal["genes", "screener"] | None,
        typer.Option(
            case_sensitive=False, help="The model to calibrate.", show_default="each that the cohort suits"
        ),
    ] = None,
    coverage: Annotated[
        float | None,
        typer.Option(min=0.5, max=0.999, help="Of the prediction sets.", show_default="the bundle's, or 0.9"),
    ] = None,
    visits: Annotated[
        str, typer.Option(metavar="N|all", help="As many of a patient's latest visits as the node will read.")
    ] = "1",
    label_column: LabelColumn = "label",
    other_site: OtherSite = False,
    config: ConfigFile = None,
) -> None:
    """Fit a bundle's prediction sets and screening threshold on patients that it was not trained on."""
    from retinode.bundle import Bundle
    from retinode.findings import Task
    from retinode.settings.node import load_settings
    from retinode.training.cohort.uses import CohortFile
    from retinode.training.evaluation.local_calibration import TooFewError, calibrate_task

    count, opened = visit_count(visits), Bundle.open(bundle)
    file = CohortFile(cohort, label_column, None, other_site, load_settings(config).selection)
    held = [each for each in (Task.GENES, Task.SCREENER) if each in opened.manifest.tasks]
    tasks = [Task(task)] if task else held or [Task.GENES]
    skipped = []
    for each in tasks:
        try:
            done = calibrate_task(opened, file, each, coverage, count)
        except TooFewError as error:
            skipped.append(str(error))
            continue
        opened = done.bundle
        typer.echo("\n  ".join([f"Calibrated {each}:", *done.lines]))
    if len(skipped) == len(tasks):
        raise RetinodeError(" ".join(["Nothing was calibrated.", *skipped]))
    for reason in skipped:
        typer.echo(f"Not calibrated: {reason}")
