"""`retinode recipe`."""

from typing import Annotated, Literal

import typer

from retinode.cli.commands.train import TaskOption

app = typer.Typer()


@app.command()
def recipe(
    name: Annotated[Literal["paper", "small-cohort"], typer.Argument(case_sensitive=False)],
    task: TaskOption = "genes",
) -> None:
    """Print a training recipe, to save as a TOML file and change."""
    from retinode.findings import Task
    from retinode.training.recipes.files import recipe_path

    typer.echo(recipe_path(name, Task(task)).read_text(encoding="utf-8"), nl=False)
