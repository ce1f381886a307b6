"""The node as operators run it: processes, signals, commands and logs."""

import json
import re
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from retinode.identity import Patient
from retinode.imaging.phantoms import Phantom, make_study, save_study
from retinode.service.stand_ins import ehr_stand_in, pacs_stand_in
from tests.support.bundles import clinical_bundle
from tests.support.instances import instance
from tests.support.outside import eventually, require_tool
from tests.support.raw_sender import associated, fragments
from tests.support.running_node import RETINODE, running_node

SECRETS = ("SECRET-ID", "Secretname", "19610203")


@pytest.fixture
def study():
    study = make_study(Phantom(0, "ABCA4"), modalities=["faf"], patient_id="SECRET-ID")
    for image in study.values():
        image.PatientName, image.PatientBirthDate = "Secretname^Phantom", "19610203"
    return study


def test_a_slow_image_a_review_and_a_rerun_through_the_commands(tmp_path, study):
    right, left = study.values()
    bundle = clinical_bundle(tmp_path / "bundle").folder
    strace = [require_tool("strace"), "-f", "--seccomp-bpf", "-e", "bind,connect", "-o", tmp_path / "trace"]
    with (
        pacs_stand_in() as pacs,
        ehr_stand_in([Patient.from_header(right, "HOSPITAL")]) as ehr,
        running_node(
            tmp_path, wrapper=strace, bundle=bundle, destinations=[pacs.destination, ehr.destination]
        ) as node,
    ):
        with associated(node.port, right) as first, associated(node.port, left) as second:
            command, header, *rest = fragments(second, left)
            second.dul.send_pdu(command)
            assert first.send_c_store(right).Status == 0
            second.dul.send_pdu(header)
            # Another study comes and goes meanwhile, so the first one's quiet period is long over.
            with associated(node.port, other := instance()) as third:
                third.send_c_store(other)
            node.wait_for("ignored")
            assert node.wait_for("queued")["revisions"] == []
            for fragment in rest:
                second.dul.send_pdu(fragment)
            waiting = node.wait_for("waiting")
        assert (waiting["images"], len(waiting["revisions"])) == (2, 1)

        assert "retinode release 1 --revision 1" in node.command("studies").stdout
        node.command("release", 1, "--revision", 1, "--reviewer", "Reviewer")
        node.wait_for("sent")
        assert len(ehr.resources("DiagnosticReport")) == 1
        node.command("rerun", 1)
        node.wait_for("waiting", revisions=2)
        assert "revision 1 by Reviewer" in node.command("studies", 1).stdout
        assert node.stop() == 0

    assert node.log.splitlines()[-1].split()[-1] == "stopped"
    assert "error" not in node.log
    ports = set(map(int, re.findall(r"_port=htons\((\d+)\)", (tmp_path / "trace").read_text())))
    peers = {pacs.destination.port, urlsplit(ehr.destination.url).port}
    assert ports - {0} == {node.port, node.console_port, *peers}
    with closing(sqlite3.connect(node.data_dir / "database/jobs.sqlite")) as database:
        jobs = "\n".join(database.iterdump())
    assert "positionalArgs" in jobs  # JSON, so the search below can see into it
    assert [secret for secret in (*SECRETS, right.StudyInstanceUID) if secret in jobs + node.log] == []


def test_a_killed_listener_and_worker_lose_nothing_and_file_nothing_twice(tmp_path, study):
    with running_node(tmp_path, role="listener") as listener:
        listener.send(save_study(study, tmp_path / "study"))
        listener.stop(signal.SIGKILL)
    with (
        pacs_stand_in() as pacs,
        ehr_stand_in([Patient.from_header(study["faf_R"], "HOSPITAL")]) as ehr,
        socket.create_server(("127.0.0.1", 0)) as silent,
    ):
        silent.settimeout(60)
        hanging = pacs.destination.model_copy(
            update={"port": silent.getsockname()[1], "timeout_seconds": 600}
        )
        with (
            running_node(tmp_path, role="worker", destinations=[hanging, ehr.destination]) as worker,
            silent.accept()[0],
        ):
            eventually(lambda: ehr.transactions)  # not behind the PACS that hangs
            worker.stop(signal.SIGKILL)
        with running_node(
            tmp_path, role="worker", destinations=[pacs.destination, ehr.destination]
        ) as worker:
            worker.wait_for("sent")
            [sent] = worker.studies()
        assert (sent["images"], len(sent["revisions"])) == (2, 1)
        assert (len(pacs.files), len(ehr.resources("DiagnosticReport"))) == (2, 1)


def test_libraries_messages_warnings_and_crashes_reach_the_log_without_their_text():
    script = """
import logging, sys, threading, warnings
from retinode.service.logs import configure_logging
configure_logging(sys.stderr)
secret = "SECRET" + "-ID"
def crash():
    raise ValueError(secret)
for name in ("pynetdicom.dul", "pydicom", "httpx", "sqlalchemy.engine", "dbos"):
    logging.getLogger(name).error(secret, exc_info=KeyError(secret))
warnings.warn(secret)
thread = threading.Thread(target=crash); thread.start(); thread.join()
crash()
"""
    log = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False).stderr
    assert (log.count("library error"), log.count("ValueError")) == (5, 2)
    assert "SECRET" not in log


def test_the_demo_finds_what_was_planted_and_leaves_a_users_files_alone(tmp_path):
    out = tmp_path / "retinode-demo"
    out.mkdir()
    (out / "report.pdf").write_text("mine")
    result = subprocess.run([*RETINODE, "demo"], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    [findings] = out.glob("*/findings.json")
    found = json.loads(findings.read_text())
    assert (next(iter(found["genes"]["probabilities"])), found["mactel"]["R"]["grade"]) == ("ABCA4", 2)
    assert "1 DiagnosticReport" in result.stdout
    assert str(findings.parent.relative_to(tmp_path)) in result.stdout
    assert ((out / "report.pdf").read_text(), list(tmp_path.iterdir())) == ("mine", [out])
