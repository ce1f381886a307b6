from typing import Annotated

import typer

from retinode.cli.options import ConfigFile

app = typer.Typer()


@app.command()
def release(
    study: Annotated[str, typer.Argument(help="Its ID from `retinode studies`, or its UID.")],
    revision: Annotated[int, typer.Option(help="The revision that was reviewed.")],
    reviewer: Annotated[str, typer.Option(help="Who reviewed it.")],
    config: ConfigFile = None,
) -> None:
    """Send one revision that waits for review."""
    from retinode.service.desk import Desk

    with Desk.at_terminal(config, reviewer) as desk:
        typer.echo(desk.release(study, revision))
