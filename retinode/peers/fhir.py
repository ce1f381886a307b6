"""The FHIR R4 interactions that Retinode uses: read, search, create, update and transaction."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

from retinode.errors import HoldError, RetinodeError, UnconfirmedError
from retinode.peers import http
from retinode.peers.fhir_answers import ID, is_a, parsed
from retinode.peers.fhir_answers import Json as Json
from retinode.settings.ehr import FhirServerDestination

FHIR_JSON = "application/fhir+json"
MOST_PAGES = 20
# The only words of an OperationOutcome that are repeated: its free text may quote the patient.
ISSUE_TYPES = (
    *("invalid", "structure", "required", "value", "invariant", "security", "login", "expired"),
    *("forbidden", "processing", "not-supported", "duplicate", "multiple-matches", "not-found"),
    *("too-long", "code-invalid", "too-costly", "business-rule", "conflict"),
    *("transient", "lock-error", "no-store", "exception", "timeout", "incomplete", "throttled"),
)
PASSING_ISSUE_TYPES = frozenset(ISSUE_TYPES[ISSUE_TYPES.index("transient") :]) - {"exception"}


def escape(value: str) -> str:
    """A search value with its separators made literal (FHIR R4 3.1.1.4.19)."""
    return re.sub(r"([\\|,$])", r"\\\1", value)


def token(system: str | None, value: str) -> str:
    return f"{escape(system)}|{escape(value)}" if system else escape(value)


def has_identifier(resource: Json, system: str | None, value: str) -> bool:
    return any(
        identifier.get("value") == value and system in (None, identifier.get("system"))
        for identifier in resource.get("identifier", ())
    )


def _errors(outcome: Any) -> list[Json]:
    issues = outcome.get("issue", ()) if is_a("OperationOutcome", outcome) else ()
    return [issue for issue in issues if issue.get("severity") not in ("warning", "information")]


@dataclass(frozen=True)
class FhirServer:
    """Whatever it returns has the shape that `fhir_answers` describes."""

    peer: http.HttpPeer

    def capabilities(self) -> Json:
        """What it says of its REST interface, or nothing. Servers that work may still publish none."""
        with suppress(HoldError):
            statement = self._expect("CapabilityStatement", self.peer.request("GET", "metadata"), "metadata")
            return next(iter(statement.get("rest", ())), {})
        return {}

    def read(self, resource_type: str, resource_id: str) -> Json | None:
        answer = self.peer.request("GET", f"{resource_type}/{resource_id}")
        if answer.status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
            return None
        return self._expect(resource_type, answer, f"a read of {resource_type}")

    def search(self, resource_type: str, parameters: Mapping[str, str | Sequence[str]]) -> list[Json]:
        """The matches on every page. A server may match loosely, so callers check each."""
        action = f"a search for {resource_type}"
        # By POST, since URLs end up in logs at both ends.
        form = urlencode(parameters, doseq=True).encode()
        answer = self.peer.request("POST", f"{resource_type}/_search", form, http.FORM)
        matches: dict[str, Json] = {}  # by ID, as pages may overlap
        for _ in range(MOST_PAGES):
            page = self._expect("Bundle", answer, action)
            for resource in (entry.get("resource", {}) for entry in page.get("entry", ())):
                if _errors(resource):
                    raise self._refusal(answer, action, resource)
                if is_a(resource_type, resource):
                    matches[resource["id"]] = resource
                elif resource.get("resourceType") in (resource_type, None):
                    raise self._malformed(resource_type, action)
            following = [link for link in page.get("link", ()) if link.get("relation") == "next"]
            if not following:
                return list(matches.values())
            answer = self.peer.request("GET", following[0].get("url", ""))
        raise HoldError(f"{self.peer.name} answered {action} with over {MOST_PAGES} pages of matches.")

    def find(self, resource_type: str, system: str, value: str) -> list[Json]:
        """The resources with exactly this identifier."""
        found = self.search(resource_type, {"identifier": token(system, value)})
        return [resource for resource in found if has_identifier(resource, system, value)]

    def post(self, resource: Json, *, conditional: bool) -> http.Answer:
        """Ask for a create. If conditional, only unless a resource has its first identifier."""
        headers = {}
        if conditional:
            first = resource["identifier"][0]
            headers["If-None-Exist"] = urlencode({"identifier": token(first["system"], first["value"])})
        body = json.dumps({name: element for name, element in resource.items() if name != "id"}).encode()
        return self.peer.request("POST", resource["resourceType"], body, FHIR_JSON, headers)

    def created_id(self, resource_type: str, answer: http.Answer) -> str:
        action, resource = f"the create of {resource_type}", parsed(answer.body)
        if not answer.succeeded or _errors(resource):
            raise self._refusal(answer, action, resource)
        location = rf"(?:^|/){resource_type}/({ID})(?:/_history/[^/]+)?$"
        if named := re.search(location, answer.headers.get("Location", "")):
            return named[1]
        if is_a(resource_type, resource):
            return str(resource["id"])
        raise UnconfirmedError(f"{self.peer.name} did not confirm {action}. Look whether it was filed.")

    def update(self, resource: Json) -> None:
        resource_type = resource["resourceType"]
        body = json.dumps(resource).encode()
        answer = self.peer.request("PUT", f"{resource_type}/{resource['id']}", body, FHIR_JSON)
        outcome = parsed(answer.body)
        is_bare_success = not answer.body or (is_a("OperationOutcome", outcome) and not _errors(outcome))
        if not (answer.succeeded and is_bare_success):
            self._expect(resource_type, answer, f"the update of {resource_type}")

    def transact(self, bundle: Json) -> None:
        action = "the transaction"
        answer = self.peer.request("POST", "", json.dumps(bundle).encode(), FHIR_JSON)
        entries = self._expect("Bundle", answer, action).get("entry", ())
        responses = [entry.get("response", {}) for entry in entries]
        statuses = [str(response.get("status"))[:3] for response in responses]
        if len(statuses) != len(bundle["entry"]) or not all(map(str.isdecimal, statuses)):
            raise HoldError(f"{self.peer.name} did not confirm each entry of {action}.")
        worst = http.Head(int(max(statuses)), answer.headers)
        if not worst.succeeded:
            outcome = responses[statuses.index(max(statuses))].get("outcome")
            raise self._refusal(worst, f"an entry of {action}", outcome)

    def _expect(self, resource_type: str, answer: http.Answer, action: str) -> Json:
        resource: Json = parsed(answer.body)
        if not answer.succeeded or _errors(resource):
            raise self._refusal(answer, action, resource)
        if not is_a(resource_type, resource):
            raise self._malformed(resource_type, action)
        return resource

    def _malformed(self, resource_type: str, action: str) -> HoldError:
        return HoldError(f"{self.peer.name} answered {action} with no FHIR {resource_type}. Check its url.")

    def _refusal(self, answer: http.Head, action: str, outcome: Any) -> RetinodeError:
        codes = {issue.get("code") for issue in _errors(outcome)}
        detail = ", ".join(code for code in ISSUE_TYPES if code in codes)
        return self.peer.refusal(answer, action, detail, passing=bool(codes) and codes <= PASSING_ISSUE_TYPES)


@contextmanager
def connect(destination: FhirServerDestination, permissions: Mapping[str, str]) -> Iterator[FhirServer]:
    """`permissions` are SMART's letters, such as "rs", for each type of resource that the caller uses."""
    headers = {
        "Accept": FHIR_JSON,
        "Cache-Control": "no-cache",  # a cached search could name a patient who has since been merged
        "Prefer": "handling=strict",
    }
    auth = None
    if client := destination.smart:
        from retinode.peers.smart import SmartAuth  # its cryptography is slow to import

        needed = " ".join(f"system/{name}.{letters}" for name, letters in permissions.items())
        auth = SmartAuth(destination, client, client.scope or needed)
    with http.connect(destination, headers, auth) as peer:
        yield FhirServer(peer)
