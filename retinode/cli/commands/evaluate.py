from pathlib import Path
from typing import Annotated, Literal

import typer

from retinode.cli.commands.calibrate import BundleFolder, CohortSheet, LabelColumn, OtherSite, visit_count
from retinode.cli.commands.train import require_train_extra
from retinode.cli.options import ConfigFile

app = typer.Typer()


@app.command()
def evaluate(
    bundle: BundleFolder,
    cohort: CohortSheet,
    out: Annotated[
        Path, typer.Option(file_okay=False, help="Gets the page, the tables and the predictions.")
    ],
    task: Annotated[
        Literal["genes", "screener", "quality", "mactel"] | None,
        typer.Option(
            case_sensitive=False, help="The model to measure.", show_default="the only one, or genes"
        ),
    ] = None,
    record: Annotated[
        bool, typer.Option("--record", help="Write the figures into the bundle, for reports to quote.")
    ] = False,
    visits: Annotated[
        str | None,
        typer.Option(
            metavar="N|all", help="Read each patient's latest N visits.", show_default="as calibrated"
        ),
    ] = None,
    ranking: Annotated[
        list[Path] | None,
        typer.Option(help="Another ranking to compare with: a sheet, or a folder of Exomiser's genes TSVs."),
    ] = None,
    folds: Annotated[
        int | None, typer.Option(min=2, help="Cross-validate --recipe in so many folds.")
    ] = None,
    recipe: Annotated[
        str | None, typer.Option(help="For --folds: small-cohort, paper, or a TOML file.")
    ] = None,
    umap: Annotated[bool, typer.Option(help="Draw the UMAP plots, which are slow to start.")] = True,
    pairs: Annotated[
        Path | None, typer.Option(help="For mactel: graders' comparisons of pairs of eyes.")
    ] = None,
    gradings: Annotated[
        Path | None, typer.Option(help="For mactel: a sheet of dated grades, in place of labels.")
    ] = None,
    label_column: LabelColumn = "label",
    other_site: OtherSite = False,
    config: ConfigFile = None,
) -> None:
    """Measure a bundle on patients that it was neither trained nor calibrated on."""
    if folds:
        require_train_extra()
    from retinode.bundle import Bundle
    from retinode.findings import Task
    from retinode.settings.node import load_settings
    from retinode.training.cohort.uses import CohortFile
    from retinode.training.evaluation import evaluate as evaluation

    request = evaluation.Request(
        CohortFile(cohort, label_column, gradings, other_site, load_settings(config).selection),
        out,
        task=Task(task) if task else None,
        visits="as served" if visits is None else visit_count(visits),
        rankings=ranking or (),
        pairs=pairs,
        folds=folds,
        recipe=recipe,
        with_umap=umap,
        record=record,
    )
    for figure in evaluation.evaluate(Bundle.open(bundle), request):
        interval = " (95% interval {:.1%} to {:.1%})".format(*figure.interval) if figure.interval else ""
        typer.echo(f"{figure.name} {figure.value:.1%}{interval} in {figure.patients} held-out cases")
    typer.echo(f"Results: {out}" + (". Reports will quote these figures." if record else ""))
