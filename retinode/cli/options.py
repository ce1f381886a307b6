"""Options that several commands share."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from retinode.errors import RetinodeError

USUAL_CONFIG = Path("retinode.toml")


def _unless_overlooked(config: Path | None) -> Path | None:
    """The defaults share that file's data folder, so a node would seem to work, and deliver nothing."""
    if config is None and USUAL_CONFIG.exists():
        raise RetinodeError(
            f"{USUAL_CONFIG} is in this folder, but is read only when named. "
            f"Add --config {USUAL_CONFIG}, or set RETINODE_CONFIG."
        )
    return config


_config = partial(typer.Option, "--config", envvar="RETINODE_CONFIG", help="The node's configuration file.")
ConfigFile = Annotated[Path | None, _config()]
NodeConfigFile = Annotated[Path | None, _config(callback=_unless_overlooked)]
