"""What must be true after a soak, judged from the senders' files and what the receivers hold."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
from pydicom import Dataset, dcmread
from pynetdicom.dsutils import split_dataset
from sqlalchemy import MetaData, create_engine, select

from benchmarks.soak_studies import PATIENT_DATA
from retinode.service.stand_ins import LOOPBACK, Ehr, Pacs
from retinode.service.stored_reports import read_report
from retinode.settings.node import load_settings
from retinode.store.database import Store
from retinode.store.tables import DeliveryState, StudyRow, StudyState
from tests.support.outside import eventually


@dataclass(frozen=True)
class Outcome:
    counts: Counter[str]
    faults: list[str]


def audit(
    folder: Path, store: Store, pacs: Pacs, ehr: Ehr, acknowledged: list[Path], counts: Counter[str]
) -> Outcome:
    sent, in_pacs, in_share = defaultdict(dict), defaultdict(list), defaultdict(list)
    for path in acknowledged:
        header = dcmread(path, specific_tags=["StudyInstanceUID", "SOPInstanceUID"])
        sent[header.StudyInstanceUID][header.SOPInstanceUID] = path
    for instance in pacs.instances:
        in_pacs[instance.StudyInstanceUID].append(instance)
    for path in (folder / "share").glob("[!.]*/index.json"):
        index = json.loads(path.read_text())
        in_share[index["study"]["uid"]].append(index["revision"])
    in_ehr = defaultdict(list)
    for report in ehr.resources("DiagnosticReport"):
        in_ehr[ehr.stored[report["subject"]["reference"]]["identifier"][0]["value"]].append(report)

    faults = []
    with store.reading() as session:
        for uid, images in sent.items():
            study = session.scalar(select(StudyRow).filter_by(uid=uid))
            if study is None or study.state != StudyState.REPORTED:
                faults.append(f"{uid} is lost or stuck: {study and (study.id, study.state, study.reason)}")
                continue
            spooled = {each.sop_instance_uid: each.path for each in session.scalars(study.instances.select())}
            report = read_report(store.spool, study.revisions[-1])
            unconfirmed = {each.revision.number for each in study.deliveries if each.is_unconfirmed}
            numbers = {each.number for each in study.revisions}
            srs = [each for each in in_pacs[uid] if each.Modality == "SR"]
            promises = {
                "its images are in the spool byte for byte": all(
                    name in spooled and _data_set(store.spool.root / spooled[name]) == _data_set(path)
                    for name, path in images.items()
                ),
                "its report was analysed, on all its images": report.findings.analysed
                and {each.sop_instance_uid for each in report.evidence} == set(images),
                "it has no more revisions than images": len(numbers) <= len(images),
                "no delivery is stuck": all(
                    each.state == DeliveryState.SENT or (each.is_unconfirmed and each.destination == "share")
                    for each in study.deliveries
                ),
                "PACS has one current SR": _uncited(srs) == {report.uids.sr},
                "PACS has one SR and one PDF per revision": len(in_pacs[uid])
                == 2 * len(srs)
                == 2 * len(numbers),
                "the EHR has one report, of the last revision": [
                    _issued(each) for each in in_ehr[report.patient.id]
                ]
                == [_issued(_diagnostic_report(store.spool.root / study.revisions[-1].folder))],
                "the share has each revision once": sorted(set(in_share[uid]) | unconfirmed)
                == sorted(numbers)
                and len(in_share[uid]) == len(set(in_share[uid])),
            }
            faults += [
                f"Study {study.id}: not true that {what}." for what, held in promises.items() if not held
            ]
            counts.update(studies=1, images=len(images), revisions=len(numbers), unconfirmed=len(unconfirmed))
    for name, text in _without_patient_data(folder, store):
        counts[f"kB searched in {name}"] += len(text) // 1000
        if not text or PATIENT_DATA.search(text):
            faults.append(f"Patient data, or nothing at all, is in {name}.")
    return Outcome(counts, faults)


def _data_set(path: Path) -> bytes:
    return path.read_bytes()[split_dataset(path)[1] :]


def _uncited(srs: list[Dataset]) -> set[str]:
    cited = {
        instance.ReferencedSOPInstanceUID
        for sr in srs
        for study in sr.get("PredecessorDocumentsSequence", ())
        for series in study.ReferencedSeriesSequence
        for instance in series.ReferencedSOPSequence
    }
    return {sr.SOPInstanceUID for sr in srs} - cited


def _diagnostic_report(revision: Path) -> dict:
    resources = (
        each["resource"] for each in json.loads((revision / "report.fhir.json").read_text())["entry"]
    )
    return next(each for each in resources if each["resourceType"] == "DiagnosticReport")


def _issued(report: dict) -> tuple[str, str]:
    return report["id"], report["issued"]


def _without_patient_data(folder: Path, store: Store) -> Iterator[tuple[str, str]]:
    yield "the metrics", _metrics(folder / "0.toml")
    yield "the logs", "".join(path.read_text() for path in folder.glob("*.log"))
    engine, tables = create_engine(store.jobs_url), MetaData()
    tables.reflect(engine, schema="dbos" if engine.name == "postgresql" else None)
    with engine.connect() as connection:
        rows = [row for table in tables.tables.values() for row in connection.execute(table.select())]
    engine.dispose()
    yield "DBOS's tables", repr(rows)


def _metrics(config: Path) -> str:
    """From whichever of the first machine's processes has the port, once it is up."""

    def scrape() -> str | None:
        with suppress(httpx.TransportError):
            return httpx.get(url, timeout=60, trust_env=False).raise_for_status().text
        return None

    url = f"http://{LOOPBACK}:{load_settings(config).console.port}/metrics"
    return eventually(scrape)
