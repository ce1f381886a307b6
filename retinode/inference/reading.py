"""Reading one visit's scans, and keeping note of those that are used, unusable or unfamiliar."""

import datetime
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from retinode.errors import UnusableScanError
from retinode.findings import LeftOut, Modality, UsedScan
from retinode.imaging.preparation import prepare_images
from retinode.imaging.scans import Prepared, Scan
from retinode.inference.engine import Floats
from retinode.inference.ensembles import ImageScores, score_images
from retinode.inference.familiarity import References
from retinode.inference.models import Classifier, QualityModel
from retinode.inference.quality import ungradable
from retinode.manifest import ImagePreparation


@dataclass(frozen=True)
class ScoredScan:
    source: UsedScan
    scores: ImageScores


@dataclass(eq=False)
class Reading:
    selected: Sequence[Scan]
    gate: QualityModel | None
    date: datetime.date | None = None
    left_out: list[LeftOut] = field(default_factory=list)
    used: dict[str, UsedScan] = field(default_factory=dict)  # by the hash of what was read, and from where
    met_unfamiliar_scan: bool = False

    @cached_property
    def scans(self) -> list[Scan]:
        """Those that pass the quality gate. It runs only once a task asks for them."""
        rejected = ungradable(self.selected, self.gate) if self.gate else {}
        for scan, reason in rejected.items():
            self.left_out.extend(scan.left_out(reason))
        return [scan for scan in self.selected if scan not in rejected]

    def note_use(self, prepared: Prepared, embeddings: Floats, references: References | None) -> None:
        content = prepared.source.model_dump_json().encode() + prepared.pixels.tobytes()
        self.used[hashlib.sha256(content).hexdigest()] = prepared.source
        if references and references.are_far_from(embeddings):
            self.met_unfamiliar_scan = True

    def score(
        self, modality: Modality, classifier: Classifier, preparation: ImagePreparation, seen: set[bytes]
    ) -> list[ScoredScan]:
        """A classifier's scores for every usable scan of a modality. `seen` gains each one's pixels."""
        scored = []
        for scan, prepared in self._prepared(modality, preparation):
            if (pixels := hashlib.sha256(prepared.pixels.tobytes()).digest()) in seen:
                self.left_out.extend(scan.left_out("It has the same pixels as another scan."))
                continue
            seen.add(pixels)
            scores = score_images(classifier.networks, prepared.pixels)
            self.note_use(prepared, scores.embeddings, classifier.references)
            scored.append(ScoredScan(prepared.source, scores))
        return scored

    def _prepared(self, modality: Modality, preparation: ImagePreparation) -> Iterator[tuple[Scan, Prepared]]:
        for scan in (scan for scan in self.scans if scan.modality == modality):
            try:
                yield scan, prepare_images(scan, preparation)
            except UnusableScanError as error:
                self.left_out.extend(scan.left_out(str(error)))


def input_hash(readings: Iterable[Reading]) -> str | None:
    """Of pixels, not files, so that a resend in another lossless syntax is the same input."""
    hashes = "".join(sorted(digest for reading in readings for digest in reading.used))
    return hashlib.sha256(hashes.encode()).hexdigest() if hashes else None
