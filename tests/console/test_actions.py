import io
import json
import shutil
from zipfile import ZipFile

from typer.testing import CliRunner

from retinode.cli import app
from retinode.reporting import wording
from retinode.service import actions, audit
from retinode.service.confirmations import tallies
from retinode.sheets import read_sheet
from tests.support.console import PASSWORD, study_of, text_of
from tests.support.instances import changed
from tests.support.reports import REPORTS
from tests.support.running_node import write_config
from tests.support.site import states


def test_only_the_revision_that_was_shown_is_released_and_by_the_account(console, image):
    site, reviewer = console.site, console.client("reviewer")
    site.work(image)
    actions.rerun(site.store, "1")
    site.work()
    assert "was superseded" in text_of(reviewer.submit("/studies/1/release", revision=1))
    assert "newer report" in text_of(reviewer.submit("/studies/1/retract", revision=1))
    assert "not the latest" in text_of(reviewer.get("/studies/1/revisions/1"))
    reviewer.submit("/studies/1/release", revision=2, reviewer="someone else")
    study = site.work()
    assert (study.status, [each.reviewer for each in study.revisions]) == ("sent", [None, "reviewer"])
    done = [
        (each.person, each.action) for each in audit.trail(site.store, study=1) if each.action != "viewed"
    ]
    assert done == [("reviewer", "release"), ("reviewer", "release refused")]


def test_a_rejected_report_is_not_sent_unless_it_is_reviewed_again(console, image):
    site, admin = console.site, console.client("admin")
    site.work(image)
    assert "already went to pacs" in text_of(admin.submit("/studies/1/reject", revision=1, grounds="quality"))
    assert "not waiting" in text_of(admin.submit("/studies/1/release", revision=1))
    study = site.work(image)
    assert (study.status, states(study)) == ("rejected", [{"pacs": "sent", "ehr": "dropped"}])
    assert [each.person for each in site.study(1).journal if each.event == "rejected"] == ["admin"]
    admin.submit("/studies/1/resend", revision=1, destination="ehr")
    assert (site.work().status, site.ehr.transactions) == ("waiting", [])


def test_a_mixed_study_is_mended_from_its_page(console, image):
    site, admin = console.site, console.client("admin")
    site.work(image, changed(image, SOPInstanceUID="1.2.3", PatientID="OTHER"))
    assert "disagree on the patient ID" in text_of(admin.get("/"))
    assert "/studies/1/set-aside" in admin.get("/studies/1").text
    admin.submit("/studies/1/set-aside", keep_patient=image.PatientID)
    assert site.work().status == "waiting"


def test_confirmed_results_measure_each_patient_once_and_only_while_the_study_is_theirs(console, image):
    site, reviewer = console.site, console.client("reviewer")
    site.work(study_of(image, StudyDate="20240101"), study_of(image), study_of(image, PatientID="B"))
    genes = site.report(3).findings.genes
    missed = min(genes.probabilities, key=genes.probabilities.get)

    def confirm(study, gene):
        revision = site.study(study).revisions[-1].number
        return text_of(reviewer.submit(f"/studies/{study}/confirm", revision=revision, gene=gene))

    assert genes.shortlist[0] == "ABCA4"
    assert "not the symbol" in confirm(1, "=1+1")
    confirm(1, missed)
    assert "ABCA4 is recorded" in confirm(2, " stgd1 ")
    confirm(3, missed)
    [tally] = tallies(site.store)
    assert (tally.patients, tally.in_top_five, tally.with_set, tally.in_set) == (2, 1, 2, 1)
    assert "50% 1 of 2 with a shortlist; 95% interval 1% to 99%" in text_of(reviewer.get("/accuracy"))
    assert "ABCA4" not in f"{audit.trail(site.store)} {site.study(2).journal}"

    reviewer.submit("/studies/3/unconfirm")
    confirm(3, "ABCC6")  # or whichever the model does not list
    assert tallies(site.store)[0].listed == 1 + ("ABCC6" in genes.probabilities)
    actions.retract(site.store, "3", "Operator")
    assert tallies(site.store)[0].patients == 1


def test_a_patients_text_stays_text_in_pages_and_exports(console, image, tmp_path):
    admin, name = console.client("admin"), '<script>alert("x")</script>'
    console.site.work(changed(image, PatientName=name, PatientID="=1+1", AccessionNumber='"><b id=x>'))
    for page in (admin.get("/"), admin.get("/studies/1"), admin.submit("/search", search=name)):
        assert name in text_of(page)
        assert "=1+1" in text_of(page)
        assert not any(markup in page.text for markup in ("<script", "<b id"))
        assert not any(word in f"{page.url} {page.text.split('</title>')[0]}" for word in ("script", "1+1"))
    admin.submit("/studies/1/confirm", revision=1, gene="ABCA4")
    ZipFile(io.BytesIO(admin.submit("/accuracy/cohort").content)).extractall(folder := tmp_path / "cohort")
    assert (folder / "cohort.csv").read_text().splitlines()[1] == "images/1,'=1+1,ABCA4"
    [row] = read_sheet(folder / "cohort.csv", ["path", "patient_id", "label"]).rows
    [copy] = (folder / row["path"]).iterdir()
    assert row["patient_id"] == "=1+1"
    assert copy.read_bytes() == next(console.store.spool.root.rglob("studies/*/*/*.dcm")).read_bytes()
    assert not any(word in str(audit.trail(console.store)) for word in ("script", "1+1"))


def test_a_studys_page_says_all_that_any_kind_of_report_does(console, image):
    viewer = console.client("viewer")
    stored = console.site.work(image).revisions[0].folder / "report.json"
    for kind, report in REPORTS.items():
        stored.write_text(report.model_dump_json())
        findings, text = report.findings, text_of(viewer.get("/studies/1").raise_for_status())
        reasons = [reason for _, reason in wording.left_out(findings)]
        attention = [wording.ATTENTION_CAPTION] if findings.genes and findings.genes.attention else []
        for sentence in (*wording.summary(report), *wording.limits(findings), *reasons, *attention):
            assert sentence in text, kind


def test_pages_cope_with_files_that_are_gone(console, image):
    viewer = console.client("viewer")
    folder = console.site.work(image).revisions[0].folder
    assert (
        viewer.get("/studies/1/revisions/1/files/report.pdf").content == (folder / "report.pdf").read_bytes()
    )
    assert "no longer kept" in viewer.get("/studies/1/revisions/1/positions/R").text
    shutil.rmtree(folder.parent)
    assert "files are gone" in text_of(viewer.get("/studies/1").raise_for_status())
    assert viewer.get("/studies/1/revisions/1/files/report.pdf").status_code == 410
    assert viewer.get("/status").status_code == 200


def test_each_action_is_also_an_audited_command(console, image, tmp_path):
    console.site.work(image)
    destinations = console.site.settings.destinations
    config = write_config(tmp_path / "node.toml", data_dir=str(tmp_path), destinations=destinations)

    def run(line, **how):
        result = CliRunner().invoke(
            app, [*line.split(), "--config", str(config)], catch_exceptions=False, **how
        )
        assert result.exit_code == 0, result.output
        return result.stdout

    run("accounts add New --role reviewer", input=f"{PASSWORD}\n")
    console.client("new")
    assert "reviewer  new" in run("accounts list")
    assert "PHANTOM-0" in run("studies --search phantom --status waiting")
    run("reject 1 --revision 1 --reviewer Ann --why quality")
    run("resend 1 --to ehr")
    run("release 1 --revision 1 --reviewer Ann")
    run("confirm 1 --gene abca4 --by Ann")
    assert "1 of 1 with a shortlist" in run("accuracy")
    run(f"export-cohort --out {tmp_path}/cohort")
    assert len(list((tmp_path / "cohort/images/1").iterdir())) == 1
    assert "Destination ehr: 1 queued" in run("status")
    run("retract 1 --by Ann")
    run("rerun 1")
    entries = json.loads(run("audit --study 1 --json"))
    done = ["reject", "resend", "release", "confirm", "export", "retract", "rerun"]
    assert [each["action"] for each in entries] == done
    assert (entries[0]["person"], entries[0]["source"][:15]) == ("Ann", "command, run by")
