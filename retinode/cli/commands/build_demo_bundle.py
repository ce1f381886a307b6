"""`retinode build-demo-bundle`."""

from pathlib import Path
from typing import Annotated

import typer

from retinode.cli.commands.train import require_train_extra

app = typer.Typer()


@app.command()
def build_demo_bundle(
    out: Annotated[
        Path | None,
        typer.Option(help="The bundle's folder.", show_default="the one in the package", file_okay=False),
    ] = None,
) -> None:
    """Train the demonstration bundle on phantoms again. Takes minutes, and needs the `train` extra."""
    require_train_extra()
    from retinode.bundle import DEMONSTRATION_FOLDER, Bundle
    from retinode.training.demonstration import PLAN, build_demonstration_bundle

    folder = out or DEMONSTRATION_FOLDER
    build_demonstration_bundle(folder, PLAN)
    typer.echo(f"Wrote {folder}. On unseen phantoms:")
    for task, entry in Bundle.open(folder).manifest.tasks.items():
        typer.echo(f"  {task}: " + ", ".join(f"{each.name} {each.value:.1%}" for each in entry.performance))
