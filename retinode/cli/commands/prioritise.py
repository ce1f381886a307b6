from pathlib import Path
from typing import Annotated

import typer

from retinode.errors import RetinodeError

app = typer.Typer()


@app.command()
def prioritise(
    genes: Annotated[Path, typer.Argument(help="Exomiser's genes TSV.")],
    findings: Annotated[Path, typer.Argument(help="The same patient's findings.json, or its folder.")],
    out: Annotated[
        Path | None, typer.Option(dir_okay=False, help="The TSV to write.", show_default="standard output")
    ] = None,
) -> None:
    """Re-rank Exomiser's genes with a study's probabilities. Unvalidated: for research only.

    Genes that the model does not know keep their places.
    """
    from retinode.training.evaluation import exomiser

    if out and out.exists() and any(map(out.samefile, (genes, findings))):
        raise RetinodeError(f"{out} is an input. Name another file.")
    candidates, found = exomiser.read_exomiser(genes), exomiser.read_findings(findings)
    if found.genes is None:
        raise RetinodeError(f"{findings} has no gene probabilities. Its `not_assessed` says why.")
    probabilities = found.genes.probabilities
    labels = ["unvalidated", *(["demonstration"] if found.demonstration else []), *found.alerts]
    table = exomiser.as_tsv(exomiser.prioritise(candidates, probabilities), probabilities, ", ".join(labels))
    if out:
        out.write_text(table, encoding="utf-8")
    else:
        typer.echo(table, nl=False)
    known = sum(each.gene in probabilities for each in candidates)
    typer.echo(
        f"Re-ranked the {known} of {len(candidates)} candidates that the model knows ({', '.join(labels)}). "
        "Do not exclude a gene on this.",
        err=True,
    )
