from typing import Annotated

import typer

from retinode.cli.options import ConfigFile
from retinode.errors import RetinodeError

app = typer.Typer()


@app.command()
def set_aside(
    study: Annotated[str, typer.Argument(help="Its ID from `retinode studies`, or its UID.")],
    earlier: Annotated[
        bool, typer.Option("--earlier", help="Keep only the images that PACS sent last time.")
    ] = False,
    keep_patient: Annotated[str | None, typer.Option(help="Keep only this patient ID's images.")] = None,
    config: ConfigFile = None,
) -> None:
    """Stop using images that were corrected or removed in PACS, and analyse the rest of their study."""
    from retinode.service.desk import Desk

    if earlier == (keep_patient is not None):
        raise RetinodeError("Give either --earlier or --keep-patient.")
    with Desk.at_terminal(config) as desk:
        typer.echo(desk.set_aside(study, keep_patient))
