from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from retinode.cli.options import ConfigFile

if TYPE_CHECKING:
    from retinode.service.overview import StudyHistory, StudyOverview

app = typer.Typer()

COLOURS = {"held": "red", "waiting": "yellow", "sent": "green"}


@app.command()
def studies(
    study: Annotated[str | None, typer.Argument(help="Show this study's journal: its ID or UID.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    latest: Annotated[
        int, typer.Option(min=0, max=10**9, help="How many recent studies to add to the unfinished ones.")
    ] = 50,
    config: ConfigFile = None,
) -> None:
    """List what is queued, held, waiting for review and sent."""
    from pydantic_core import to_json

    from retinode.service.overview import list_studies, study_history
    from retinode.settings.node import load_settings
    from retinode.store.database import Store

    with Store.open(load_settings(config), create=False) as store:
        found = list_studies(store, latest) if study is None else study_history(store, study)
    if as_json:
        typer.echo(to_json(found, indent=2))
    elif not isinstance(found, list):
        _print_studies([found])
        _print_history(found)
    elif found:
        _print_studies(found)
    else:
        typer.echo("No studies.")


def _print_studies(found: "list[StudyOverview]") -> None:
    """Reasons get lines of their own, so that a command in one can be copied whole."""
    row = "{:>6}  {}  {:<19}  {:<16}  {:>6}  {:>8}".format
    typer.secho(row("Study", "Status   ", "Received", "Patient ID", "Images", "Revision"), bold=True)
    for study in found:
        status = typer.style(f"{study.status:<9}", fg=COLOURS.get(study.status))
        patient = "".join(letter if letter.isprintable() else "?" for letter in study.patient_id)
        received = _local(study.last_received_at)
        typer.echo(row(study.id, status, received, patient, study.images, len(study.revisions) or "-"))
        report = study.revisions[-1].folder / "report.pdf" if study.status == "waiting" else ""
        for label, text in (("Why", study.reason), ("Report", report), ("Next", study.next_step)):
            if text:
                typer.echo(f"{'':8}{label}: {text}")


def _print_history(study: "StudyHistory") -> None:
    typer.echo(f"\nUID: {study.uid}")
    for revision in study.revisions:
        retracted = " (retracted)" if revision.retracted_at else ""
        typer.echo(f"Revision {revision.number}{retracted}: {revision.folder}")
    typer.echo()
    for entry in study.journal:
        about = (
            f"revision {entry.revision}" if entry.revision else None,
            entry.destination and f"for {entry.destination}",
            entry.person and f"by {entry.person}",
        )
        line = ": ".join(filter(None, (" ".join(filter(None, about)), entry.detail)))
        typer.echo(f"{_local(entry.at)}  {entry.event:<17}  {line}".rstrip())


def _local(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"
