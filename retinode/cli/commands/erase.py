from typing import Annotated

import typer

from retinode.cli.options import ConfigFile

app = typer.Typer()


@app.command()
def erase(
    patient_id: Annotated[str, typer.Argument(help="As it is in the images.")],
    issuer: Annotated[str | None, typer.Option(help="Needed where several issuers use that ID.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    config: ConfigFile = None,
) -> None:
    """Remove one patient's images, reports and records from the node, for good."""
    from retinode.service import erasure
    from retinode.settings.node import load_settings
    from retinode.store.database import Store

    settings, patient_id = load_settings(config), patient_id.strip()
    with Store.open(settings, create=False) as store:
        issuer, studies = erasure.studies_of(store, settings, patient_id, issuer)
        if not yes:
            names = ", ".join(map(str, studies))
            typer.confirm(
                f"Erase this patient from studies {names}, with any report not yet sent?", abort=True
            )
        count = erasure.erase(store, settings, patient_id, issuer)
    typer.echo(f"Studies erased: {count}. Backups, and what destinations were sent, are untouched.")
