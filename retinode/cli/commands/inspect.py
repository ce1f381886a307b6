"""`retinode inspect`: what selection makes of some files."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from retinode.cli.options import ConfigFile

if TYPE_CHECKING:
    from retinode.imaging.inspection import Verdict

app = typer.Typer()


@app.command()
def inspect(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Files, folders, DICOMDIRs or zips.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print a list with an object per file.")] = False,
    pixels: Annotated[bool, typer.Option("--pixels", help="Also decode and check the pixels.")] = False,
    config: ConfigFile = None,
) -> None:
    """Show which files would be used, and why the rest would not."""
    from retinode.imaging.inspection import inspect_files
    from retinode.settings.node import load_settings

    verdicts = inspect_files(paths, load_settings(config).selection, pixels)
    if as_json:
        typer.echo(json.dumps([verdict.model_dump() for verdict in verdicts], indent=2))
    else:
        _print_table(verdicts)


def _print_table(verdicts: Sequence["Verdict"]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(Column("File", overflow="fold"), "Kind", "Eye", Column("Notes", overflow="fold"), box=None)
    for verdict in verdicts:
        notes = [
            f"{task}: frames {', '.join(map(str, dict.fromkeys(frames)))}."
            for task, frames in (("Genes", verdict.gene_frames), ("MacTel", verdict.mactel_frames))
            if frames
        ]
        notes += [_printable(verdict.reason)] if verdict.reason else []
        table.add_row(_printable(verdict.path), verdict.kind, verdict.eye, "\n".join(notes))
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(table)
    used = sum(verdict.kind != "skipped" for verdict in verdicts)
    console.print(f"{used} of {len(verdicts)} files would be used.")


def _printable(text: str) -> str:
    """A control character in a name or a header must not drive the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
