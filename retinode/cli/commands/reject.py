from typing import Annotated

import typer

from retinode.cli.options import ConfigFile
from retinode.service.grounds import Grounds

app = typer.Typer()


@app.command()
def reject(
    study: Annotated[str, typer.Argument(help="Its ID from `retinode studies`, or its UID.")],
    revision: Annotated[int, typer.Option(help="The revision that was reviewed.")],
    reviewer: Annotated[str, typer.Option(help="Who reviewed it.")],
    why: Annotated[Grounds, typer.Option(case_sensitive=False, help="Goes into the journal.")],
    config: ConfigFile = None,
) -> None:
    """Refuse to send one revision that waits for review."""
    from retinode.service.desk import Desk

    with Desk.at_terminal(config, reviewer) as desk:
        typer.echo(desk.reject(study, revision, why))
