from pathlib import Path
from typing import Annotated

import typer

from retinode.cli.options import ConfigFile

app = typer.Typer()


@app.command()
def backup(folder: Annotated[Path, typer.Argument(help="A new folder.")], config: ConfigFile = None) -> None:
    """Copy the node's records, images and reports to a folder. The node may be running."""
    from retinode.settings.node import load_settings
    from retinode.store.backup import back_up
    from retinode.store.database import Store

    with Store.open(load_settings(config), create=False) as store:
        studies = back_up(store, folder)
    typer.echo(f"Studies backed up: {studies}. {folder} holds patient data, and is not encrypted.")


@app.command()
def restore(
    folder: Annotated[Path, typer.Argument(help="Made by `retinode backup`.")], config: ConfigFile = None
) -> None:
    """Fill a new node, on SQLite or PostgreSQL, from a backup. Start the node afterwards."""
    from retinode.settings.node import load_settings
    from retinode.store import backup
    from retinode.store.database import Store

    with Store.open(load_settings(config)) as store:
        studies = backup.restore(folder, store)
    typer.echo(f"Studies restored: {studies}. Have PACS resend whatever it sent after the backup.")
