"""Secrets stay out of the configuration, which only says where each is kept."""

import os
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from retinode.errors import HoldError
from retinode.values import Value

USAGE = 'say where the secret is, as in { file = "/run/secrets/ehr" } or { env = "EHR_SECRET" }'


class Secret(Value):
    file: Path | None = None
    env: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _is_not_the_secret_itself(cls, given: Any) -> Any:
        if isinstance(given, str):
            raise ValueError(USAGE)
        return given

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.file) == bool(self.env):
            raise ValueError(USAGE)
        return self

    def __str__(self) -> str:
        return f"the file {self.file}" if self.file else f"the environment variable {self.env}"

    def read(self) -> str:
        """At each use, so that a secret can be replaced while the node runs."""
        try:
            text = self.file.read_text("utf-8-sig") if self.file else os.environ.get(self.env or "", "")
        except OSError as error:
            fault = f"cannot be read: {error.strerror}"
        except UnicodeDecodeError:
            fault = "is not UTF-8 text"
        else:
            if text := text.strip():
                return text
            fault = "is missing or empty"
        raise HoldError(f"The secret in {self} {fault}.")
