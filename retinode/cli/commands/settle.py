from typing import Annotated

import typer

from retinode.cli.options import ConfigFile

app = typer.Typer()


@app.command()
def settle(
    study: Annotated[str, typer.Argument(help="Its ID from `retinode studies`, or its UID.")],
    at: Annotated[str, typer.Option(help="The destination's name.")],
    done: Annotated[
        bool, typer.Option("--done/--again", help="The receiver has it, or it should be sent again.")
    ],
    by: Annotated[str, typer.Option(help="Who looked at the receiver.")],
    config: ConfigFile = None,
) -> None:
    """Say what became of an unconfirmed delivery, or of a retraction that is held."""
    from retinode.service.desk import Desk

    with Desk.at_terminal(config, by) as desk:
        typer.echo(desk.settle(study, at, is_done=done))
