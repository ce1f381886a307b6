import json
from pathlib import Path
from string import Template
from typing import Annotated

import typer

from retinode.cli.options import USUAL_CONFIG
from retinode.errors import RetinodeError

app = typer.Typer()


@app.command()
def init(
    out: Annotated[Path, typer.Option(dir_okay=False, help="The file to write.")] = USUAL_CONFIG,
    data_dir: Annotated[
        Path | None, typer.Option(help="For images and reports.", show_default="beside it")
    ] = None,
) -> None:
    """Write a commented configuration to start from."""
    from importlib.resources import files

    if out.exists():
        raise RetinodeError(f"{out} exists already. Name another file with --out.")
    template = Template(files("retinode.settings").joinpath("template.toml").read_text(encoding="utf-8"))
    folder = str(data_dir.absolute()) if data_dir else "retinode-data"
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(template.substitute(data_dir=json.dumps(folder, ensure_ascii=False)), encoding="utf-8")
    typer.echo(f"Wrote {out}. Edit it, then run: retinode check --config {out}")
