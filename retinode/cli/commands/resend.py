from typing import Annotated

import typer

from retinode.cli.options import ConfigFile

app = typer.Typer()


@app.command()
def resend(
    study: Annotated[str, typer.Argument(help="Its ID from `retinode studies`, or its UID.")],
    to: Annotated[str, typer.Option(help="The destination's name.")],
    revision: Annotated[int | None, typer.Option(help="Refuse unless this is the current revision.")] = None,
    config: ConfigFile = None,
) -> None:
    """Send a study's stored report to a destination that lost it, or never got it."""
    from retinode.service.desk import Desk

    with Desk.at_terminal(config) as desk:
        typer.echo(desk.resend(study, to, revision))
