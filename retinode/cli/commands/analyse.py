from pathlib import Path
from typing import Annotated

import typer

from retinode.cli.options import ConfigFile
from retinode.errors import HoldError, RetinodeError

app = typer.Typer()


@app.command()
def analyse(
    context: typer.Context,
    paths: Annotated[list[Path], typer.Argument(help="Files, folders, DICOMDIRs or zips.")],
    out: Annotated[Path, typer.Option(file_okay=False, help="Gets a folder of reports per study.")],
    bundle: Annotated[str | None, typer.Option(help="A bundle's folder, or demo.")] = None,
    route: Annotated[
        list[str] | None,
        typer.Option(help="A called AE title. Repeat it for several.", show_default="RETINODE"),
    ] = None,
    issuer: Annotated[
        str | None, typer.Option(help="Of patient IDs, where images name none. Linking visits needs one.")
    ] = None,
    genes_over_visits: Annotated[
        bool, typer.Option("--genes-over-visits", help="Average genes over a patient's earlier visits too.")
    ] = False,
    config: ConfigFile = None,
) -> None:
    """Analyse studies from files and write their reports. Nothing is sent.

    Several studies of one patient give a MacTel trend.
    Exits with 1 when a study was held, or none got a report.
    """
    from retinode.bundle import Bundle
    from retinode.imaging.files import by_study, read_headers
    from retinode.imaging.media import opened
    from retinode.inference.models import Models
    from retinode.reporting import wording
    from retinode.service.offline import report_on, route_of, save_report, studies_of_one_id
    from retinode.service.pipeline import History
    from retinode.settings.node import load_settings

    settings = load_settings(config)
    if issuer:
        settings = settings.model_copy(update={"issuer": issuer.strip()})
    indications = route_of(route or (), settings)
    models = Models.load(Bundle.open(bundle or settings.bundle), settings.device, settings.precision)
    media = context.with_resource(opened(paths))
    files, unreadable = read_headers(media.files)
    for file in unreadable:
        typer.echo(f"Skipped {media.name_of(file.path)}: {file.reason}", err=True)

    reported = held = 0
    studies = by_study(files)
    others = studies_of_one_id(studies)
    for uid, study_files in studies.items():
        typer.secho(f"Study {wording.one_line(uid)}", bold=True)
        try:
            report = report_on(
                study_files, indications, models, settings, History(others[uid], genes_over_visits)
            )
        except HoldError as error:
            held += 1
            typer.echo(f"  Held, with no report. {error}")
            continue
        if report is None:
            typer.echo("  No report: it holds no Spectralis retinal scan.")
            continue
        reported += 1
        for sentence in wording.summary(report):
            typer.echo(f"  {sentence}")
        if others[uid] and not report.patient.issuer:
            typer.echo(
                "  Other studies have this patient ID, but no issuer is known. Give --issuer to link them."
            )
        typer.echo(f"  Reports: {save_report(report, out)}")
    if not reported and not held:
        raise RetinodeError("No Spectralis retinal scan was found. `retinode inspect` says why, by file.")
    raise typer.Exit(1 if held else 0)
