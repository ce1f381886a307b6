"""Recipes as TOML files: the shipped ones by name, and users' own, which may start from another."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from retinode.errors import RetinodeError
from retinode.findings import Modality, Task

SHIPPED = ("paper", "small-cohort")
BASE_KEY = "based_on"

R = TypeVar("R", bound=BaseModel)


def load_recipe(name_or_path: str | Path, task: Task, kind: type[R]) -> R:
    """A shipped recipe for this task, or a TOML file. Raises with every wrong key at once."""
    try:
        return kind.model_validate(_read(recipe_path(name_or_path, task), task))
    except ValidationError as error:
        lines = [f"Correct the recipe for {task}. `retinode recipe paper --task {task}` prints a whole one."]
        for fault in error.errors():
            message = "There is no such key" if fault["type"] == "extra_forbidden" else fault["msg"]
            key = ".".join(map(str, fault["loc"]))
            lines.append(f"{key}{key and ': '}{message.removeprefix('Value error, ')}.")
        raise RetinodeError("\n  ".join(lines)) from None


def recipe_path(name_or_path: str | Path, task: Task, beside: Path = Path()) -> Path:
    name = str(name_or_path).lower().replace("_", "-")
    if name in SHIPPED:
        return Path(__file__).parent / name / f"{task}.toml"
    if not (path := beside / Path(name_or_path).expanduser()).is_file():
        raise RetinodeError(f"There is no recipe {name_or_path}. Name {', '.join(SHIPPED)} or a TOML file.")
    return path


def _read(path: Path, task: Task, derived: tuple[Path, ...] = ()) -> dict[str, Any]:
    if path.resolve() in derived:
        raise RetinodeError(f"{path} is {BASE_KEY} itself.")
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise RetinodeError(f"{path} is not TOML in UTF-8: {error}.") from error
    if isinstance(weights := content.get("weights"), str) and weights and (path.parent / weights).is_dir():
        content["weights"] = str(path.absolute().parent / weights)
    if BASE_KEY not in content:
        return content
    base = recipe_path(str(content.pop(BASE_KEY)), task, path.parent)
    return _merged(_without_exceptions(_read(base, task, (*derived, path.resolve())), content), content)


def _without_exceptions(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Whoever writes `epochs = 2` means OCT too, though the base gives OCT its own number."""

    def without(table: Mapping[str, Any], changed: Mapping[str, Any]) -> dict[str, Any]:
        return {
            key: without(value, changed[key]) if key in changed else value
            for key, value in table.items()
            if key not in changed or (isinstance(value, dict) and isinstance(changed[key], dict))
        }

    return {
        **base,
        **{key: without(base[key], changes) for key in Modality if isinstance(base.get(key), dict)},
    }


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    tables = [key for key in changes if isinstance(changes[key], dict) and isinstance(base.get(key), dict)]
    return {**base, **changes, **{key: _merged(base[key], changes[key]) for key in tables}}
