"""A bundle's networks, checked against their hashes and loaded into an engine."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self, TypeVar

import structlog

from retinode import __version__
from retinode.bundle import Bundle
from retinode.errors import RetinodeError
from retinode.findings import Modality, ModelIdentity, Task, TaskIdentity
from retinode.genes import is_gene_class
from retinode.inference import choice
from retinode.inference.cache import Cache
from retinode.inference.engine import Device, Engine, Network
from retinode.inference.familiarity import References
from retinode.inference.threads import on_cores
from retinode.manifest import (
    CHEW_GRADES,
    Ensemble,
    Familiarity,
    GeneManifest,
    MacTelManifest,
    Manifest,
    QualityManifest,
    ScreenerManifest,
    StoredFile,
    TaskManifest,
)

log = structlog.get_logger()


@dataclass(frozen=True)
class Classifier:
    networks: tuple[Network, ...]
    references: References | None

    @classmethod
    def load(cls, bundle: Bundle, ensemble: Ensemble, engine: Engine) -> Self:
        networks = on_cores(
            lambda each: _network(bundle, each, engine, len(ensemble.graphs)), ensemble.graphs
        )
        return cls(tuple(networks), _references(bundle, ensemble.familiarity))


@dataclass(frozen=True)
class GeneModel:
    manifest: GeneManifest
    classifiers: dict[Modality, Classifier]

    @classmethod
    def load(cls, bundle: Bundle, manifest: GeneManifest, engine: Engine) -> Self:
        return cls(manifest, _classifiers(bundle, manifest.ensembles, engine))

    @property
    def networks(self) -> list[Network]:
        return _networks(self.classifiers)


@dataclass(frozen=True)
class QualityModel:
    manifest: QualityManifest
    classifiers: dict[Modality, Classifier]

    @classmethod
    def load(cls, bundle: Bundle, manifest: QualityManifest, engine: Engine) -> Self:
        return cls(manifest, _classifiers(bundle, manifest.ensembles, engine))

    @property
    def networks(self) -> list[Network]:
        return _networks(self.classifiers)


@dataclass(frozen=True)
class ScreenerModel:
    manifest: ScreenerManifest
    classifier: Classifier

    @classmethod
    def load(cls, bundle: Bundle, manifest: ScreenerManifest, engine: Engine) -> Self:
        return cls(manifest, Classifier.load(bundle, manifest.ensemble, engine))

    @property
    def networks(self) -> list[Network]:
        return list(self.classifier.networks)


@dataclass(frozen=True)
class MacTelModel:
    manifest: MacTelManifest
    views: Network
    head: Network
    scale: Network
    references: References | None

    @classmethod
    def load(cls, bundle: Bundle, manifest: MacTelManifest, engine: Engine) -> Self:
        """The head and the scale take no time, so they always run at full precision."""
        views = _network(bundle, manifest.views, engine)
        head, scale = (_network(bundle, graph, Engine()) for graph in (manifest.head, manifest.scale))
        return cls(manifest, views, head, scale, _references(bundle, manifest.familiarity))

    @property
    def networks(self) -> list[Network]:
        return [self.views]


Model = TypeVar("Model", GeneModel, ScreenerModel, MacTelModel, QualityModel)
Entry = TypeVar("Entry", bound=TaskManifest)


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
        on_device = Engine.choose(device)

        def fastest(load: Callable[[Bundle, Entry, Engine], Model], entry: Entry | None) -> Model | None:
            if entry is None:
                return None
            full = choice.at_full_precision(bundle.folder, entry, on_device, data_dir)
            if (
                precision == "auto"
                and entry.reduced_precision
                and (reduced := choice.at_reduced_precision(full))
            ):
                model = load(bundle, entry, reduced)
                if choice.reproduce_references(model.networks, bundle, entry):
                    return model
                del model
                log.warning(
                    f"A model misses its reference outputs in {reduced.precision}, so it runs at fp32."
                )
            return load(bundle, entry, full)

        genes, screener = (
            fastest(GeneModel.load, manifest.genes),
            fastest(ScreenerModel.load, manifest.screener),
        )
        mactel, quality = (
            fastest(MacTelModel.load, manifest.mactel),
            fastest(QualityModel.load, manifest.quality),
        )
        tasks = {Task.GENES: genes, Task.SCREENER: screener, Task.MACTEL: mactel, Task.QUALITY: quality}
        engines = {task: model.networks[0].engine for task, model in tasks.items() if model}
        identity = _identity(manifest, engines)
        return cls(identity, manifest.is_demonstration, genes, screener, mactel, quality, Cache(data_dir))


def _network(bundle: Bundle, graph: StoredFile, engine: Engine, members: int = 1) -> Network:
    return engine.load(bundle.read(graph), graph.sha256, members)


def _networks(classifiers: Mapping[Modality, Classifier]) -> list[Network]:
    return [network for classifier in classifiers.values() for network in classifier.networks]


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


def _identity(manifest: Manifest, engines: Mapping[Task, Engine]) -> ModelIdentity:
    return ModelIdentity(
        software_version=__version__,
        bundle_hash=manifest.hash,
        tasks={
            task: TaskIdentity(hash=entry.hash, data=entry.data, performance=entry.performance)
            for task, entry in manifest.tasks.items()
        },
        engine=_by_task({task: engine.name for task, engine in engines.items()}),
        precision=_by_task({task: engine.precision for task, engine in engines.items()}),
    )


def _by_task(choices: Mapping[Task, str]) -> str:
    """`fp32`, or where tasks differ `bf16 (genes, screener), fp32 (mactel)`."""
    tasks = {each: [task for task in choices if choices[task] == each] for each in choices.values()}
    return ", ".join(f"{each} ({', '.join(tasks[each])})" if len(tasks) > 1 else each for each in tasks)
