"""The .json file that the Eye2Gene code saves beside each network."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from retinode.errors import RetinodeError
from retinode.training.cohort.labels import LabelError, gene_symbol

PREPROCESSING = "tensorflow.keras.applications.imagenet_utils.preprocess_input"
SIZES = range(32, 1025)


class _Saved(BaseModel):
    """The keys that matter for prediction. The file also holds training's settings."""

    classes: list[str] = Field(min_length=2)
    input_shape: tuple[int, ...]
    preprocess_func: str | None


@dataclass(frozen=True)
class Description:
    path: Path
    classes: tuple[str, ...]  # in the network's order, by their current symbols
    size: int


def read_description(network: Path) -> Description:
    path = network.with_suffix(".json")
    if not path.is_file():
        raise RetinodeError(
            f"{path} is missing. It names the classes of {network.name}, and is saved with it."
        )
    try:
        saved = _Saved.model_validate_json(path.read_bytes())
    except ValidationError as error:
        faults = "; ".join(": ".join([*map(str, each["loc"]), each["msg"]]) for each in error.errors())
        raise RetinodeError(f"{path} does not describe an Eye2Gene network: {faults}.") from error
    if saved.preprocess_func != PREPROCESSING:
        raise RetinodeError(
            f"{path} names the preprocessing {saved.preprocess_func}. Only {PREPROCESSING} is supported."
        )
    return Description(path, _classes(path, saved.classes), _size(path, saved.input_shape))


def _classes(path: Path, names: list[str]) -> tuple[str, ...]:
    try:
        classes = tuple(gene_symbol(name.strip()) or name.strip() for name in names)
    except LabelError as error:
        raise RetinodeError(f"{path}: {error}") from error
    if repeated := [name for name, count in Counter(classes).items() if count > 1]:
        raise RetinodeError(f"{path} lists {', '.join(repeated)} twice, perhaps once by a previous symbol.")
    return classes


def _size(path: Path, shape: tuple[int, ...]) -> int:
    match shape:
        case (height, width) | (height, width, 3) if height == width and height in SIZES:
            return height
    raise RetinodeError(
        f"{path} has the input_shape {list(shape)}. It must be a square of {SIZES[0]} to {SIZES[-1]} pixels."
    )
