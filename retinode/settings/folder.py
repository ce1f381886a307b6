"""A folder that another system collects reports from."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from retinode.settings.peer import BaseDestination, Release

FileKind = Literal["pdf", "findings", "sr", "dicom-pdf", "fhir"]


class FolderDestination(BaseDestination):
    is_ehr = True  # whatever collects from it may well file into a chart

    kind: Literal["folder"]
    release: Release = "after_review"
    path: Path
    files: frozenset[FileKind] = Field(default=frozenset({"pdf", "findings"}), min_length=1)
