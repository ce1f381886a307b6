"""`retinode phantom`: a synthetic study for testing with DICOM tools."""

import shlex
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from retinode.errors import RetinodeError

app = typer.Typer()
_DEFAULT_SEVERITY = 2.5


@app.command()
def phantom(
    out: Annotated[Path, typer.Option(help="The folder for the six DICOM files.")],
    seed: Annotated[int, typer.Option(help="Picks the person's anatomy.")] = 0,
    gene: Annotated[str, typer.Option(help="One of the 63 gene classes, or 'none'.")] = "ABCA4",
    mactel: Annotated[bool, typer.Option(help="Plant MacTel changes.")] = True,
    mactel_grade: Annotated[
        int | None, typer.Option(min=0, max=6, help="A Chew grade.", show_default=str(int(_DEFAULT_SEVERITY)))
    ] = None,
    mactel_severity: Annotated[
        float | None, typer.Option(help="Instead of a grade: from 0 to below 7. Its floor is the grade.")
    ] = None,
    lookalike: Annotated[bool, typer.Option(help="Plant a disease that is not inherited.")] = False,
    visit: Annotated[int, typer.Option(help="The same eyes, scanned on another occasion.")] = 0,
    lines: Annotated[int, typer.Option(help="B-scans in each raster.")] = 49,
    columns: Annotated[int, typer.Option(help="A-scans in each B-scan.")] = 512,
    patient_id: Annotated[str | None, typer.Option(show_default="PHANTOM-<seed>")] = None,
    date: Annotated[
        datetime | None, typer.Option(formats=["%Y-%m-%d", "%Y%m%d"], help="The study's date.")
    ] = None,
) -> None:
    """Write a synthetic Spectralis study with planted disease: FAF, IR and OCT of both eyes."""
    from retinode.imaging.phantoms import GENE_SIGNS, Phantom, make_study, save_study

    if sum((not mactel, mactel_grade is not None, mactel_severity is not None)) > 1:
        raise RetinodeError("Give only one of --no-mactel, --mactel-grade and --mactel-severity.")
    if mactel and mactel_severity is None:
        mactel_severity = _DEFAULT_SEVERITY if mactel_grade is None else mactel_grade + 0.5
    symbol = gene.strip().upper()
    planted = Phantom(seed, None if symbol == "NONE" else symbol, lookalike, mactel_severity, visit=visit)
    study = make_study(
        planted, lines=lines, columns=columns, patient_id=patient_id, date=date and date.date()
    )
    try:
        paths = save_study(study, out)
    except OSError as error:
        raise RetinodeError(f"Cannot write the study to {out}: {error.strerror}.") from error

    typer.echo(f"Wrote {len(paths)} files for patient {study['faf_R'].PatientID} to {out}. Planted:")
    typer.echo(f"  gene: {symbol} ({', '.join(GENE_SIGNS[symbol])})" if planted.gene else "  gene: none")
    typer.echo(f"  MacTel: grade {planted.grade}, severity {mactel_severity}" if mactel else "  MacTel: none")
    if lookalike:
        typer.echo("  a look-alike disease that is not inherited")
    # Only options that both storescus take: pynetdicom's hides DCMTK's in an active virtual environment.
    typer.echo("Send it to a running node:")
    typer.echo(f"  storescu -aec RETINODE_ALL 127.0.0.1 11112 {shlex.quote(str(out))}/*.dcm")
