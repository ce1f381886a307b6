import json
from typing import Annotated

import typer

from retinode.cli.options import ConfigFile
from retinode.errors import RetinodeError

app = typer.Typer()


@app.command()
def jwks(
    destination: Annotated[
        str | None, typer.Argument(help="Its name. By default, all that use SMART.")
    ] = None,
    config: ConfigFile = None,
) -> None:
    """Print the public keys to register with a FHIR server for SMART Backend Services, as a JWK Set."""
    from retinode.peers.smart import public_jwk
    from retinode.settings.ehr import FhirServerDestination
    from retinode.settings.node import load_settings

    clients = [
        each.smart
        for each in load_settings(config).destinations
        if isinstance(each, FhirServerDestination) and each.smart and destination in (None, each.name)
    ]
    if not clients:
        named = f' named "{destination}"' if destination else ""
        raise RetinodeError(f"The configuration has no destination{named} with a [destinations.smart] table.")
    keys = {json.dumps(key): key for key in map(public_jwk, clients)}  # destinations may share one
    typer.echo(json.dumps({"keys": list(keys.values())}, indent=2))
