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
    from retinode.service import actions
    from retinode.settings.node import load_settings
    from retinode.store.database import Store

    with Store.open(load_settings(config), create=False) as store:
        destinations = actions.release(store, study, revision, reviewer)
    typer.echo(f"Revision {revision} is queued for {', '.join(destinations)}.")
