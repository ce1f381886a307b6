"""The files in docs/samples. To renew them: python -m tests.support.samples"""

import json
from datetime import UTC, datetime

from retinode.findings import (
    Findings,
    GeneFindings,
    Indication,
    MacTelEye,
    MacTelFindings,
    Modality,
    ModelIdentity,
    UsedScan,
)
from retinode.genes import EYE2GENE_CLASSES
from retinode.identity import Patient, Study
from retinode.reporting import codes
from retinode.reporting.fhir import transaction
from retinode.reporting.fhir.datatypes import LOCAL_CODES, pruned
from retinode.reporting.fhir.document import document_reference
from retinode.reporting.hl7 import result_message, retraction_message
from retinode.reporting.report import Format, Outgoing, Report, ReportUids
from retinode.settings.ehr import FhirDocumentDestination, Hl7Destination
from tests.support.outside import ROOT

FOLDER = ROOT / "docs" / "samples"
PDF = b"%PDF-1.7 (left out of this sample)"
ENGINE = Hl7Destination(name="engine", kind="hl7", host="engine.example", port=2575)
EHR = FhirDocumentDestination(
    name="ehr",
    kind="fhir-document",
    url="https://ehr.example",
    patient_id_systems={"HOSPITAL": "urn:oid:2.999.1"},
)


def _report(earlier=None, **results):
    model = ModelIdentity(
        software_version="0", bundle_hash="0" * 16, tasks={}, engine="sample", precision="float32"
    )
    predecessor = earlier and earlier.uids
    return Report(
        findings=Findings(
            demonstration=True, route=[Indication.IRD, Indication.MACTEL], model=model, **results
        ),
        patient=Patient(issuer="HOSPITAL", id="P0001", name="Phantom^Sample", birth_date="19700131", sex="O"),
        study=Study(uid="2.999.1.1", date="20260314", time="093000", accession_number="A0001"),
        evidence=(),
        thumbnails=(),
        route_titles={},
        created=datetime(2026, 3, 14, 11 if earlier else 10, tzinfo=UTC),
        fingerprint="sample",
        revision=2 if earlier else 1,
        uids=ReportUids.derive("sample", model.bundle_hash, predecessor),
        predecessor=predecessor,
    )


def _graded(eye):
    scan = UsedScan(modality=Modality.OCT, eye=eye, images=())
    return MacTelEye(grade=2, grade_probabilities=(), severity=38.4, scan=scan)


def code_system():
    concepts = (*codes.CONCEPTS, *map(codes.predicted_gene, EYE2GENE_CLASSES))
    return {
        "resourceType": "CodeSystem",
        "url": LOCAL_CODES,
        "name": "RetinodeLocalCodes",
        "title": codes.SCHEME_NAME,
        "status": "active",
        "description": f"In DICOM and HL7 v2 this is the scheme {codes.DICOM_SCHEME}. "
        "A bundle trained on other genes adds a code p-SYMBOL for each.",
        "caseSensitive": True,
        "content": "fragment",
        "concept": [{"code": concept.code, "display": concept.meaning} for concept in concepts],
    }


def samples():
    scores = {"ABCA4": 0.62, "PRPH2": 0.21, "PROM1": 0.1, "BEST1": 0.05, "CRX": 0.02}
    genes = GeneFindings(
        probabilities=scores, raw_probabilities=scores, calibrated=False, conformal_set=None, scans=()
    )
    first = _report(genes=genes, mactel=MacTelFindings(R=_graded("R"), L=_graded("L")))
    second = _report(first, genes=genes, mactel=MacTelFindings(R=_graded("R")))
    short = _report(mactel=MacTelFindings(R=_graded("R")))
    messages = {
        "result.hl7": result_message(ENGINE, first, PDF),
        "correction.hl7": result_message(ENGINE, second, PDF, first),
        "retraction.hl7": retraction_message(ENGINE, second),
    }
    resources = {
        "code-system.json": code_system(),
        "transaction.json": json.loads(transaction(short, PDF)),
        "document-reference.json": pruned(document_reference(EHR, Outgoing(short, {Format.PDF: PDF}))),
    }
    return {
        **{name: message.content.decode().replace("\r", "\n") for name, message in messages.items()},
        **{name: json.dumps(each, indent=1, ensure_ascii=False) + "\n" for name, each in resources.items()},
    }


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, text in samples().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
