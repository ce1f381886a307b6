import logging
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from retinode.errors import RetinodeError

if TYPE_CHECKING:
    from retinode.findings import Findings
    from retinode.imaging.phantoms import Phantom
    from retinode.service.demo import Demonstration

app = typer.Typer()


@app.command()
def demo(
    out: Annotated[Path, typer.Option(file_okay=False, help="Gets the reports.")] = Path("retinode-demo"),
    keep_running: Annotated[
        bool, typer.Option("--keep-running", help="Then serve the console, with a few more phantoms.")
    ] = False,
) -> None:
    """Send a phantom study through the real node, to a PACS and an EHR stand-in on this machine."""
    typer.echo("Drawing a phantom's eyes and starting a node on loopback...")

    from retinode.service.demo import demonstration
    from retinode.service.logs import configure_logging

    configure_logging(sys.stderr, logging.ERROR)
    with demonstration() as result:
        _save_and_describe(result, out)
        if keep_running:
            _serve_console(result)


def _serve_console(result: "Demonstration") -> None:
    from retinode.console.serving import answering, stop_signal
    from retinode.service.demo import ACCOUNT
    from retinode.service.roles import Role

    wait = stop_signal()
    with answering(result.settings, result.store, [Role.CONSOLE]):
        typer.echo(f"\nThe console is at {result.settings.console.url}")
        typer.echo(f"  Name:     {ACCOUNT}\n  Password: {result.add_account()}")
        typer.echo("More phantoms are on their way. Ctrl-C stops the node and removes its data.")
        result.send_others()
        wait()


def _save_and_describe(result: "Demonstration", out: Path) -> None:
    from retinode.reporting import wording
    from retinode.service.demo import PHANTOM, ROUTE
    from retinode.service.offline import save_report

    try:
        folder = save_report(result.report, out)
    except OSError as error:
        raise RetinodeError(f"Cannot write the reports to {out}: {error.strerror}.") from error

    typer.echo(f"Sent {result.images_sent} images by C-STORE to {ROUTE}.\n")
    typer.secho(f"{'':<19}{'Planted':<10}Found", bold=True)
    for label, planted, found in _comparison(PHANTOM, result.report.findings):
        typer.echo(f"{label:<19}{planted:<10}{found}")
    typer.echo("\nThe report says:")
    for sentence in wording.summary(result.report):
        typer.echo(f"  {sentence}")
    resources = (wording.counted(count, kind) for kind, count in Counter(result.in_ehr).items())
    typer.echo(f"\nThe PACS stand-in received: {', '.join(result.in_pacs)}")
    typer.echo(f"The EHR stand-in received:  {', '.join(resources)}")
    typer.echo(f"\nThe reports are in {folder}. Open report.pdf first.")


def _comparison(phantom: "Phantom", findings: "Findings") -> list[tuple[str, str, str]]:
    from retinode.findings import EYES
    from retinode.reporting import wording

    screened = shortlist = absent = "not assessed"
    if screener := findings.screener:
        screened = f"{'IRD' if screener.suggests_ird else 'no IRD'} ({wording.score(screener.probability)})"
    if genes := findings.genes:
        shortlist = ", ".join(f"{gene} ({wording.gene_number(genes, gene)})" for gene in genes.shortlist[:3])
    graded = findings.mactel.by_eye if findings.mactel else {}
    grades = {eye: f"grade {result.grade}" for eye, result in graded.items()}
    return [
        ("Screener", "IRD" if phantom.gene else "no IRD", screened),
        ("Gene", phantom.gene or "none", shortlist),
        *(
            (f"MacTel, {wording.EYE_NAMES[eye]}", f"grade {phantom.grade}", grades.get(eye, absent))
            for eye in EYES
        ),
    ]
