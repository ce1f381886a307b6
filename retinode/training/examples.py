"""Prepared scans with their labels, kept on disk so that memory does not grow with the cohort."""

import hashlib
import mmap
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from retinode.imaging.scans import Grey

Indices = NDArray[np.int64]
T = TypeVar("T")
U = TypeVar("U")

UNLISTED = -1  # the label of a scan in none of the classes: it is familiar, but never fitted or scored


@dataclass(frozen=True, eq=False)
class Examples:
    """Images, or volumes of several views, each with its class and its patient's number."""

    store: Grey  # mapped from a file, which subsets share
    rows: Indices
    labels: Indices
    patients: Indices

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.store.shape[1:]

    @cached_property
    def digest(self) -> str:
        """Changes with any pixel or label, with their order, and with which of them share a patient."""
        _, patients = np.unique(self.patients, return_inverse=True)
        digest = hashlib.sha256(repr(self.shape).encode() + self.labels.tobytes() + patients.tobytes())
        for index in range(len(self)):
            digest.update(self.pixels(index).tobytes())
        return digest.hexdigest()

    def pixels(self, which: Indices | slice | int) -> Grey:
        pixels = np.array(self.store[self.rows[which]])
        if isinstance(self.store.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            self.store.base.madvise(mmap.MADV_DONTNEED)  # or every page ever read would stay resident
        return pixels

    def take(self, which: Indices | NDArray[np.bool_] | slice) -> Self:
        return replace(self, rows=self.rows[which], labels=self.labels[which], patients=self.patients[which])

    def listed(self) -> Self:
        return self.take(self.labels != UNLISTED)

    def spread(self, most: int) -> Indices:
        """A fixed draw: one image of every patient before a second of any, the classes taking turns."""
        drawn = np.random.default_rng(0).permutation(len(self))
        nth_of_patient = _nth(self.patients[drawn])
        nth_of_class = _nth(np.column_stack([self.labels[drawn], nth_of_patient]))
        return np.sort(drawn[np.lexsort((nth_of_class, nth_of_patient))[:most]])

    def pooled(self, pooling: tuple[int, int], path: Path) -> "Examples":
        """A copy at `path` with each block of (rows, columns) averaged."""
        *views, height, width = self.shape
        down, across = pooling
        writer = ExampleWriter(path)
        for index, (label, patient) in enumerate(zip(self.labels, self.patients, strict=True)):
            blocks = self.pixels(index)[..., : height - height % down, : width - width % across]
            stacked = Image.fromarray(blocks.reshape(-1, blocks.shape[-1])).reduce((across, down))
            writer.add(np.asarray(stacked).reshape(*views, height // down, -1), label, patient)
        return writer.finish()


def patients_by_class(examples: Iterable[Examples]) -> Counter[int]:
    pairs = {pair for each in examples for pair in zip(each.labels.tolist(), each.patients, strict=True)}
    return Counter(label for label, _ in pairs)


def _nth(keys: Indices) -> Indices:
    """For each key, how many equal ones come before it."""
    _, groups = np.unique(keys, axis=0, return_inverse=True)
    order = np.argsort(groups.ravel(), kind="stable")
    ordered = groups.ravel()[order]
    return (np.arange(len(keys)) - np.searchsorted(ordered, ordered))[np.argsort(order)]


@dataclass(frozen=True)
class Split(Generic[T]):
    """One kind of data for three sets of patients that do not overlap."""

    training: T
    calibration: T  # thresholds, conformal sets and the limits of the familiar
    test: T  # the figures that reports quote

    def __iter__(self) -> Iterator[T]:
        return iter((self.training, self.calibration, self.test))

    def map(self, function: Callable[[T], U]) -> "Split[U]":
        return Split(*map(function, self))


@dataclass(frozen=True)
class Origin:
    """What a bundle says about the data behind a task."""

    description: str
    phantoms: bool


class ExampleWriter:
    """Collects examples of one shape in a file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._labels: list[int] = []
        self._patients: list[int] = []
        self._shape: tuple[int, ...] = ()
        path.write_bytes(b"")

    def add(self, pixels: Grey, label: int, patient: int) -> None:
        if self._labels and pixels.shape != self._shape:
            raise ValueError(f"An example of shape {pixels.shape} cannot join others of {self._shape}.")
        with self._path.open("ab") as file:
            file.write(pixels.tobytes())
        self._shape = pixels.shape
        self._labels.append(label)
        self._patients.append(patient)

    def finish(self) -> Examples:
        count = len(self._labels)
        store = np.memmap(self._path, np.uint8, "r", shape=(count, *self._shape))
        labels, patients = np.array([self._labels, self._patients], np.int64)
        return Examples(store, np.arange(count), labels, patients)
