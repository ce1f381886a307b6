"""The transaction that files a report."""

import json
from collections.abc import Iterable

from retinode.peers.fhir import Json
from retinode.reporting.fhir import naming, observations, resources
from retinode.reporting.fhir.datatypes import pruned
from retinode.reporting.report import Report


def transaction(report: Report, pdf: bytes) -> bytes:
    current = observations.current(report)
    # Any earlier revision may be the one on the server, so a later one clears every place that it leaves.
    vacant = [place for place in observations.PLACES if place not in current] if report.predecessor else []
    diagnostic_report = resources.diagnostic_report(report, pdf, current.values())
    bundle = bundled(
        [
            resources.device(report),
            resources.imaging_study(report),
            *current.values(),
            *(observations.withdrawn(report, place) for place in vacant),
            diagnostic_report,
            resources.provenance(report, [diagnostic_report, *current.values()]),
        ]
    )
    return json.dumps(bundle, indent=2, ensure_ascii=False).encode()


def bundled(contents: Iterable[Json]) -> Json:
    """Plain updates: Medplum refuses a transaction of over eight entries if any is conditional."""
    entries = [
        {
            "fullUrl": naming.placeholder(resource["id"]),
            "resource": pruned(resource),
            "request": {"method": "PUT", "url": f"{resource['resourceType']}/{resource['id']}"},
        }
        for resource in contents
    ]
    return {"resourceType": "Bundle", "type": "transaction", "entry": entries}
