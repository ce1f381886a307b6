"""Destinations that keep DICOM objects."""

from typing import Literal

from retinode.settings.fields import AeTitle, Host, Port
from retinode.settings.peer import BaseDestination, HttpDestination, Release
from retinode.settings.tls import TlsSettings

SrClass = Literal["comprehensive-3d", "comprehensive", "enhanced"]


class _Archive(BaseDestination):
    is_ehr = False

    release: Release = "auto"
    objects: frozenset[Literal["pdf", "sr"]] = frozenset({"pdf", "sr"})  # none, if it is only queried
    sr_class: SrClass = "comprehensive-3d"


class DicomDestination(_Archive):
    kind: Literal["dicom"]
    host: Host
    port: Port
    ae_title: AeTitle
    calling_ae_title: AeTitle = "RETINODE"
    storage_commitment: bool = False
    tls: TlsSettings | None = None


class DicomWebDestination(_Archive, HttpDestination):
    kind: Literal["dicomweb"]


PacsDestination = DicomDestination | DicomWebDestination
