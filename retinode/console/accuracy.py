"""How the gene shortlist has fared against this site's confirmed results."""

from dataclasses import dataclass

from retinode.service.confirmations import Tally
from retinode.training.evaluation.bootstrap import exact

CAUTION = (
    "Each patient counts once, by the latest result. Patients who get a genetic test may differ from those "
    "who do not, and any that the bundle was trained on flatter it."
)


@dataclass(frozen=True)
class Share:
    name: str
    among: str
    hits: int
    count: int

    @property
    def value(self) -> str:
        return f"{self.hits / self.count:.0%}" if self.count else "–"

    @property
    def basis(self) -> str:
        interval = exact(self.hits, self.count).interval
        spread = f"; 95% interval {interval[0]:.0%} to {interval[1]:.0%}" if interval else ""
        return f"{self.hits} of {self.count} {self.among}{spread}"


def shares(tally: Tally) -> list[Share]:
    return [
        Share("Top-five accuracy", "with a shortlist", tally.in_top_five, tally.shortlisted),
        Share(
            "Top-five accuracy, listed genes", "whose gene the model lists", tally.in_top_five, tally.listed
        ),
        Share("Prediction-set coverage", "with a set and a listed gene", tally.in_set, tally.with_set),
        Share("Given a shortlist", "with a confirmed gene", tally.shortlisted, tally.patients),
    ]
