from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def model_card(bundle: Annotated[str, typer.Argument(help="A bundle's folder, or demo.")]) -> None:
    """Print a bundle's model card: its use, data, calibration, measured performance and limits."""
    from retinode.bundle import Bundle
    from retinode.training.evaluation.card import card_text

    typer.echo(card_text(Bundle.open(bundle).manifest), nl=False)
