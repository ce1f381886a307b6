"""Reading one study's scans, and keeping note of those that are unusable or unfamiliar."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from retinode.errors import UnusableScanError
from retinode.findings import LeftOut, Modality, UsedScan
from retinode.imaging.preparation import prepare_images
from retinode.imaging.scans import Prepared, Scan
from retinode.inference.engine import Floats
from retinode.inference.ensembles import score_images
from retinode.inference.familiarity import References
from retinode.inference.models import Classifier
from retinode.manifest import ImagePreparation


@dataclass(frozen=True)
class ModalityScores:
    probabilities: Floats  # [images, networks, classes]
    scans: tuple[UsedScan, ...]


@dataclass
class Reading:
    scans: tuple[Scan, ...]
    left_out: list[LeftOut] = field(default_factory=list)
    met_unfamiliar_scan: bool = False
    _input_hashes: set[str] = field(default_factory=set)

    @property
    def input_hash(self) -> str | None:
        """Of pixels, not files, so that a resend in another lossless syntax is the same input."""
        hashes = "".join(sorted(self._input_hashes))
        return hashlib.sha256(hashes.encode()).hexdigest() if hashes else None

    def prepare(self, scan: Scan, prepare: Callable[[], Prepared]) -> Prepared | None:
        try:
            prepared = prepare()
        except UnusableScanError as error:
            self.left_out.extend(scan.left_out(str(error)))
            return None
        content = prepared.source.model_dump_json().encode() + prepared.pixels.tobytes()
        self._input_hashes.add(hashlib.sha256(content).hexdigest())
        return prepared

    def compare(self, embeddings: Floats, references: References | None) -> None:
        if references and references.are_far_from(embeddings):
            self.met_unfamiliar_scan = True

    def score(
        self, modality: Modality, classifier: Classifier, preparation: ImagePreparation
    ) -> ModalityScores | None:
        """A classifier's scores for every usable image of a modality."""
        probabilities, used, seen = [], [], set()
        for scan in (scan for scan in self.scans if scan.modality == modality):
            if prepared := self.prepare(scan, partial(prepare_images, scan, preparation)):
                if (pixels := prepared.pixels.tobytes()) in seen:
                    self.left_out.extend(scan.left_out("It has the same pixels as another scan."))
                    continue
                seen.add(pixels)
                scores = score_images(classifier.networks, prepared.pixels)
                self.compare(scores.embeddings, classifier.references)
                probabilities.append(scores.probabilities)
                used.append(prepared.source)
        return ModalityScores(np.concatenate(probabilities), tuple(used)) if used else None
