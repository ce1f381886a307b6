"""Destinations that keep DICOM objects."""

from typing import Literal

from pydantic import Field

from retinode.settings.fields import AeTitle, Host, Port
from retinode.settings.peer import BaseDestination


class DicomDestination(BaseDestination):
    is_ehr = False

    kind: Literal["dicom"]
    release: Literal["auto", "after_review"] = "auto"
    host: Host
    port: Port
    ae_title: AeTitle
    calling_ae_title: AeTitle = "RETINODE"
    objects: frozenset[Literal["pdf", "sr"]] = Field(default=frozenset({"pdf", "sr"}), min_length=1)


PacsDestination = DicomDestination
