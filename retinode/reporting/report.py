"""A Report: Findings, plus whose they are and which revision this is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from pydantic import AwareDatetime
from pydicom.uid import generate_uid

from retinode.findings import Eye, Findings, ImageReference, Modality
from retinode.identity import Patient, Study
from retinode.values import Value

MANUFACTURER = "Retinode"  # on every DICOM output, so that the listener knows its own reports


def derive_uid(*sources: str) -> str:
    """The same UID for the same sources, so that a retry is never a second report."""
    return str(generate_uid(entropy_srcs=["\n".join(sources)]))


class ReportUids(Value):
    sr_series: str
    sr: str
    pdf_series: str
    pdf: str

    @classmethod
    def derive(cls, fingerprint: str, bundle_hash: str, predecessor: "ReportUids | None") -> Self:
        sources = (fingerprint, bundle_hash, predecessor.sr if predecessor else "")
        return cls(**{name: derive_uid(name, *sources) for name in cls.model_fields})


class Thumbnail(Value):
    modality: Modality
    eye: Eye
    image_uid: str  # the SOP instance that it shows, or a volume's first
    jpeg: bytes


class Report(Value):
    findings: Findings
    patient: Patient
    issuer_in_images: bool = True  # rather than only in the configuration
    study: Study
    evidence: tuple[ImageReference, ...]  # every instance of this visit, and those used of earlier ones
    thumbnails: tuple[Thumbnail, ...]
    route_titles: dict[str, str]  # per indication, a called AE title that asks for it
    created: AwareDatetime
    fingerprint: str
    revision: int  # from 1
    uids: ReportUids
    predecessor: ReportUids | None


class Format(StrEnum):
    """The files made from a Report, by name."""

    FINDINGS = "findings.json"
    SR = "report.sr.dcm"
    ENCAPSULATED_PDF = "report.pdf.dcm"
    PDF = "report.pdf"
    FHIR = "report.fhir.json"


@dataclass(frozen=True)
class Outgoing:
    """A stored revision on its way to one destination, and what the node knows of earlier attempts."""

    report: Report
    files: Mapping[Format, bytes]
    reviewer: str | None = None
    replaces: Report | None = None  # the last revision that this destination has, or may have
    in_doubt: bool = False  # an earlier attempt may have arrived
    # Durable. Called with True before a write that must not be repeated, and False once it was refused.
    set_in_doubt: Callable[[bool], None] = lambda _: None
    # What a PACS has said of a Storage Commitment transaction: committed, failed, or nothing yet.
    commitment: Callable[[str], bool | None] = lambda _: None
