"""The `retinode` program: thin commands over the other packages."""

import pkgutil
import sys
from importlib import import_module
from typing import Annotated

import typer

from retinode import __version__
from retinode.cli import commands
from retinode.errors import RetinodeError

# A traceback's local variables could hold patient data.
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for module in pkgutil.iter_modules(commands.__path__):
    app.add_typer(import_module(f"{commands.__name__}.{module.name}").app)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"retinode {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """A DICOM node for retinal clinics. Not an approved medical device."""


def main() -> None:
    try:
        app()
    except RetinodeError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error.strerror or error}" + (f": {error.filename}" if error.filename else "."))
