from typing import Annotated

import typer

from retinode.cli.options import ConfigFile
from retinode.cli.printing import local_time

app = typer.Typer()


@app.command()
def audit(
    study: Annotated[int | None, typer.Option(min=1, max=10**9, help="Only this study's, by its ID.")] = None,
    person: Annotated[str, typer.Option(help="Only this person's.")] = "",
    latest: Annotated[int, typer.Option(min=1, max=10**9, help="How many entries.")] = 100,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    config: ConfigFile = None,
) -> None:
    """Print who saw and did what, oldest first."""
    from pydantic_core import to_json

    from retinode.service.audit import record, trail
    from retinode.service.desk import Desk

    with Desk.at_terminal(config) as desk:
        entries = trail(desk.store, study=study, person=person, limit=latest)[::-1]
        record(desk.store, desk.actor, "read audit trail")
    if as_json:
        typer.echo(to_json(entries, indent=2))
        return
    for entry in entries:
        what = f"{entry.action}, study {entry.study}" if entry.study else entry.action
        typer.echo(
            f"{local_time(entry.at)}  {entry.person} ({entry.source}): {what}. {entry.detail}".rstrip()
        )
