"""A whole backfill, from what the operator asked for to its tables."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from retinode.bundle import Bundle
from retinode.errors import RetinodeError
from retinode.inference.models import Models
from retinode.listener.retrieval import Retriever
from retinode.reporting.report import MANUFACTURER
from retinode.service.backfill import pulling, results
from retinode.service.backfill.cohort import COHORT_NAME, CohortFolder
from retinode.service.backfill.finding import Dates, Query, read_patients, week_by_week
from retinode.service.backfill.pulling import Puller, Use, save_table
from retinode.service.offline import route_of
from retinode.service.visits import Holdings
from retinode.settings.node import Settings
from retinode.store.database import Store
from retinode.store.spool import make_private_folder

RETRIEVAL_NAME = "retrieval.csv"


@dataclass(frozen=True)
class Backfill:
    """Each method returns how many visits ended in each status."""

    settings: Settings
    source: str | None
    dates: Dates | None
    patients: Path | None

    def analyse(self, out: Path, titles: Sequence[str], *, delivers: bool) -> Counter[str]:
        route = route_of(titles, self.settings)
        with self._retriever() as retriever:
            queries = self._queries(retriever, [out], with_labels=False)
            models = Models.load(Bundle.open(self.settings.bundle), self.settings.device)
            analyser = results.Analyser(Holdings(self.settings, retriever.store), models, route, delivers)
            return _pull(retriever, queries, analyser, out, results.COLUMNS)

    def fill_cohort(self, folder: Path) -> Counter[str]:
        cohort, out = CohortFolder(folder), folder / RETRIEVAL_NAME
        with self._retriever() as retriever:
            queries = self._queries(retriever, [out, folder / COHORT_NAME], with_labels=True)
            statuses = _pull(retriever, queries, cohort, out, pulling.COLUMNS)
        cohort.save()
        return statuses

    @contextmanager
    def _retriever(self) -> Iterator[Retriever]:
        source = self.settings.pacs(self.source)
        with Store.open(self.settings) as store:
            yield Retriever(self.settings, store, source, MANUFACTURER)

    def _queries(self, retriever: Retriever, outputs: Sequence[Path], *, with_labels: bool) -> list[Query]:
        if self.patients is None:
            assert self.dates
            return week_by_week(*self.dates)
        if self.patients.resolve() in map(Path.resolve, outputs):
            raise RetinodeError(f"The results would overwrite {self.patients}. Move it, or write elsewhere.")
        issuer = self.settings.issuer_for(retriever.caller)
        return read_patients(self.patients, issuer, self.dates, with_labels=with_labels)


def _pull(
    retriever: Retriever, queries: Sequence[Query], use: Use, out: Path, columns: Sequence[str]
) -> Counter[str]:
    make_private_folder(out.parent)  # now, so that a bad path does not show only after hours
    with Progress(
        *Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True)
    ) as bars:
        pulled = Puller(retriever, bars).pull(queries, use)
        lines = list({tuple(line.items()): line for line in pulled}.values())  # a patient may be listed twice
    save_table(out, columns, lines)
    return Counter(str(line["status"]) for line in lines)
