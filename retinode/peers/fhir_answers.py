"""The shape of every element that Retinode reads in a FHIR server's answers, checked once on arrival."""

import json
from contextlib import suppress
from typing import Annotated, Any

from pydantic import AwareDatetime, BaseModel, Field, StrictBool, TypeAdapter

Json = dict[str, Any]

ID = r"[\w-][\w.-]*"  # it goes into URLs. FHIR's limit of 64 characters is one that large EHRs exceed

instant = TypeAdapter[AwareDatetime](AwareDatetime).validate_python


class _Element(BaseModel):
    """An Identifier, Reference, Period, link, issue or the like."""

    system: str = ""
    value: str = ""
    reference: str = ""
    start: str = ""
    end: str = ""
    relation: str = ""
    url: str = ""
    severity: str = ""
    code: str = ""


class _Resource(BaseModel):
    id: Annotated[str, Field(pattern=f"^{ID}$")]
    identifier: list[_Element] = []
    status: str = ""
    active: StrictBool = True
    link: list[_Element] = []
    subject: _Element = _Element()
    encounter: _Element = _Element()
    period: _Element = _Element()
    activity: Json = {}
    issued: AwareDatetime | None = None
    recorded: AwareDatetime | None = None
    date: AwareDatetime | None = None


class _Outcome(BaseModel):
    issue: list[_Element] = []


class _Entry(BaseModel):
    resource: Json = {}
    response: Json = {}


class _Bundle(BaseModel):
    link: list[_Element] = []
    entry: list[_Entry] = []


class _Offered(BaseModel):
    interaction: list[_Element] = []
    resource: list[Json] = []


class _Capabilities(BaseModel):
    rest: list[_Offered] = []


SHAPES: dict[str, type[BaseModel]] = {
    "OperationOutcome": _Outcome,
    "Bundle": _Bundle,
    "CapabilityStatement": _Capabilities,
}


def is_a(resource_type: str, resource: Any) -> bool:
    if isinstance(resource, dict) and resource.get("resourceType") == resource_type:
        with suppress(ValueError):
            SHAPES.get(resource_type, _Resource).model_validate(resource)
            return True
    return False


def parsed(body: bytes) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(body)
    return None
