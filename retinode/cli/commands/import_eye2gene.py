"""`retinode import-eye2gene`."""

from pathlib import Path
from typing import Annotated

import typer

from retinode.cli.commands.train import require_train_extra

app = typer.Typer()

Networks = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="H5", help="A network for this modality, with its .json beside it. Repeat for each."
    ),
]


@app.command("import-eye2gene")
def import_eye2gene(
    out: Annotated[Path, typer.Option(file_okay=False, help="The bundle's folder. Its other tasks stay.")],
    faf: Networks = None,
    ir: Networks = None,
    oct: Networks = None,
) -> None:
    """Make a bundle's gene model from networks that the Eye2Gene code saved. Needs the `train` extra."""
    require_train_extra()
    from retinode.findings import Modality
    from retinode.genes import is_gene_class
    from retinode.training import importing

    files = {Modality.FAF: faf or [], Modality.IR: ir or [], Modality.OCT: oct or []}
    manifest = importing.import_eye2gene(files, out).manifest
    assert manifest.genes
    counts = ", ".join(f"{len(paths)} {modality.name}" for modality, paths in files.items() if paths)
    typer.echo(f"Wrote genes to {out}: {len(manifest.genes.classes)} classes; networks: {counts}.")
    typer.echo("Their performance here is unmeasured. Reports show no gene set until `retinode calibrate`.")
    if others := [name for name in manifest.genes.classes if not is_gene_class(name)]:
        typer.echo(f"It can be evaluated but not served, as these are not known genes: {', '.join(others)}.")
    if manifest.is_demonstration:
        typer.echo("Its other tasks were trained on phantoms, so it analyses only phantoms.")
