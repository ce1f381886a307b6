from typing import Annotated

import typer

from retinode.cli.options import ConfigFile
from retinode.errors import RetinodeError

app = typer.Typer()


@app.command()
def rerun(
    study: Annotated[str | None, typer.Argument(help="Its ID from `retinode studies`, or its UID.")] = None,
    held: Annotated[bool, typer.Option("--held", help="Rerun every study that is held.")] = False,
    config: ConfigFile = None,
) -> None:
    """Analyse a study again, with the node's present bundle and configuration. Also ends a hold."""
    from retinode.service.desk import Desk

    if held == (study is not None):
        raise RetinodeError("Name one study, or give --held.")
    with Desk.at_terminal(config) as desk:
        typer.echo(desk.rerun_held() if study is None else desk.rerun(study))
