from typing import TYPE_CHECKING, Annotated

import typer

from retinode.cli.options import ConfigFile
from retinode.cli.printing import local_time
from retinode.errors import RetinodeError

if TYPE_CHECKING:
    from retinode.service.overview import StudyHistory, StudyOverview
    from retinode.store.database import Store

app = typer.Typer()

COLOURS = {"held": "red", "waiting": "yellow", "sent": "green"}


@app.command()
def studies(
    study: Annotated[str | None, typer.Argument(help="Show this study's journal: its ID or UID.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    latest: Annotated[
        int, typer.Option(min=0, max=10**9, help="How many recent studies to add to the unfinished ones.")
    ] = 50,
    search: Annotated[
        str, typer.Option(help="List the latest with this name, patient ID, accession or date.")
    ] = "",
    status: Annotated[str | None, typer.Option(help="List the latest with this status.")] = None,
    config: ConfigFile = None,
) -> None:
    """List what is queued, held, waiting for review and sent."""
    from pydantic_core import to_json

    from retinode.service import audit
    from retinode.service.desk import Desk
    from retinode.service.overview import study_history

    found: StudyHistory | list[StudyOverview]
    with Desk.at_terminal(config) as desk:
        if study is None:
            found = _listed(desk.store, latest, search, status)
            action = "searched" if search else "listed"
            audit.record_listing(desk.store, desk.actor, action, (each.id for each in found))
        else:
            found = study_history(desk.store, study)
            audit.record(desk.store, desk.actor, "viewed", found.id)
    if as_json:
        typer.echo(to_json(found, indent=2))
    elif not isinstance(found, list):
        _print_studies([found])
        _print_history(found)
    elif found:
        _print_studies(found)
    else:
        typer.echo("No studies.")


def _listed(store: "Store", latest: int, search: str, status: str | None) -> "list[StudyOverview]":
    from retinode.service.overview import list_studies
    from retinode.service.standing import Status, count_unfinished
    from retinode.service.worklist import Query, find_page

    if status and status.lower() not in list(Status):
        raise RetinodeError(f"A status is one of: {', '.join(Status)}.")
    if search or status:
        query = Query(search=search, status=Status(status.lower()) if status else None)
        page = find_page(store, query, latest)
        if page.next:
            typer.echo("More studies match. Raise --latest to list them.", err=True)
        return page.studies
    found = list_studies(store, latest)
    for each, count in count_unfinished(store).items():
        if (more := count - sum(study.status == each for study in found)) > 0:
            typer.echo(f"{more} older studies are {each} too. Raise --latest to list them.", err=True)
    return found


def _print_studies(found: "list[StudyOverview]") -> None:
    """Reasons get lines of their own, so that a command in one can be copied whole."""
    row = "{:>6}  {}  {:<19}  {:>6}  {:>8}  {}".format
    typer.secho(row("Study", "Status   ", "Received", "Images", "Revision", "Patient ID"), bold=True)
    for study in found:
        status = typer.style(f"{study.status:<9}", fg=COLOURS.get(study.status))
        patient = "".join(letter if letter.isprintable() else "?" for letter in study.patient_id)
        received = local_time(study.last_received_at)
        typer.echo(row(study.id, status, received, study.images, len(study.revisions) or "-", patient))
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
        typer.echo(f"{local_time(entry.at)}  {entry.event:<17}  {line}".rstrip())
