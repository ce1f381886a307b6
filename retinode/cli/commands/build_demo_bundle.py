"""`retinode build-demo-bundle`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from retinode.errors import RetinodeError

app = typer.Typer()

TRAINING_PACKAGES = ("tensorflow", "tf_keras", "tf2onnx", "onnx", "sklearn", "umap")


@app.command()
def build_demo_bundle(
    out: Annotated[
        Path | None,
        typer.Option(help="The bundle's folder.", show_default="the one in the package", file_okay=False),
    ] = None,
) -> None:
    """Train the demonstration bundle on phantoms again. Takes minutes, and needs the `train` extra."""
    from retinode.bundle import DEMONSTRATION_FOLDER, Bundle

    if missing := [name for name in TRAINING_PACKAGES if find_spec(name) is None]:
        raise RetinodeError(
            f"Training needs {', '.join(missing)}. Install Retinode with its `train` extra: "
            "pip install '.[train]' in its source folder."
        )
    from retinode.training.demonstration import PLAN, build_demonstration_bundle

    folder = out or DEMONSTRATION_FOLDER
    build_demonstration_bundle(folder, PLAN)
    typer.echo(f"Wrote {folder}. On unseen phantoms:")
    for task, entry in Bundle.open(folder).manifest.tasks.items():
        typer.echo(f"  {task}: " + ", ".join(f"{each.name} {each.value:.1%}" for each in entry.performance))
