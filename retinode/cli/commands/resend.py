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
    from retinode.service import actions
    from retinode.settings.node import load_settings
    from retinode.store.database import Store

    settings = load_settings(config)
    with Store.open(settings, create=False) as store:
        state, reason = actions.resend(store, settings, study, to, revision)
    typer.echo(f"Its delivery to {to} is {state}. {reason}".rstrip())
