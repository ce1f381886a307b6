"""Networks that the Eye2Gene code saved, as a bundle's genes task."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import JsonValue

from retinode.bundle import MANIFEST_NAME, Bundle, add_file, set_task
from retinode.errors import RetinodeError
from retinode.findings import Modality, Task
from retinode.imaging.preparation import resize
from retinode.imaging.scans import Grey
from retinode.manifest import Ensemble, GeneManifest, ImagePreparation, StoredFile
from retinode.training.evaluation.card import write_card
from retinode.training.export import export_image_classifier
from retinode.training.framework import keras
from retinode.training.importing.description import PREPROCESSING, Description, read_description
from retinode.training.importing.keras_file import HEAD, load_weights
from retinode.training.networks import Classifier, backbone
from retinode.training.progress import track

DATA = "imported Eye2Gene networks"


@dataclass(frozen=True)
class Member:
    modality: Modality
    path: Path
    sha256: str
    description: Description


def import_eye2gene(files: Mapping[Modality, Sequence[Path]], folder: Path) -> Bundle:
    """Add or replace the genes task. After an error the folder is as it was."""
    folder = folder.absolute()  # a folder named demo is not the bundle in the package
    members = [_member(modality, path) for modality, paths in files.items() for path in paths]
    _check_together(members)
    if (folder / MANIFEST_NAME).exists():
        Bundle.open(folder)  # a damaged bundle is refused before the work, not after it
    first = members[0].description
    network = _network(first)
    graphs: dict[Modality, list[StoredFile]] = {member.modality: [] for member in members}
    with _undone_on_error(folder):
        for member in track(members, "Importing"):
            name = f"genes-{member.modality}-{len(graphs[member.modality]) + 1}.onnx"
            graphs[member.modality].append(add_file(folder, name, _graph(member, network, first)))
        entry = GeneManifest(
            trained_on_phantoms=False,
            data=DATA,
            recipe={"preprocess_func": PREPROCESSING, "imported": [_source(member) for member in members]},
            classes=first.classes,
            preparation=ImagePreparation(size=first.size, resample="nearest"),
            ensembles={modality: Ensemble(graphs=tuple(stored)) for modality, stored in graphs.items()},
        )
        bundle = set_task(folder, Task.GENES, entry)
    write_card(bundle)
    return bundle


def _member(modality: Modality, path: Path) -> Member:
    if not path.is_file():
        raise RetinodeError(f"{path} is not a file.")
    return Member(modality, path, _sha256(path), read_description(path))


def _check_together(members: Sequence[Member]) -> None:
    if not members:
        raise RetinodeError("Name at least one network, with --faf, --ir or --oct.")
    first, seen = members[0].description, dict[str, Member]()
    for member in members:
        other = member.description
        if (twin := seen.setdefault(member.sha256, member)) is not member:
            raise RetinodeError(f"{twin.path} and {member.path} are the same network. Name each once.")
        if differing := sorted(set(first.classes) ^ set(other.classes)):
            raise RetinodeError(
                f"{first.path} and {other.path} have different classes: only one has {', '.join(differing)}."
            )
        if other.size != first.size:
            raise RetinodeError(
                f"{first.path} reads {first.size} pixels a side, and {other.path} {other.size}."
            )


def _network(description: Description) -> Classifier:
    """Our own definition, which takes each member's weights in turn."""
    body = backbone("coatnet0", (description.size, description.size))
    features = keras.Input(body.outputs[0].shape[1:])
    softmax = keras.layers.Dense(len(description.classes), activation="softmax", name=HEAD)
    head = keras.Model(features, softmax(features))
    return Classifier(body, head, keras.Model(body.input, head(body.outputs[0])))


def _graph(member: Member, network: Classifier, first: Description) -> bytes:
    """With its classes in the first member's order."""
    softmax = network.head.get_layer(HEAD)
    load_weights(member.path, [*network.backbone.get_layer("coatnet").network.layers, softmax])
    order = [member.description.classes.index(name) for name in first.classes]
    softmax.set_weights([weight[..., order] for weight in softmax.get_weights()])
    try:
        return export_image_classifier(network, _sample(first.size))
    except RetinodeError as error:
        raise RetinodeError(f"{member.path}: {error}") from error


def _sample(size: int) -> Grey:
    """Images on which a graph must match Keras: one of broad blots, and one of fine ones."""
    blots = (np.random.default_rng(side).integers(0, 256, (side, side), np.uint8) for side in (6, 64))
    return np.stack([resize(each, ImagePreparation(size=size, resample="bilinear")) for each in blots])


def _source(member: Member) -> JsonValue:
    return {
        "modality": member.modality.value,
        "name": member.path.name,
        "h5_sha256": member.sha256,
        "json_sha256": _sha256(member.description.path),
    }


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def _undone_on_error(folder: Path) -> Iterator[None]:
    existed, before, manifest = folder.exists(), set(folder.glob("*")), _manifest(folder)

    def undo() -> None:
        if _manifest(folder) == manifest:  # or the new files are in use already
            for path in set(folder.glob("genes-*")) - before:
                path.unlink()
            if not existed and folder.is_dir() and not any(folder.iterdir()):
                folder.rmdir()

    with ExitStack() as on_error:
        on_error.callback(undo)
        yield
        on_error.pop_all()


def _manifest(folder: Path) -> bytes | None:
    path = folder / MANIFEST_NAME
    return path.read_bytes() if path.exists() else None
