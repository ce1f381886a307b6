from typing import Annotated

import typer

from retinode.cli.options import ConfigFile

app = typer.Typer()


@app.command()
def retract(
    study: Annotated[str, typer.Argument(help="Its ID from `retinode studies`, or its UID.")],
    by: Annotated[str, typer.Option(help="Who retracts it.")],
    config: ConfigFile = None,
) -> None:
    """Withdraw a study's reports from everywhere that they went, as when it is the wrong patient's."""
    from retinode.service.desk import Desk

    with Desk.at_terminal(config, by) as desk:
        typer.echo(desk.retract(study))
