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
    from retinode.service import actions
    from retinode.settings.node import load_settings
    from retinode.store.database import Store

    if held == (study is not None):
        raise RetinodeError("Name one study, or give --held.")
    with Store.open(load_settings(config), create=False) as store:
        queued = actions.rerun_held(store) if study is None else [actions.rerun(store, study)]
    typer.echo("\n".join(f"Study {study_id} is queued." for study_id in queued) or "No study is held.")
