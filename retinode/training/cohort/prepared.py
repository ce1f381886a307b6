"""A cohort whose scans are prepared and on disk."""

import hashlib
import os
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from retinode.findings import Modality
from retinode.imaging.scans import Grey
from retinode.sheets import Sheet
from retinode.training.cohort.gradings import Gradings
from retinode.training.cohort.listing import Listing, Role, Source, same_id
from retinode.training.cohort.scans import Entry, Loss, Outcome, Reader, Stage
from retinode.training.examples import UNLISTED, Examples, ExampleWriter
from retinode.training.progress import track

_PLACEHOLDER_SHARED_BY = 3  # a header's ID that this many patients share was put there by an anonymiser


@dataclass(frozen=True, eq=False)
class Cohort:
    sheet: Sheet
    entries: tuple[Entry, ...]
    stores: Mapping[Modality, Grey]
    patients: tuple[str, ...]  # `Examples.patients` are indices into this, which subsets keep
    marks: Mapping[str, frozenset[str]]  # per patient: their IDs, family and images
    losses: tuple[Loss, ...]
    notes: tuple[str, ...]

    @property
    def modalities(self) -> list[Modality]:
        return [modality for modality in Modality if any(each.modality is modality for each in self.entries)]

    @property
    def present(self) -> list[str]:
        """The patients who have an entry."""
        return sorted({entry.patient for entry in self.entries})

    @property
    def digest(self) -> str:
        """The same for the same patients, labels and images, however the sheet spells them."""
        content = [(each.patient, each.label, each.modality.value, each.digest) for each in self.entries]
        return hashlib.sha256(repr(content).encode()).hexdigest()

    @cached_property
    def family_of(self) -> dict[str, str]:
        """Patients who share a family, an ID or an image go together, under the first one's name."""
        families = DisjointSet(self.marks)
        first_with: dict[str, str] = {}
        for patient, marks in self.marks.items():
            for mark in marks:
                families.merge(patient, first_with.setdefault(mark, patient))
        return {patient: min(family) for family in families.subsets() for patient in family}

    def where(self, keep: Callable[[Entry], object], lost_at: Stage | None = None) -> Self:
        lost = [Loss(lost_at, each.source, each.path) for each in self.entries if lost_at and not keep(each)]
        return replace(self, entries=tuple(filter(keep, self.entries)), losses=(*self.losses, *lost))

    def only(self, patients: Collection[str]) -> Self:
        wanted = set(patients)
        return self.where(lambda entry: entry.patient in wanted)

    def with_test_patients(self, patients: Collection[str]) -> Self:
        """As if the sheet's split were test for these patients and train for all others."""
        roles = dict.fromkeys(patients, Role.TEST)
        entries = tuple(
            replace(entry, source=replace(entry.source, role=roles.get(entry.patient, Role.TRAIN)))
            for entry in self.entries
        )
        return replace(self, entries=entries)

    def example_entries(self, modality: Modality) -> list[Entry]:
        """The scan behind each of `examples(modality)`. A volume stands behind several B-scans."""
        return [entry for entry in self.entries if entry.modality is modality for _ in entry.images]

    def examples(self, modality: Modality, classes: Sequence[str]) -> Examples:
        entries = self.example_entries(modality)
        label_of = {name: index for index, name in enumerate(classes)}
        number_of = {patient: index for index, patient in enumerate(self.patients)}
        rows = [row for entry in self.entries if entry.modality is modality for row in entry.images]
        return Examples(
            self.stores[modality],
            rows=np.array(rows, np.int64),
            labels=np.array([label_of.get(entry.label, UNLISTED) for entry in entries], np.int64),
            patients=np.array([number_of[entry.patient] for entry in entries], np.int64),
        )


def prepare_cohort(
    listing: Listing, reader: Reader, folder: Path, gradings: Gradings | None = None
) -> Cohort:
    """Write the prepared pixels into `folder`, a few patients at a time. The rows' order plays no part."""
    by_patient = defaultdict(list)
    for source in sorted(listing.sources, key=lambda source: (source.patient, source.path)):
        by_patient[source.patient].append(source)
    store = _Store(folder, listing.sheet, gradings)
    outcomes = _read_ahead(reader, list(by_patient.values()))
    for _ in track(list(by_patient), "preparing scans"):
        store.add_patient(next(outcomes))
    listing.sheet.check()
    return Cohort(
        sheet=listing.sheet,
        entries=tuple(store.entries),
        stores={modality: writer.finish().store for modality, writer in store.writers.items()},
        patients=tuple(by_patient),
        marks=_marks(listing.sources, store.entries),
        losses=tuple(store.losses),
        notes=listing.notes,
    )


def _read_ahead(reader: Reader, patients: Sequence[Sequence[Source]]) -> Iterator[list[Outcome]]:
    workers = min(os.cpu_count() or 1, 8)
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[list[Outcome]]] = deque()
        for sources in patients:
            pending.append(pool.submit(list, reader.read(sources)))
            if len(pending) > workers:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


class _Store:
    def __init__(self, folder: Path, sheet: Sheet, gradings: Gradings | None) -> None:
        self.entries: list[Entry] = []
        self.losses: list[Loss] = []
        self.writers: dict[Modality, ExampleWriter] = {}
        self._counts: Counter[Modality] = Counter()
        self._folder, self._sheet, self._gradings = folder, sheet, gradings

    def add_patient(self, outcomes: Sequence[Outcome]) -> None:
        self.losses += [outcome for outcome in outcomes if isinstance(outcome, Loss)]
        scans = [outcome for outcome in outcomes if not isinstance(outcome, Loss)]
        self._check_identity([entry for entry, _ in scans])
        kept: dict[str, Entry] = {}
        # Where dated rows name one folder, each scan belongs to the row nearest in time.
        for entry, pixels in sorted(scans, key=lambda scan: (scan[0].path, _days_from_row(scan[0]))):
            if (first := kept.setdefault(entry.digest, entry)) is entry:
                self._add(entry, pixels)
            elif first.label != entry.label and _days_from_row(first) == _days_from_row(entry):
                problem = f"{entry.path.name} has another label in row {first.source.row}."
                self._sheet.complain(entry.source.row, problem)
            elif first.path != entry.path or first.source.date == entry.source.date:
                self.losses.append(Loss(Stage.REPEATED, entry.source, entry.path))

    def _check_identity(self, entries: Sequence[Entry]) -> None:
        by_row = defaultdict(set)
        for entry in entries:
            by_row[entry.source.row].add(entry.header_id)
        for row, ids in by_row.items():
            if len(ids - {""}) > 1:
                self._sheet.complain(
                    row, f"Its files name {len(ids - {''})} patients in their DICOM headers."
                )

    def _add(self, entry: Entry, pixels: Grey) -> None:
        modality, start = entry.modality, self._counts[entry.modality]
        if modality not in self.writers:
            self.writers[modality] = ExampleWriter(self._folder / f"{modality}.pixels")
        for example in pixels:
            self.writers[modality].add(example, UNLISTED, 0)
        self._counts[modality] += len(pixels)
        label = (
            self._gradings.closest(entry.patient, entry.eye, entry.date) if self._gradings else entry.label
        )
        self.entries.append(replace(entry, label=label, images=range(start, start + len(pixels))))


def _days_from_row(entry: Entry) -> int:
    return abs((entry.date - entry.source.date).days) if entry.date and entry.source.date else 0


def _marks(sources: Sequence[Source], entries: Sequence[Entry]) -> dict[str, frozenset[str]]:
    marks: dict[str, set[str]] = defaultdict(set)
    for source in sources:
        marks[source.patient].add(f"patient {same_id(source.patient)}")
        if source.family:
            marks[source.patient].add(f"family {same_id(source.family)}")
    sharing = Counter(header_id for header_id, _ in {(each.header_id, each.patient) for each in entries})
    for entry in entries:
        marks[entry.patient].add(f"image {entry.digest}")
        if entry.header_id and sharing[entry.header_id] < _PLACEHOLDER_SHARED_BY:
            marks[entry.patient].add(f"header {entry.header_id}")
    return {patient: frozenset(each) for patient, each in marks.items()}
