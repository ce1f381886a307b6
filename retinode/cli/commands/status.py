from typing import Annotated

import typer

from retinode.cli.options import ConfigFile
from retinode.cli.printing import local_time

app = typer.Typer()


@app.command()
def status(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False, config: ConfigFile = None
) -> None:
    """Show the node's queue, workers, destinations and disk."""
    from retinode.service.desk import Desk
    from retinode.service.status import node_status

    with Desk.at_terminal(config) as desk:
        node = node_status(desk.store, desk.settings)
    if as_json:
        typer.echo(node.model_dump_json(indent=2))
        return
    unfinished = ", ".join(f"{count} {name}" for name, count in node.unfinished.items())
    typer.echo(
        f"Studies: {node.studies}, with {unfinished}. Last received: {local_time(node.last_received_at)}"
    )
    typer.echo(f"Disk: {node.disk_free_bytes / 1e9:.1f} GB free, of {node.disk_total_bytes / 1e9:.1f} GB")
    for worker in node.workers:
        state = "alive" if worker.is_alive else "silent"
        typer.echo(f"Worker {worker.name} on {worker.host}: {state}. Last seen: {local_time(worker.seen_at)}")
    if not node.workers:
        typer.echo("No worker is running, so nothing is analysed or sent.")
    for each in node.destinations:
        counts = ", ".join(f"{count} {state}" for state, count in each.deliveries.items() if count)
        typer.echo(
            f"Destination {each.name}: {counts or 'unused'}. Last sent: {local_time(each.last_sent_at)}"
        )
        if each.fault:
            typer.echo(f"  Last fault: {each.fault}")
