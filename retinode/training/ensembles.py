"""One modality's networks: fitted, exported, and run on the held-out patients as they would be served."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from retinode.bundle import add_file
from retinode.findings import Modality
from retinode.inference.engine import Engine, Floats, Network
from retinode.inference.familiarity import fit_familiarity
from retinode.manifest import Ensemble, StoredFile
from retinode.training.examples import Examples, Indices, Split
from retinode.training.export import export_image_classifier
from retinode.training.fitting import fit
from retinode.training.frozen import cached_features
from retinode.training.frozen_backbone import FrozenBackbone
from retinode.training.heads import fit_heads
from retinode.training.networks import image_classifier
from retinode.training.progress import say, track
from retinode.training.recipes import Heads, ImageRecipe
from retinode.training.scoring import BATCH_SIZE, Scored, score_examples

CHECKED_IMAGES = 8  # on which an exported graph must match Keras
MOST_EMBEDDINGS = 2000  # of training images, and of held-out ones, whatever the cohort's size


@dataclass(frozen=True)
class Trained:
    """Of the held-out images' embeddings, at most MOST_EMBEDDINGS are kept."""

    ensemble: Ensemble
    calibration: Scored
    test: Scored


@dataclass(frozen=True)
class _Fitted:
    graphs: Sequence[tuple[StoredFile, Network]]
    references: Floats  # embeddings of training images
    labels: Indices


@dataclass
class EnsembleTrainer:
    """What the ensembles of a task share."""

    folder: Path  # where their files go
    recipe: ImageRecipe
    classes: int
    seed: int
    work: Path | None  # where progress is saved
    _backbone: FrozenBackbone | None = field(default=None, init=False)  # converted once, for all modalities

    def train(
        self, name: str, modality: Modality, images: Split[Examples], *, familiarity: bool = True
    ) -> Trained:
        seed = self.seed + list(Modality).index(modality) * self.recipe.members
        if self.recipe.heads:
            fitted = self._heads(name, images.training.listed(), self.recipe.heads, seed)
        else:
            fitted = self._networks(name, images.training, self.recipe.for_modality(modality), seed)
        files, networks = zip(*fitted.graphs, strict=True)
        held_out = _scored(networks, images.calibration, f"{name} validation")
        familiar, margin = None, self.recipe.familiarity_margin
        if familiarity:
            familiar = fit_familiarity(
                self.folder, name, fitted.references, fitted.labels, held_out.embeddings, margin=margin
            )
        test = _scored(networks, images.test, f"{name} test")
        return Trained(Ensemble(graphs=files, familiarity=familiar), held_out, test)

    def _networks(self, name: str, examples: Examples, recipe: ImageRecipe, seed: int) -> _Fitted:
        listed, graphs = examples.listed(), []
        for member in range(recipe.members):
            label = f"{name}-{member + 1}"
            network = fit(image_classifier, listed, self.classes, recipe, seed + member, label, self.work)
            graph = export_image_classifier(network, listed.pixels(slice(CHECKED_IMAGES)))
            graphs.append(self._add(label, graph))
        _, first = graphs[0]
        references = _scored([first], examples.take(examples.spread(MOST_EMBEDDINGS)), f"{name} references")
        return _Fitted(graphs, references.embeddings, references.labels)

    def _heads(self, name: str, examples: Examples, settings: Heads, seed: int) -> _Fitted:
        recipe, examples = self.recipe, examples.take(examples.spread(settings.most_images))
        if self._backbone is None:
            sample = examples.pixels(slice(CHECKED_IMAGES))
            self._backbone = FrozenBackbone.export(recipe, settings.stages, sample, self.seed)
        backbone, kept = self._backbone, examples.spread(MOST_EMBEDDINGS)
        with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            described = np.array(
                cached_features(backbone.describe, examples, self.work or Path(scratch), name)
            )
        features, embeddings = np.split(described, [sum(backbone.groups)], axis=1)
        heads = fit_heads(
            features,
            backbone.groups,
            examples,
            self.classes,
            members=recipe.members,
            penalties=settings.penalties,
            weighting=recipe.weighting,
            seed=seed,
        )
        say(f"{name}: cross-validation among the training patients chose the penalty {heads.penalty:g}.")
        return _Fitted([self._add(name, backbone.with_heads(heads))], embeddings[kept], examples.labels[kept])

    def _add(self, name: str, graph: bytes) -> tuple[StoredFile, Network]:
        return add_file(self.folder, f"{name}.onnx", graph), Engine.choose().load(graph)


def _scored(networks: Sequence[Network], examples: Examples, description: str) -> Scored:
    if not len(examples):
        return score_examples(networks, examples)
    is_kept = np.isin(np.arange(len(examples)), examples.spread(MOST_EMBEDDINGS))
    probabilities, embeddings = [], []
    for start in track(range(0, len(examples), BATCH_SIZE), description):
        batch = slice(start, start + BATCH_SIZE)
        scored = score_examples(networks, examples.take(batch))
        probabilities.append(scored.probabilities)
        embeddings.append(scored.embeddings[is_kept[batch]])
    return Scored(
        np.concatenate(probabilities), np.concatenate(embeddings), examples.labels, examples.patients
    )
