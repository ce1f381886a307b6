"""Pretrained weights in timm's format, from Hugging Face or from a folder. Nothing else is downloaded."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from pydantic import BaseModel, PositiveFloat, ValidationError
from safetensors import SafetensorError
from safetensors.numpy import load_file

from retinode.errors import RetinodeError

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # read once, on import
from huggingface_hub import errors, hf_hub_download

FILES = ("config.json", "model.safetensors")


class Scaling(BaseModel):
    """Of colour channels from 0 to 1. The defaults are ImageNet's."""

    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.229, 0.224, 0.225)


class Config(BaseModel):
    architecture: str
    pretrained_cfg: Scaling = Scaling()


@dataclass(frozen=True)
class Pretrained:
    config: Config
    tensors: dict[str, NDArray[Any]]


def read_pretrained(source: str, architectures: tuple[str, ...]) -> Pretrained:
    """`source` is a folder with FILES, or a model's name on Hugging Face."""
    config_name, tensors_name = FILES
    try:
        config = Config.model_validate_json(_find(source, config_name).read_bytes())
    except ValidationError as error:
        raise RetinodeError(f"{source} is not a timm model: its {config_name} is of another kind.") from error
    if config.architecture not in architectures:
        raise RetinodeError(f"{source} holds {config.architecture}, not {' or '.join(architectures)}.")
    try:
        return Pretrained(config, load_file(_find(source, tensors_name)))
    except SafetensorError as error:
        raise RetinodeError(f"The {tensors_name} of {source} is damaged: {error}") from error


def _find(source: str, name: str) -> Path:
    folder = Path(source).expanduser()
    if folder.is_dir():
        if not (folder / name).is_file():
            raise RetinodeError(f"{folder} has no {name}. Pretrained weights are {' and '.join(FILES)}.")
        return folder / name
    try:
        try:  # the cache first: no connection when none is needed, and the same weights as last time
            return Path(hf_hub_download(source, name, local_files_only=True))
        except errors.LocalEntryNotFoundError:
            return Path(hf_hub_download(source, name))
    except errors.HFValidationError as error:
        raise RetinodeError(f"{source} is neither a folder nor a model's name on Hugging Face.") from error
    except (OSError, errors.EntryNotFoundError) as error:
        raise RetinodeError(
            f"{source} is not a folder, and its {name} could not be downloaded from Hugging Face "
            f"({type(error).__name__}). Check the name, or copy {' and '.join(FILES)} into a folder and "
            "name that."
        ) from error
