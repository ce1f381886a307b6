"""Reading and writing Retinode's own resources, in whichever way a FHIR server allows."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from retinode.errors import HoldError
from retinode.peers.fhir import FhirServer, Json
from retinode.peers.fhir_answers import instant
from retinode.reporting import wording
from retinode.reporting.fhir import naming, resources
from retinode.reporting.fhir.bundle import bundled
from retinode.reporting.fhir.datatypes import LOCAL_IDS, pruned
from retinode.reporting.report import Report


def is_after(time: str | None, report: Report) -> bool:
    """Allowing for servers that round a time to the second."""
    return time is not None and instant(time) - report.created >= timedelta(seconds=1)


@dataclass(frozen=True)
class Filing:
    """Resources go by Retinode's IDs. Where the server chooses its own, ours are their identifiers."""

    server: FhirServer
    writes: str

    def filed(self, resource_type: str, own_id: str) -> Json | None:
        if self.writes != "create":
            return self.server.read(resource_type, own_id)
        found = self.server.find(resource_type, LOCAL_IDS, own_id)
        if len(found) > 1 and resource_type != "Device":  # which two studies may create at once
            name = self.server.peer.name
            raise HoldError(
                f"{name} has several copies of this report's {resource_type}. Remove all but one."
            )
        return next(iter(found), None)

    def is_complete(self, report: Report, diagnostic_report: Json) -> bool:
        """A revision's Provenance is written last, so it shows that all is there, rollback or not."""
        if self.writes != "create":
            return bool(self.server.read("Provenance", resources.provenance_id(report)))
        found = self.server.search("Provenance", {"target": f"DiagnosticReport/{diagnostic_report['id']}"})
        return any(  # it can have no identifier
            each.get("activity", {}).get("text") == wording.revision(report)
            and each.get("recorded")
            and abs(instant(each["recorded"]) - report.created) < timedelta(seconds=1)
            for each in found
        )

    def write(self, contents: list[Json]) -> None:
        """Each resource must come after those that it refers to. Writing them again makes no copy."""
        if self.writes == "transaction":
            self.server.transact(bundled(contents))
            return
        references: dict[str, str] = {}
        for resource in contents:
            filed_id = self._write_one(_resolved(pruned(resource), references))
            references[naming.placeholder(resource["id"])] = f"{resource['resourceType']}/{filed_id}"

    def _write_one(self, resource: Json) -> str:
        if self.writes == "create":
            resource_type, is_named = resource["resourceType"], "identifier" in resource
            filed = self.filed(resource_type, resource["id"]) if is_named else None
            if not filed:
                return self.server.created_id(resource_type, self.server.post(resource, conditional=is_named))
            resource = resource | {"id": filed["id"]}
        self.server.update(resource)
        return str(resource["id"])


def _resolved(value: Any, references: dict[str, str]) -> Any:
    if isinstance(value, list):
        return [_resolved(item, references) for item in value]
    if isinstance(value, dict):
        return {
            key: references.get(item, item) if key == "reference" else _resolved(item, references)
            for key, item in value.items()
        }
    return value
