"""A bundle's networks, checked against their hashes and loaded into an engine."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

from retinode import __version__
from retinode.bundle import Bundle
from retinode.errors import RetinodeError
from retinode.findings import Modality, ModelIdentity, TaskIdentity
from retinode.genes import is_gene_class
from retinode.inference.cache import Cache
from retinode.inference.engine import Device, Engine, Network
from retinode.inference.familiarity import References
from retinode.manifest import (
    CHEW_GRADES,
    Ensemble,
    Familiarity,
    GeneManifest,
    MacTelManifest,
    Manifest,
    QualityManifest,
    ScreenerManifest,
)


@dataclass(frozen=True)
class Classifier:
    networks: tuple[Network, ...]
    references: References | None

    @classmethod
    def load(cls, bundle: Bundle, ensemble: Ensemble, engine: Engine) -> Self:
        networks = tuple(engine.load(bundle.read(graph)) for graph in ensemble.graphs)
        return cls(networks, _references(bundle, ensemble.familiarity))


@dataclass(frozen=True)
class GeneModel:
    manifest: GeneManifest
    classifiers: dict[Modality, Classifier]

    @classmethod
    def load(cls, bundle: Bundle, manifest: GeneManifest, engine: Engine) -> Self:
        return cls(manifest, _classifiers(bundle, manifest.ensembles, engine))


@dataclass(frozen=True)
class QualityModel:
    manifest: QualityManifest
    classifiers: dict[Modality, Classifier]

    @classmethod
    def load(cls, bundle: Bundle, manifest: QualityManifest, engine: Engine) -> Self:
        return cls(manifest, _classifiers(bundle, manifest.ensembles, engine))


@dataclass(frozen=True)
class ScreenerModel:
    manifest: ScreenerManifest
    classifier: Classifier

    @classmethod
    def load(cls, bundle: Bundle, manifest: ScreenerManifest, engine: Engine) -> Self:
        return cls(manifest, Classifier.load(bundle, manifest.ensemble, engine))


@dataclass(frozen=True)
class MacTelModel:
    manifest: MacTelManifest
    views: Network
    head: Network
    scale: Network
    references: References | None

    @classmethod
    def load(cls, bundle: Bundle, manifest: MacTelManifest, engine: Engine) -> Self:
        views, head, scale = (
            engine.load(bundle.read(graph)) for graph in (manifest.views, manifest.head, manifest.scale)
        )
        return cls(manifest, views, head, scale, _references(bundle, manifest.familiarity))


@dataclass(frozen=True)
class Models:
    """What a node serves."""

    identity: ModelIdentity
    is_demonstration: bool
    genes: GeneModel | None
    screener: ScreenerModel | None
    mactel: MacTelModel | None
    quality: QualityModel | None
    cache: Cache = field(default_factory=Cache)

    @classmethod
    def load(
        cls,
        bundle: Bundle,
        device: Device = "auto",
        precision: Literal["auto", "fp32"] = "auto",
        *,
        data_dir: Path | None = None,
    ) -> Self:
        """A node gives its `data_dir`, which turns the on-disk cache on.

        Compiled networks are then kept in `data_dir/compiled`, and results in a folder named `cache` beside
        each study's images in the spool. Whatever removes a study must remove that folder too.
        """
        manifest = bundle.manifest
        _check_servable(manifest)
        engine = Engine.choose(device)
        return cls(
            identity=_identity(manifest, engine),
            is_demonstration=manifest.is_demonstration,
            genes=GeneModel.load(bundle, manifest.genes, engine) if manifest.genes else None,
            screener=ScreenerModel.load(bundle, manifest.screener, engine) if manifest.screener else None,
            mactel=MacTelModel.load(bundle, manifest.mactel, engine) if manifest.mactel else None,
            quality=QualityModel.load(bundle, manifest.quality, engine) if manifest.quality else None,
            cache=Cache(data_dir),
        )


def _classifiers(
    bundle: Bundle, ensembles: dict[Modality, Ensemble], engine: Engine
) -> dict[Modality, Classifier]:
    return {modality: Classifier.load(bundle, ensemble, engine) for modality, ensemble in ensembles.items()}


def _references(bundle: Bundle, familiarity: Familiarity | None) -> References | None:
    return References.load(bundle, familiarity) if familiarity else None


def _check_servable(manifest: Manifest) -> None:
    if not manifest.tasks:
        raise RetinodeError("This bundle holds no model.")
    if manifest.genes and (others := [name for name in manifest.genes.classes if not is_gene_class(name)]):
        raise RetinodeError(
            f"This bundle cannot be served: some of its gene classes are not genes: {', '.join(others)}."
        )
    if manifest.mactel and manifest.mactel.classes != CHEW_GRADES:
        raise RetinodeError(
            "This bundle cannot be served: its MacTel model's classes are not the Chew grades 0 to 6."
        )


def _identity(manifest: Manifest, engine: Engine) -> ModelIdentity:
    return ModelIdentity(
        software_version=__version__,
        bundle_hash=manifest.hash,
        tasks={
            task: TaskIdentity(hash=entry.hash, data=entry.data, performance=entry.performance)
            for task, entry in manifest.tasks.items()
        },
        engine=engine.name,
        precision=engine.precision,
    )
