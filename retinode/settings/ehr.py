"""Destinations that file into a patient's chart."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from retinode.settings.fields import ExactUrl, Host, Port, SystemUri, keeps_secrets, matching
from retinode.settings.peer import BaseDestination, HttpDestination, Release
from retinode.settings.secrets import Secret
from retinode.settings.tls import TlsSettings
from retinode.values import Value

Hl7Name = Annotated[str, matching(r"[ -~]{0,180}", "an HL7 name is up to 180 ASCII characters")]


class SmartSettings(Value):
    """A client registered for SMART Backend Services."""

    client_id: str
    private_key: Secret  # PEM: RSA signs with RS384, and P-384 with ES384
    key_id: str | None = None  # the key's RFC 7638 thumbprint, when absent
    jwks_url: ExactUrl | None = None  # only named to the server, which fetches it
    token_url: ExactUrl | None = None  # discovered, when absent
    scope: str | None = None  # just what the destination needs, when absent


class FhirServerDestination(HttpDestination):
    is_ehr = True

    release: Release = "after_review"
    patient_id_systems: dict[str, SystemUri]  # per issuer, the server's identifier system for its IDs
    accession_system: SystemUri | None = None  # of its orders' accession numbers; any system, when absent
    smart: SmartSettings | None = None

    @field_validator("patient_id_systems")
    @classmethod
    def _names_issuers(cls, systems: dict[str, str]) -> dict[str, str]:
        if not systems or not all(issuer.strip() for issuer in systems):
            raise ValueError('name each issuer and its system, as in { HOSPITAL = "urn:oid:2.999.1" }')
        return systems

    @model_validator(mode="after")
    def _smart_is_alone_and_private(self) -> Self:
        if self.smart and (self.token or self.password):
            raise ValueError("smart gets its own tokens, so give no token or password beside it")
        if self.smart and not all(map(keeps_secrets, (self.url, self.smart.token_url or self.url))):
            raise ValueError("smart needs an https URL and token_url, or tokens would travel in the clear")
        return self


class FhirDestination(FhirServerDestination):
    kind: Literal["fhir"]
    # `update` and `create` write one resource at a time, under IDs chosen by Retinode and by the server.
    writes: Literal["transaction", "update", "create"] = "transaction"


class DocumentType(Value):
    system: SystemUri
    code: str
    display: str = ""


class FhirDocumentDestination(FhirServerDestination):
    kind: Literal["fhir-document"]
    content: Literal["pdf", "text"] = "pdf"
    document_type: DocumentType | None = None  # LOINC's diagnostic imaging study, when absent
    document_status: Literal["preliminary", "final"] = "preliminary"
    needs_encounter: bool = False
    keeps_identifiers: bool = False  # so a search that finds no document proves that none was filed

    @model_validator(mode="after")
    def _only_a_reviewer_makes_it_final(self) -> Self:
        if self.document_status == "final" and self.release != "after_review":
            raise ValueError('document_status = "final" needs a reviewer, so release must be "after_review"')
        return self


class Hl7Destination(BaseDestination):
    is_ehr = True

    kind: Literal["hl7"]
    release: Release = "after_review"
    host: Host
    port: Port
    tls: TlsSettings | None = None
    sending_application: Hl7Name = "RETINODE"
    sending_facility: Hl7Name = ""
    receiving_application: Hl7Name = ""
    receiving_facility: Hl7Name = ""
    # Per issuer, where the receiver calls it otherwise.
    assigning_authorities: dict[str, Hl7Name] = Field(default_factory=dict)
    processing_id: Literal["P", "T", "D"] = "P"
    character_set: Literal["UNICODE UTF-8", "8859/1", "ASCII"] = "UNICODE UTF-8"
    acknowledgement: Literal["original", "enhanced"] = "original"
    pdf: bool = True
