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
    from retinode.service import actions
    from retinode.settings.node import load_settings
    from retinode.store.database import Store

    with Store.open(load_settings(config), create=False) as store:
        destinations = actions.retract(store, study, by)
    where = (
        f"It is being withdrawn from {', '.join(destinations)}" if destinations else "No destination has it"
    )
    typer.echo(f"The study is retracted. {where}.")
