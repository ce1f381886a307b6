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
    from retinode.service import actions
    from retinode.settings.node import load_settings
    from retinode.store.database import Store

    with Store.open(load_settings(config), create=False) as store:
        actions.settle(store, study, at, by, is_done=done)
    typer.echo(f"It is recorded as done at {at}." if done else f"It is queued for {at}.")
