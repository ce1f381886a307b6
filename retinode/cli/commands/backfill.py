import logging
import os
import sys
from datetime import date, datetime
from pathlib import Path
from typing import Annotated

import typer

from retinode.cli.options import ConfigFile
from retinode.errors import PassingFaultError, RetinodeError

app = typer.Typer()

DAYS = ["%Y-%m-%d", "%Y%m%d"]
EARLIEST = date(1990, 1, 1)  # before any Spectralis, and before DICOM


@app.command()
def backfill(
    first: Annotated[datetime | None, typer.Option("--from", formats=DAYS, help="The first day.")] = None,
    last: Annotated[
        datetime | None, typer.Option("--to", formats=DAYS, help="The last day.", show_default="today")
    ] = None,
    patients: Annotated[
        Path | None, typer.Option(help="A CSV or Excel sheet with a patient_id column.")
    ] = None,
    out: Annotated[Path | None, typer.Option(dir_okay=False, help="The CSV of results.")] = None,
    route: Annotated[list[str] | None, typer.Option(help="A called AE title: what is known of them.")] = None,
    deliver: Annotated[bool, typer.Option("--deliver", help="Also have the node file reports.")] = False,
    cohort: Annotated[
        Path | None, typer.Option(file_okay=False, help="Fill this training cohort, and analyse nothing.")
    ] = None,
    source: Annotated[str | None, typer.Option(help="The destination to pull from.")] = None,
    config: ConfigFile = None,
) -> None:
    """Pull old studies from PACS, for their results or to train on. Run it again to resume."""
    if not (first or patients):
        raise RetinodeError("Say which studies: give --from, --patients, or both.")
    if bool(out) == bool(cohort):
        raise RetinodeError("Give either --out for results, or --cohort for training data.")
    if cohort and (deliver or route or not patients):
        raise RetinodeError("--cohort needs --patients with a label column, and no --route or --deliver.")
    dates = (first.date() if first else EARLIEST, (last or datetime.now().astimezone()).date())
    if not EARLIEST <= dates[0] <= dates[1]:
        raise RetinodeError(f"--from must be no later than --to, and no earlier than {EARLIEST}.")
    if hasattr(os, "nice"):  # not on Windows
        os.nice(10)

    from retinode.service.backfill.cohort import COHORT_NAME
    from retinode.service.backfill.running import RETRIEVAL_NAME, Backfill
    from retinode.service.logs import configure_logging
    from retinode.settings.node import load_settings

    configure_logging(sys.stderr, logging.ERROR)
    job = Backfill(load_settings(config), source, dates if first or last else None, patients)
    try:
        if cohort:
            statuses, out = job.fill_cohort(cohort), cohort / RETRIEVAL_NAME
            typer.echo(f"The cohort is {cohort / COHORT_NAME}. Its images still name their patients.")
        else:
            assert out
            statuses = job.analyse(out, route or [], delivers=deliver)
    except PassingFaultError as error:
        raise RetinodeError(f"{error} The same command carries on from here.") from None
    counts = ", ".join(f"{count} {status}" for status, count in statuses.most_common()) or "none"
    typer.echo(f"Visits: {counts}. Each has a line in {out}.")
    if statuses["failed"]:
        raise typer.Exit(1)
