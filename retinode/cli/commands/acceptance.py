from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from retinode.cli.options import NodeConfigFile

if TYPE_CHECKING:
    from retinode.service.acceptance.results import Result

app = typer.Typer()

COLOURS = {"passed": "green", "FAILED": "red"}


@app.command()
def check(config: NodeConfigFile = None) -> None:
    """Test the configuration, bundle, disk and every destination. Nothing is filed."""
    from retinode.service.acceptance.check import check_site
    from retinode.settings.node import load_settings

    _exit(_shown(check_site(load_settings(config))))


@app.command()
def verify(
    out: Annotated[Path, typer.Option(file_okay=False, help="Gets the record and the reports.")] = Path(
        "acceptance"
    ),
    pacs: Annotated[str | None, typer.Option(help="The destination to test, if there are several.")] = None,
    route: Annotated[str | None, typer.Option(help="The called AE title.", show_default="the widest")] = None,
    routed: Annotated[bool, typer.Option("--routed", help="Leave it to PACS to route the phantom.")] = False,
    timeout: Annotated[float, typer.Option(help="Seconds to wait beyond the quiet period.")] = 120,
    config: NodeConfigFile = None,
) -> None:
    """Send a phantom through the running node and PACS, and write an acceptance record.

    The phantom's study stays in PACS. Its report goes to no EHR.
    """
    from itertools import chain

    from retinode.service.acceptance.check import check_site
    from retinode.service.acceptance.verify import RoundTrip, write_record
    from retinode.settings.node import load_settings
    from retinode.store.database import Store

    settings = load_settings(config)
    title = route or max(settings.routes, key=lambda each: len(settings.routes[each]))
    filed_to = [each.name for each in settings.receivers if not each.is_ehr and each.kind != "folder"]
    archive = settings.pacs(pacs or (filed_to[0] if len(filed_to) == 1 else None), "--pacs")
    with Store.open(settings, create=False) as store:
        trip = RoundTrip(settings, store, archive, out, title, routed, timeout)
        out.mkdir(parents=True, exist_ok=True)
        results = _shown(chain(check_site(settings), trip.run()))
    typer.echo(f"\nThe record is {write_record(results, out)}.")
    _exit(results)


def _shown(results: Iterable["Result"]) -> list["Result"]:
    shown = []
    for result in results:
        verdict = typer.style(f"{result.verdict:<8}", fg=COLOURS.get(result.verdict, "yellow"))
        typer.echo(f"{verdict} {result.subject}: {result.detail}")
        shown.append(result)
    return shown


def _exit(results: list["Result"]) -> None:
    raise typer.Exit(any(result.verdict == "FAILED" for result in results))
