from pathlib import Path
from typing import Annotated

import typer

from retinode.cli.options import ConfigFile
from retinode.errors import RetinodeError

app = typer.Typer()


@app.command()
def confirm(
    study: Annotated[str, typer.Argument(help="Its ID from `retinode studies`, or its UID.")],
    by: Annotated[str, typer.Option(help="Who records it.")],
    gene: Annotated[str | None, typer.Option(help="The gene that testing found.")] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Remove the recorded result.")] = False,
    config: ConfigFile = None,
) -> None:
    """Record the confirmed genetic result of a study's patient."""
    from retinode.console.confirmed import read_gene
    from retinode.service.desk import Desk

    if remove == (gene is not None):
        raise RetinodeError("Give either --gene or --remove.")
    with Desk.at_terminal(config, by) as desk:
        typer.echo(desk.unconfirm(study) if gene is None else desk.confirm(study, read_gene(gene)))


@app.command()
def accuracy(config: ConfigFile = None) -> None:
    """Measure the gene shortlist against this site's confirmed results."""
    from retinode.console.accuracy import CAUTION, shares
    from retinode.service.confirmations import tallies
    from retinode.service.desk import Desk

    with Desk.at_terminal(config) as desk:
        found = tallies(desk.store)
    for tally in found:
        typer.secho(
            f"Bundle {tally.bundle_hash[:12]}{', on phantoms' if tally.is_phantom else ''}", bold=True
        )
        for share in shares(tally):
            typer.echo(f"  {share.name:<32}{share.value:>5}  {share.basis}")
    typer.echo(CAUTION if found else "No result has been recorded yet. See `retinode confirm`.")


@app.command()
def export_cohort(
    out: Annotated[Path, typer.Option(file_okay=False, help="A new or empty folder.")],
    config: ConfigFile = None,
) -> None:
    """Copy the studies with a confirmed result into a cohort for `retinode train`."""
    from retinode.console.confirmed import save_cohort
    from retinode.service.desk import Desk

    if out.exists() and any(out.iterdir()):
        raise RetinodeError(f"{out} is not empty. Give a new folder.")
    with Desk.at_terminal(config) as desk:
        cohort = desk.cohort()
    typer.echo(
        f"Wrote {save_cohort(cohort, out)}. Studies: {len(cohort.rows)}. The images name their patients."
    )
    if cohort.left_out:
        typer.echo(f"Left out as phantoms, held, or without their images: {cohort.left_out}.")
