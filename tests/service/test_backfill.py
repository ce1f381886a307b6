"""`retinode backfill` against real archives."""

import csv
import signal
import subprocess
from datetime import date, timedelta

import pytest
from pydicom import dcmread
from pydicom.uid import generate_uid
from sqlalchemy import func, select

from retinode.errors import RetinodeError
from retinode.findings import Task
from retinode.imaging.phantoms import Phantom, make_study, save_study
from retinode.service.backfill import pulling
from retinode.service.backfill.running import Backfill
from retinode.service.overview import list_studies
from retinode.settings.node import load_settings
from retinode.store.database import Store
from retinode.store.tables import ResultRow
from retinode.training.cohort.listing import read_listing
from tests.support.dcmqrscp import dcmqrscp
from tests.support.instances import changed, instance
from tests.support.orthanc import orthanc
from tests.support.outside import eventually, free_port
from tests.support.running_node import RETINODE, write_config

FIRST_DAY = date(2024, 1, 1)
GENES = ("ABCA4", "BEST1")


@pytest.fixture(scope="module")
def scans():
    return [make_study(Phantom(0, gene), eyes="R", modalities=["faf"])["faf_R"] for gene in GENES]


def visit(scans, number, **attributes):
    usual = {"PatientID": f"{number:04}", "StudyDate": f"{FIRST_DAY + timedelta(days=number // 4):%Y%m%d}"}
    uids = {f"{level}InstanceUID": generate_uid() for level in ("Study", "Series", "SOP")}
    return changed(scans[number % 2], **usual | uids | attributes)


def lines(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_a_hundred_studies_killed_halfway_are_resumed_and_reach_no_chart(tmp_path, scans):
    with orthanc(tmp_path / "orthanc", dicomweb=True) as pacs:
        for file in save_study({number: visit(scans, number) for number in range(101)}, tmp_path / "files"):
            pacs.upload(file)
        config = write_config(tmp_path / "node.toml", destinations=[pacs.web_destination])
        out = tmp_path / "results.csv"
        command = [*RETINODE, "backfill", "--from", "2024-01-01", "--to", "2024-01-25", "--out", out]
        command += ["--route", "RETINODE_IRD", "--config", config]

        def analysed():
            with store.reading() as session:
                return session.scalar(select(func.count(ResultRow.id)))

        with Store.open(load_settings(config)) as store:
            with subprocess.Popen(command, stderr=subprocess.DEVNULL) as first:
                eventually(lambda: analysed() >= 50 or first.poll() is not None, 200)
                first.kill()
            assert (first.returncode, out.exists()) == (-signal.SIGKILL, False)
            fetched = {path: path.stat().st_ino for path in store.spool.root.glob("studies/*/*/*.dcm")}
            second = subprocess.run(command, capture_output=True, text=True, check=False)
            assert "Visits: 100 analysed." in second.stdout, second.stderr
            assert "100/100" in second.stderr
            assert (analysed(), list_studies(store)) == (100, [])
        assert sum(path.stat().st_ino != inode for path, inode in fetched.items()) <= 1  # the one under way
        assert pacs.files(Modality="SR") == []
    assert {line["patient_id"]: line["gene_1"] for line in lines(out)} == {
        f"{n:04}": GENES[n % 2] for n in range(100)
    }


@pytest.fixture
def backfill(tmp_path, site, scans):
    images = [
        *(visit(scans, 0), visit(scans, 0, StudyDate="20200101"), visit(scans, 1), visit(scans, 1)),
        *(visit(scans, 2), visit(scans, 2, PatientBirthDate="20010101"), instance(PatientID="0003")),
    ]
    with dcmqrscp(tmp_path / "archive", save_study(dict(enumerate(images)), tmp_path / "files")) as archive:
        source = archive.model_copy(update={"name": "archive", "objects": frozenset()})
        site.configure(destinations=(*site.settings.destinations, source))

        def backfill(sheet):
            (tmp_path / "patients.csv").write_text(sheet)
            return Backfill(site.settings, "archive", None, tmp_path / "patients.csv")

        yield backfill


def test_each_listed_patient_gets_a_line_per_visit_or_a_reason(tmp_path, backfill):
    backfill("Clinic list\nMRN\n0000\n0001\n0001\n0002\n0003\n4\n").analyse(
        tmp_path / "out.csv", [], delivers=False
    )
    found = lines(tmp_path / "out.csv")
    assert [(line["patient_id"], line["status"], len(line["study_uids"].split())) for line in found] == [
        *[("0000", "analysed", 1)] * 2,
        *[("0001", "analysed", 2), ("0002", "not found", 0), ("0003", "ignored", 1), ("4", "not found", 0)],
    ]
    assert ("birth dates" in found[3]["reason"], "leading zeros" in found[5]["reason"]) == (True, True)
    assert (tmp_path / "out.csv").stat().st_mode & 0o077 == 0


def test_it_waits_for_live_studies_and_delivers_only_when_asked(tmp_path, site, backfill, right, monkeypatch):
    def work_instead(seconds):
        waits.append(len(list(site.store.spool.root.glob("studies/*/*/*.dcm"))))
        site.work()

    waits = []
    monkeypatch.setattr(pulling, "sleep", work_instead)
    site.receive(right)
    backfill("patient_id\n0001").analyse(tmp_path / "out.csv", [], delivers=False)
    site.work()
    assert (waits, len(site.srs)) == ([1], 1)
    for _ in range(2):
        backfill("patient_id\n0001").analyse(tmp_path / "out.csv", [], delivers=True)
        site.work()
        assert [each.PatientID for each in site.srs] == [right.PatientID, "0001"]
    assert site.ehr.transactions == []


def test_a_list_of_diagnoses_fills_a_cohort_that_training_reads(tmp_path, backfill):
    job = backfill("Patient ID;Gene;Family;DOB\n0000;ABCA4;F1;\n0002;USH2A;F2;2001-01-01\n9;CHM;F3;\n")
    for _ in range(2):
        assert job.fill_cohort(tmp_path / "cohort") == {"copied": 3, "not found": 1}
    sources = read_listing(tmp_path / "cohort/cohort.csv", Task.GENES).sources
    assert [(each.patient, each.label, each.family, each.date.year) for each in sources] == [
        *[("0000", "ABCA4", "F1", 2020), ("0000", "ABCA4", "F1", 2024), ("0002", "USH2A", "F2", 2024)]
    ]
    assert [len(list(each.path.iterdir())) for each in sources] == [1, 1, 1]
    assert "2001-01-01" not in (tmp_path / "cohort/cohort.csv").read_text()


def test_a_cohort_that_is_filled_again_keeps_no_image_that_was_since_corrected(tmp_path, site, backfill):
    job, cohort = backfill("patient_id,label,date\n0000,ABCA4,2020-01-01\n"), tmp_path / "cohort"
    job.fill_cohort(cohort)
    (first,) = cohort.glob("images/*/*")
    site.work(changed(dcmread(first), ImageLaterality="L"))
    job.fill_cohort(cohort)
    assert [dcmread(path).ImageLaterality for path in cohort.glob("images/*/*")] == ["L"]


def test_an_outage_or_a_clash_of_files_stops_it_and_overwrites_nothing(tmp_path, site, backfill, monkeypatch):
    monkeypatch.setattr(pulling, "sleep", lambda seconds: None)
    site.change("archive", port=free_port())
    for name, message in [("patients.csv", "would overwrite"), ("out.csv", "did not answer")]:
        with pytest.raises(RetinodeError, match=message):
            backfill("patient_id\n0001").analyse(tmp_path / name, [], delivers=False)
    assert not (tmp_path / "out.csv").exists()
