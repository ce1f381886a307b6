from typing import Annotated

import typer

from retinode.cli.options import ConfigFile
from retinode.service.roles import Role

app = typer.Typer()


@app.command()
def serve(
    config: ConfigFile = None,
    role: Annotated[list[Role] | None, typer.Option(help="Run only this part.", show_default="all")] = None,
) -> None:
    """Run the node: receive studies, analyse them and deliver their reports."""
    from retinode.settings.node import load_settings

    settings = load_settings(config)

    from retinode.service import node

    node.serve(settings, role or tuple(Role))
