"""The FHIR R4 interactions that Retinode uses: read, search by identifier, and transaction."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

from retinode.errors import HoldError
from retinode.peers import http
from retinode.settings.ehr import FhirDestination

Json = dict[str, Any]

FHIR_JSON = "application/fhir+json"
FORM = "application/x-www-form-urlencoded"
# The only words of an OperationOutcome that are repeated: its free text may quote the patient.
ISSUE_TYPES = (
    *("invalid", "structure", "required", "value", "invariant", "security", "login", "expired"),
    *("forbidden", "processing", "not-supported", "duplicate", "multiple-matches", "not-found"),
    *("too-long", "code-invalid", "too-costly", "business-rule", "conflict", "throttled"),
)


def escape(value: str) -> str:
    """A search value with its separators made literal (FHIR R4 3.1.1.4.19)."""
    return re.sub(r"([\\|,$])", r"\\\1", value)


def _parsed(answer: http.Answer) -> Json:
    with suppress(ValueError):
        if isinstance(resource := json.loads(answer.body), dict):
            return resource
    return {}


@dataclass(frozen=True)
class FhirServer:
    peer: http.HttpPeer

    def read(self, resource_type: str, resource_id: str) -> Json | None:
        answer = self.peer.request("GET", f"{resource_type}/{resource_id}")
        if answer.status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
            return None
        return self._expect(resource_type, answer, f"a read of {resource_type}")

    def find(self, resource_type: str, system: str, value: str) -> list[Json]:
        """The resources with exactly this identifier, though a server may match more loosely."""
        # By POST, since URLs end up in logs at both ends.
        form = urlencode({"identifier": f"{escape(system)}|{escape(value)}"}).encode()
        action = f"a search for {resource_type}"
        found = self._expect(
            "Bundle", self.peer.request("POST", f"{resource_type}/_search", form, FORM), action
        )
        if any(link.get("relation") == "next" for link in found.get("link", ())):
            raise HoldError(
                f"{self.peer.name} answered {action} by identifier with several pages of matches."
            )
        resources = (entry.get("resource", {}) for entry in found.get("entry", ()))
        return [
            resource
            for resource in resources
            if resource.get("resourceType") == resource_type
            and any(
                (identifier.get("system"), identifier.get("value")) == (system, value)
                for identifier in resource.get("identifier", ())
            )
        ]

    def transact(self, bundle: Json) -> None:
        action = "the transaction"
        answer = self.peer.request("POST", "", json.dumps(bundle).encode(), FHIR_JSON)
        results = self._expect("Bundle", answer, action).get("entry", ())
        statuses = [str(result.get("response", {}).get("status"))[:3] for result in results]
        if len(statuses) != len(bundle["entry"]) or not all(map(str.isdecimal, statuses)):
            raise HoldError(f"{self.peer.name} did not confirm each entry of {action}.")
        if (worst := max(map(int, statuses))) >= HTTPStatus.MULTIPLE_CHOICES:
            raise self.peer.refusal(http.Head(worst, answer.headers), f"an entry of {action}")

    def _expect(self, resource_type: str, answer: http.Answer, action: str) -> Json:
        resource = _parsed(answer)
        if answer.status >= HTTPStatus.MULTIPLE_CHOICES:
            issues = resource.get("issue", ()) if resource.get("resourceType") == "OperationOutcome" else ()
            codes = [issue.get("code") for issue in issues]
            raise self.peer.refusal(answer, action, ", ".join(c for c in ISSUE_TYPES if c in codes))
        if resource.get("resourceType") != resource_type:
            raise HoldError(
                f"{self.peer.name} answered {action} with no FHIR {resource_type}. Check its url."
            )
        return resource


@contextmanager
def connect(destination: FhirDestination) -> Iterator[FhirServer]:
    headers = {
        "Accept": FHIR_JSON,
        "Cache-Control": "no-cache",  # a cached search could name a patient who has since been merged
        "Prefer": "handling=strict",
    }
    with http.connect(destination, headers) as peer:
        yield FhirServer(peer)
