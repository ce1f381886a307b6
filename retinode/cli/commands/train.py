"""`retinode train`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

import typer

from retinode.cli.options import ConfigFile
from retinode.errors import RetinodeError

app = typer.Typer()

TRAINING_PACKAGES = (
    "tensorflow",
    "tf_keras",
    "keras_cv_attention_models",
    "tf2onnx",
    "huggingface_hub",
    "umap",
)

TaskOption = Annotated[
    Literal["genes", "screener", "quality", "mactel"],
    typer.Option(case_sensitive=False, help="The model of the bundle."),
]


def require_train_extra() -> None:
    if missing := [name for name in TRAINING_PACKAGES if find_spec(name) is None]:
        raise RetinodeError(
            f"Training needs {', '.join(missing)}. Install Retinode with its `train` extra: "
            "pip install '.[train]' in its source folder."
        )


@app.command()
def train(
    cohort: Annotated[Path, typer.Argument(help="A CSV or Excel sheet: path, patient_id and label.")],
    out: Annotated[Path, typer.Option(file_okay=False, help="The bundle's folder. Its other tasks stay.")],
    task: TaskOption = "genes",
    recipe: Annotated[str, typer.Option(help="small-cohort, paper, or a TOML file.")] = "small-cohort",
    label_column: Annotated[str, typer.Option(help="The cohort's column with the classes.")] = "label",
    gradings: Annotated[
        Path | None, typer.Option(help="For mactel: a sheet of dated grades, in place of labels.")
    ] = None,
    other_site: Annotated[
        bool, typer.Option("--other-site", help="None of these patients is among those the bundle has seen.")
    ] = False,
    seed: Annotated[
        int, typer.Option(min=0, max=2**31, help="Of the networks. The split has its own, in the recipe.")
    ] = 0,
    weights: Annotated[
        str | None,
        typer.Option(
            help="Pretrained weights: a Hugging Face name or a folder.", show_default="the recipe's"
        ),
    ] = None,
    config: ConfigFile = None,
) -> None:
    """Train one task of a bundle on your own patients. The same command resumes a run that was stopped."""
    require_train_extra()
    from retinode.findings import Task
    from retinode.inference.calibration import MIN_CALIBRATION_PATIENTS
    from retinode.settings.node import load_settings
    from retinode.training import train as training
    from retinode.training.calibration import MIN_PATIENTS
    from retinode.training.cohort.uses import CohortFile
    from retinode.training.evaluation.card import CARD_NAME

    file = CohortFile(cohort, label_column, gradings, other_site, load_settings(config).selection)
    bundle = training.train(file, Task(task), recipe, out, seed=seed, weights=weights)
    figures = bundle.manifest.tasks[Task(task)].performance
    typer.echo(f"Wrote {task} to {out}. " + ("On the test patients:" if figures else "No patient tested it."))
    for figure in figures:
        interval = " (95% interval {:.1%} to {:.1%})".format(*figure.interval) if figure.interval else ""
        typer.echo(f"  {figure.name} {figure.value:.1%}{interval}, of {figure.patients} patients")
    if task == "genes" and bundle.manifest.genes and not bundle.manifest.genes.calibrations:
        typer.echo(
            f"Reports will give model scores only. Probabilities need {MIN_PATIENTS} validation patients, "
            f"and a prediction set {MIN_CALIBRATION_PATIENTS}."
        )
    if bundle.manifest.is_demonstration:
        typer.echo("It holds a model that saw phantoms, so a node will use it on phantoms only.")
    typer.echo(
        f"Its calibration and limits are in {out / CARD_NAME}. `retinode evaluate` measures it in full."
    )
