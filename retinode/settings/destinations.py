"""Where reports go."""

from typing import Annotated, Literal

from pydantic import Field

from retinode.values import Value


class BaseDestination(Value):
    name: str
    release: Literal["auto", "after_review"]


class DicomDestination(BaseDestination):
    kind: Literal["dicom"]
    release: Literal["auto", "after_review"] = "auto"
    host: str
    port: int
    ae_title: str


class FhirDestination(BaseDestination):
    kind: Literal["fhir"]
    release: Literal["auto", "after_review"] = "after_review"
    url: str


Destination = Annotated[DicomDestination | FhirDestination, Field(discriminator="kind")]
