from typing import Annotated

import typer

from retinode.cli.options import NodeConfigFile
from retinode.service.roles import Role

app = typer.Typer()


@app.command()
def serve(
    config: NodeConfigFile = None,
    role: Annotated[list[Role] | None, typer.Option(help="Run only this part.", show_default="all")] = None,
) -> None:
    """Run the node: receive studies, analyse them, deliver their reports and serve the console."""
    from retinode.settings.node import load_settings

    settings = load_settings(config)

    from retinode.console import serving

    serving.serve(settings, role or tuple(Role))
