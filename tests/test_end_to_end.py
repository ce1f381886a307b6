"""Real headers and pixels, from real senders through `retinode serve` to a real PACS and FHIR router."""

import base64
import ipaddress
import json
import re
import subprocess
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import pytest
from pydicom import dcmread
from pydicom.uid import JPEGLosslessSV1

from retinode.identity import Patient
from retinode.settings.node import load_settings
from tests.support.dicom_validators import dicom_errors, extract_pdf
from tests.support.medplum import Medplum, medplum
from tests.support.orthanc import Orthanc, orthanc
from tests.support.outside import eventually, free_port, require_tool
from tests.support.running_node import RunningNode, running_node
from tests.support.spectralis import write_real_study


@dataclass(frozen=True)
class Hospital:
    node: RunningNode
    pacs: Orthanc
    ehr: Medplum
    trace: Path
    home: Path

    def register(self, files):
        header = dcmread(files[0], stop_before_pixels=True)
        return header, self.ehr.add_patient(Patient.from_header(header, "HOSPITAL"))

    def filed(self, header, modality):
        (file,) = self.pacs.files(StudyInstanceUID=header.StudyInstanceUID, Modality=modality)
        return file


def traced(trace):
    return [
        require_tool("strace"),
        "--seccomp-bpf",
        "-f",
        "-qq",
        "-e",
        "trace=connect,sendto,bind",
        "-o",
        trace,
    ]


def addresses(trace, calls):
    """Every IP address and port in these system calls."""
    lines = [line for line in trace.read_text().splitlines() if re.search(rf"\b({calls})\(.*AF_INET", line)]
    found = (re.search(r'port=htons\((\d+)\).*?"([0-9a-f.:]+)"', line) for line in lines)
    return {(str(ipaddress.ip_address(match[2])), int(match[1])) for match in found}


@pytest.fixture(scope="module")
def hospital(tmp_path_factory):
    """Orthanc forwards all that it stores to the node, the node's own reports included."""
    folder, port = tmp_path_factory.mktemp("hospital"), free_port()
    trace, home = folder / "trace", folder / "home"
    home.mkdir()
    # Without the variables by which libraries stay quiet in CI, or that this process has set for them.
    as_in_a_clinic = ["env", "--ignore-environment", f"HOME={home}"]
    with (
        orthanc(folder / "pacs", forward_to=("RETINODE_ALL", port)) as pacs,
        medplum() as ehr,
        running_node(
            folder / "node",
            wrapper=[*traced(trace), *as_in_a_clinic],
            listener={"port": port, "quiet_seconds": 2},
            destinations=[pacs.destination, ehr.destination],
        ) as node,
    ):
        yield Hospital(node, pacs, ehr, trace, home)


def real_files(folder, seed):
    return sorted(write_real_study(folder, seed).iterdir())


def assert_reported(hospital, header, patient):
    """Returns the SR and the Encapsulated PDF as PACS has them."""
    hospital.node.wait_for("sent", uid=header.StudyInstanceUID, revisions=1)
    sr, pdf = hospital.filed(header, "SR"), hospital.filed(header, "DOC")
    assert dcmread(BytesIO(sr)).PatientName == "Sample^Müller"
    numbers = [
        item.ConceptNameCodeSequence[0].CodeMeaning.lower()
        for element in dcmread(BytesIO(sr)).iterall()
        if element.keyword == "ContentSequence"
        for item in element.value
        if item.ValueType == "NUM"
    ]
    for word, count in {"rank": 5, "screen": 1, "grade": 2, "severity": 2}.items():
        assert sum(word in name for name in numbers) >= count, numbers

    (report,) = hospital.ehr.resources("DiagnosticReport", subject=patient)
    assert report["status"] == "preliminary"
    assert all(
        word in report["conclusion"] for word in ("DEMONSTRATION", "IRD", "gene", "MacTel type 2: grade")
    )
    assert len(report["result"]) >= 5 + 1 + 2
    assert all(
        hospital.ehr.read(result["reference"])["subject"]["reference"] == patient
        for result in report["result"]
    )
    document = dcmread(BytesIO(pdf))
    shown_in_pacs = document.EncapsulatedDocument[: document.EncapsulatedDocumentLength]
    assert base64.b64decode(report["presentedForm"][0]["data"]) == shown_in_pacs
    return sr, pdf


def test_a_study_from_storescu_is_reported_to_pacs_and_the_ehr(hospital, tmp_path):
    files = real_files(tmp_path / "study", seed=0)
    header, patient = hospital.register(files)

    hospital.node.send(files)

    for name, content in zip(("sr.dcm", "pdf.dcm"), assert_reported(hospital, header, patient), strict=True):
        (tmp_path / name).write_bytes(content)
    assert dicom_errors([tmp_path / "sr.dcm", tmp_path / "pdf.dcm"]) == []
    assert extract_pdf(tmp_path / "pdf.dcm").startswith(b"%PDF")


def test_jpeg_lossless_gives_the_findings_of_the_plain_study(hospital, tmp_path):
    files = real_files(tmp_path / "study", seed=1)
    header, patient = hospital.register(files)
    hospital.node.command(
        "analyse", tmp_path / "study", "--out", tmp_path / "plain", "--route", "RETINODE_ALL"
    )
    for file in files:
        subprocess.run([require_tool("dcmcjpeg"), file, file], check=True)
        assert dcmread(file, stop_before_pixels=True).file_meta.TransferSyntaxUID == JPEGLosslessSV1

    hospital.node.send(files, "-xs")

    assert_reported(hospital, header, patient)
    (plain,) = tmp_path.glob("plain/*/findings.json")
    served = [json.loads(path.read_text()) for path in hospital.node.data_dir.rglob("findings.json")]
    assert json.loads(plain.read_text()) in served


def test_orthanc_forwards_a_study_and_its_reports_are_not_analysed_again(hospital, tmp_path):
    files = real_files(tmp_path / "study", seed=2)
    header, patient = hospital.register(files)
    ignored_before = hospital.node.log.count("own report ignored")

    for file in files:
        hospital.pacs.upload(file)

    assert_reported(hospital, header, patient)
    eventually(lambda: hospital.node.log.count("own report ignored") >= ignored_before + 2)
    hospital.node.wait_for("sent", uid=header.StudyInstanceUID, revisions=1)


def test_a_whole_run_reaches_only_the_configured_peers_and_logs_no_patient(hospital, tmp_path):
    files = real_files(tmp_path / "study", seed=3)
    header, _ = hospital.register(files)
    hospital.node.send(files)
    hospital.node.wait_for("sent", uid=header.StudyInstanceUID)

    hospital.node.stop()

    peers = {hospital.pacs.destination.port, hospital.ehr.http.base_url.port}
    assert addresses(hospital.trace, "connect|sendto") == {("127.0.0.1", port) for port in peers}
    own_ports = {(host, port) for host, port in addresses(hospital.trace, "bind") if port}
    console = load_settings(hospital.node.config).console
    assert own_ports == {("127.0.0.1", hospital.node.port), ("127.0.0.1", console.port)}
    assert list(hospital.home.rglob("*")) == []  # where ONNX Runtime's telemetry keeps a device ID
    assert not any(text in hospital.node.log for text in ("SAMPLE-", "Müller", header.PatientBirthDate))
