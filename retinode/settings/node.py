"""A node's whole configuration: a TOML file, overridden by RETINODE_* environment variables."""

import os
import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, cast

from pydantic import BaseModel, Field, SecretStr, ValidationError, model_validator
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsError

from retinode.errors import RetinodeError
from retinode.findings import Indication
from retinode.settings.console import ConsoleSettings
from retinode.settings.destinations import Destination
from retinode.settings.listener import IncomingTitle, ListenerSettings
from retinode.settings.pacs import DicomDestination, PacsDestination
from retinode.settings.priors import Method, PriorsSettings
from retinode.settings.routes import DEFAULT_ROUTES
from retinode.settings.selection import SelectionSettings
from retinode.settings.upkeep import RetentionSettings, WorkerSettings
from retinode.values import Value

ENVIRONMENT_PREFIX = "RETINODE_"
BACKSLASHES = r"A path with backslashes needs single quotes, as in 'C:\retinode'."

T = TypeVar("T")
Route = Annotated[frozenset[Indication], Field(min_length=1)]


class Settings(Value):
    data_dir: Path = Path("retinode-data")
    database_url: SecretStr | None = None  # SQLite in data_dir, when absent
    bundle: str = "demo"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "fp32"] = "auto"
    issuer: str = ""
    caller_issuers: dict[IncomingTitle, str] = Field(default_factory=dict)
    listener: ListenerSettings = ListenerSettings()
    console: ConsoleSettings = ConsoleSettings()
    routes: dict[IncomingTitle, Route] = Field(DEFAULT_ROUTES, min_length=1)
    selection: SelectionSettings = SelectionSettings()
    priors: PriorsSettings = PriorsSettings()
    worker: WorkerSettings = WorkerSettings()
    retention: RetentionSettings = RetentionSettings()
    shadow: bool = False  # analyse everything, and send nothing
    destinations: tuple[Destination, ...] = ()

    @model_validator(mode="after")
    def _destinations_differ_in_name(self) -> Self:
        names = [destination.name for destination in self.destinations]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f'Two destinations are named "{name}". Give each its own name')
        return self

    @model_validator(mode="after")
    def _can_fetch_priors(self) -> Self:
        if self.listener.retrieval_title in self.routes:
            raise ValueError("The listener's retrieval_title is also a route. Give it a title of its own")
        if self.priors.source:
            source = self.destination(self.priors.source)
            if not isinstance(source, PacsDestination):
                raise ValueError('In [priors], source must name a destination of kind "dicom" or "dicomweb"')
            if (self.retrieval_method(source) == "wado") == isinstance(source, DicomDestination):
                raise ValueError(
                    'In [priors], method is "get" or "move" for kind "dicom", and "wado" for "dicomweb"'
                )
        return self

    @property
    def receivers(self) -> list[Destination]:
        """The destinations that take reports. A PACS with no objects is only queried."""
        return [each for each in self.destinations if not isinstance(each, PacsDestination) or each.objects]

    def pacs(self, name: str | None = None, option: str = "--source") -> PacsDestination:
        """The named archive, or else the source of priors, or else the only one."""
        archives = {each.name: each for each in self.destinations if isinstance(each, PacsDestination)}
        name = name or self.priors.source or (next(iter(archives)) if len(archives) == 1 else "")
        if name not in archives:
            raise RetinodeError(
                f'Give {option} a destination of kind "dicom" or "dicomweb". '
                f"The configuration has: {', '.join(archives) or 'none'}."
            )
        return archives[name]

    def retrieval_method(self, source: PacsDestination) -> Method:
        usual: Method = "get" if isinstance(source, DicomDestination) else "wado"
        is_meant = self.priors.source == source.name or (not self.priors.source and usual == "get")
        return (is_meant and self.priors.method) or usual

    def destination(self, name: str) -> Destination | None:
        return next((each for each in self.destinations if each.name == name), None)

    def is_shadowed(self, name: str) -> bool:
        return self.shadow or any(each.shadow for each in self.destinations if each.name == name)

    def issuer_for(self, caller: str) -> str:
        """Who issued the patient IDs in a caller's images, where they do not say."""
        return self.caller_issuers.get(caller.upper(), self.issuer)


def load_settings(path: Path | None) -> Settings:
    """Paths in the file are relative to the file, and those in the environment to the working folder."""
    content, variables = _read_file(path) if path else {}, _read_environment()
    try:
        settings = Settings.model_validate(_overridden(content, variables))
    except ValidationError as error:
        faults = "".join(f"\n  {_explain(fault)}" for fault in error.errors())
        source = f"{path} or " if path else ""
        raise RetinodeError(
            f"Correct {source}the {ENVIRONMENT_PREFIX}* environment variables:{faults}"
        ) from None
    folder = path.absolute().parent if path else Path.cwd()
    if settings.bundle != "demo" and "bundle" not in variables:
        settings = settings.model_copy(update={"bundle": str(_anchored(Path(settings.bundle), folder, {}))})
    return _anchored(settings, folder, variables)


def _anchored(value: T, folder: Path, variables: Any) -> T:
    """With every path in it absolute. `variables` is what the environment gave for this value."""
    if not isinstance(variables, dict):
        folder, variables = Path.cwd(), {}
    anchored: Any = value
    if isinstance(value, Path):
        if not str(value).isprintable():  # TOML reads "C:\temp" as holding a tab
            raise RetinodeError(f"The path {str(value)!r} holds a control character. {BACKSLASHES}")
        anchored = folder / value.expanduser()
    elif isinstance(value, tuple):
        anchored = tuple(_anchored(item, folder, {}) for item in value)
    elif isinstance(value, BaseModel):
        fields = {name: _anchored(item, folder, variables.get(name, {})) for name, item in value}
        anchored = value.model_copy(
            update={name: fields[name] for name, item in value if fields[name] != item}
        )
    return cast(T, anchored)


def _read_file(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise RetinodeError(f"{path} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise RetinodeError(f"{path} is not UTF-8 text. Save it again with the encoding UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise RetinodeError(f"{path} is not valid TOML: {error}. Text needs quotes. {BACKSLASHES}") from error


def _read_environment() -> dict[str, Any]:
    class Variables(Settings, BaseSettings):  # type: ignore[misc]  # their configs differ in type
        pass

    # Container platforms add variables such as RETINODE_PORT, so only a near miss is taken for a typo.
    for name in os.environ:
        key = name.removeprefix(ENVIRONMENT_PREFIX).lower().split("__")[0]
        is_unknown = name.startswith(ENVIRONMENT_PREFIX) and key not in Settings.model_fields
        if is_unknown and (meant := get_close_matches(key, Settings.model_fields, n=1, cutoff=0.7)):
            raise RetinodeError(
                f"The environment variable {name} names no setting. Did you mean {meant[0].upper()}? "
                "Two underscores go between a section and its key, as in RETINODE_LISTENER__PORT."
            )
    try:
        return EnvSettingsSource(Variables, env_prefix=ENVIRONMENT_PREFIX, env_nested_delimiter="__")()
    except SettingsError as error:
        raise RetinodeError(f'In the environment, write a list as JSON, as in ["PACS"]: {error}.') from None


def _overridden(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both_are_sections = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _overridden(base[key], value) if both_are_sections else value
    return merged


def _explain(fault: ErrorDetails) -> str:
    """A fault in the file's own terms. Never the value, which may be a password."""
    location = [part for part in fault["loc"] if part != "[key]"]
    if location[:1] == ["destinations"]:
        del location[2:3]  # pydantic inserts the kind
    where = "".join(f" #{part + 1}" if isinstance(part, int) else f".{part}" for part in location).lstrip(".")
    match fault["type"]:
        case "extra_forbidden":
            message = f"There is no such key{_suggestion(str(location[-1]))}"
        case "missing":
            message = "This key is required"
        case "tuple_type" | "frozen_set_type" if location == ["destinations"]:
            message = "Start each destination with [[destinations]], in double brackets"
        case "tuple_type" | "frozen_set_type":
            message = 'Write a list in square brackets, as in ["A", "B"]'
        case "union_tag_not_found":
            message = 'Say what kind it is, as in kind = "dicom"'
        case "union_tag_invalid":
            message = f"Its kind must be one of {fault['ctx']['expected_tags']}"
        case _:
            message = fault["msg"].removeprefix("Value error, ").replace("Input should", "It should")
    message = message[0].upper() + message[1:].rstrip(".") + "."
    return f"{where}: {message}" if where else message


def _suggestion(key: str) -> str:
    """The nearest real key. It is often the right one in the wrong section."""
    schema = Settings.model_json_schema()
    top_level = schema["properties"]
    in_sections = [name for section in schema["$defs"].values() for name in section.get("properties", ())]
    match get_close_matches(key.lower(), [*top_level, *in_sections], n=1):
        case [name] if name != key:
            return f"; the nearest is {name}"
        case [name] if name in top_level:
            return " here; put it above the first [section]"
        case [_]:
            return " here; it belongs in another section"
    return ""
