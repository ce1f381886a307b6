"""Reading one visit's scans, and keeping note of those that are used, unusable or unfamiliar.

Tasks read a visit at the same time, so nothing here depends on the order in which notes are made.
"""

import datetime
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from threading import Lock

from retinode.errors import UnusableScanError
from retinode.findings import LeftOut, Modality, UsedScan
from retinode.imaging.preparation import prepare_images
from retinode.imaging.scans import Grey, Scan
from retinode.inference.cache import Arrays, Cache, Input
from retinode.inference.engine import Floats
from retinode.inference.ensembles import ImageScores, score_images
from retinode.inference.familiarity import References
from retinode.inference.models import Classifier, QualityModel
from retinode.inference.quality import ungradable
from retinode.inference.threads import together
from retinode.manifest import ImagePreparation


@dataclass(frozen=True)
class ScoredScan:
    source: UsedScan
    scores: ImageScores


@dataclass(eq=False)
class Reading:
    selected: Sequence[Scan]
    gate: QualityModel | None
    cache: Cache
    date: datetime.date | None = None
    refusals: set[tuple[Scan, str]] = field(default_factory=set)
    used: dict[str, UsedScan] = field(default_factory=dict)  # by the hash of what was read, and from where
    met_unfamiliar_scan: bool = False
    _rejected: dict[Scan, str] | None = None
    _gate_lock: Lock = field(default_factory=Lock)

    @property
    def scans(self) -> list[Scan]:
        """Those that pass the quality gate. It runs only once a task asks for them."""
        with self._gate_lock:
            if self._rejected is None:
                self._rejected = ungradable(self.selected, self.gate, self.cache) if self.gate else {}
                self.refusals.update(self._rejected.items())
        return [scan for scan in self.selected if scan not in self._rejected]

    @property
    def left_out(self) -> list[LeftOut]:
        in_order = sorted(self.refusals, key=lambda each: (self.selected.index(each[0]), each[1]))
        return [entry for scan, reason in in_order for entry in scan.left_out(reason)]

    def note_use(self, read: Input, embeddings: Floats, references: References | None) -> None:
        content = read.source.model_dump_json() + read.digest
        self.used[hashlib.sha256(content.encode()).hexdigest()] = read.source
        if references and references.are_far_from(embeddings):
            self.met_unfamiliar_scan = True

    def score(
        self, classifiers: Mapping[Modality, Classifier], preparation: ImagePreparation, seen: set[str]
    ) -> list[ScoredScan]:
        """The scores of every usable scan that has a classifier. `seen` gains each one's digest."""
        scans = [scan for modality in classifiers for scan in self.scans if scan.modality == modality]
        distinct = []
        for read in filter(None, together(lambda scan: self._prepared(scan, preparation), scans)):
            if read.digest in seen:
                self.refusals.add((read.scan, "It has the same pixels as another scan."))
            else:
                seen.add(read.digest)
                distinct.append(read)
        return together(lambda read: self._scored(read, classifiers[read.scan.modality]), distinct)

    def _prepared(self, scan: Scan, preparation: ImagePreparation) -> Input | None:
        try:
            return self.cache.prepared(scan, prepare_images, preparation)
        except UnusableScanError as error:
            self.refusals.add((scan, str(error)))
            return None

    def _scored(self, read: Input, classifier: Classifier) -> ScoredScan:
        def run(pixels: Grey) -> Arrays:
            scores = score_images(classifier.networks, pixels)
            return {name: values for name, values in vars(scores).items() if values is not None}

        scores = ImageScores(**self.cache.outputs(read, classifier.networks, run))
        self.note_use(read, scores.embeddings, classifier.references)
        return ScoredScan(read.source, scores)


def input_hash(readings: Iterable[Reading]) -> str | None:
    """Of pixels, not files, so that a resend in another lossless syntax is the same input."""
    hashes = "".join(sorted(digest for reading in readings for digest in reading.used))
    return hashlib.sha256(hashes.encode()).hexdigest() if hashes else None
