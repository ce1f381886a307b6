"""The console as people use it: in Chromium, at laptop and tablet widths."""

import os
import re
import signal
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from retinode.imaging.phantoms import Phantom, make_study
from tests.support.console import PASSWORD, study_of
from tests.support.outside import eventually, installed, require_tool
from tests.support.reports import REPORTS
from tests.support.running_node import RETINODE

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
LAPTOP, TABLET = {"width": 1366, "height": 850}, {"width": 768, "height": 1024}


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require_tool("chromium"), args=QUIET)


@pytest.fixture
def page(browser):
    with browser.new_context(viewport=LAPTOP) as context:
        page, complaints = context.new_page(), []
        page.on("console", lambda message: complaints.append(message.text))
        yield page
    assert not [each for each in complaints if "Content Security Policy" in each]


def log_in(page, url, name, password=PASSWORD):
    page.goto(url)
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(password)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Worklist")).to_be_visible()


def check_layout(page):
    """With SCREENSHOTS set to a folder, also leaves pictures there for a person to look at."""
    page.evaluate(installed("node_modules/axe-core/axe.min.js").read_text())
    for size in (TABLET, LAPTOP):
        page.set_viewport_size(size)
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"], page.url
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(
                path=f"{folder}/{page.title().split(' ·')[0]} {size['width']}.png", full_page=True
            )
    found = page.evaluate("axe.run({preload: false, resultTypes: ['violations']})")["violations"]
    assert [(each["id"], each["nodes"][0]["html"]) for each in found] == [], page.url


def test_a_report_is_found_reviewed_resent_and_retracted(console, image, page):
    site = console.site
    eye = make_study(Phantom(0, "ABCA4", mactel_severity=2.5), eyes="R")
    site.work(*eye.values(), study_of(image, PatientID="UNKNOWN", PatientName="<script>^1+1"))
    site.work(study_of(image, PatientID="", PatientName="Held^Study"))
    page.goto(console.url)
    check_layout(page)
    log_in(page, console.url, "admin")
    expect(page.locator("tbody tr")).to_contain_text(["no patient ID", "<script>, 1+1", "Phantom"])
    check_layout(page)

    page.get_by_role("searchbox").fill("phantom-0")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(1)
    assert "phantom" not in page.url.lower()
    page.get_by_role("link", name="Phantom, Synthetic").click()
    expect(page.get_by_text("Top gene: ABCA4")).to_be_visible()
    page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("phantom-0")
    page.go_forward()
    page.get_by_text("Reject…").click()
    check_layout(page)
    positions = page.request.get(f"{console.url}/studies/1/revisions/1/positions/R").text()
    findings = site.report(1).findings
    read = sum(len(image.frames) for scan in findings.scans for image in scan.images)
    assert positions.count("<line") == read > 4

    page.get_by_role("button", name="Release revision 1").click()
    expect(page.get_by_role("status")).to_have_text("Revision 1 is queued for ehr.")
    site.work()
    assert (len(site.ehr.transactions), site.study(1).revisions[0].reviewer) == (1, "admin")

    page.reload()
    page.get_by_label("Gene found by testing").fill("abca4")
    page.get_by_role("button", name="Record").click()
    expect(page.get_by_text("It had rank 1")).to_be_visible()
    for path in (
        "/accuracy",
        "/status",
        "/status/model",
        "/audit",
        "/accounts",
        "/password",
        "/idle",
        "/none",
    ):
        page.goto(console.url + path)
        check_layout(page)

    (site.study(2).revisions[0].folder / "report.json").write_text(REPORTS["everything"].model_dump_json())
    for path in ("/studies/2", "/studies/3"):
        page.goto(console.url + path)
        check_layout(page)

    page.goto(f"{console.url}/studies/1")
    sent = {uid: site.pacs.files.pop(uid) for uid in list(site.pacs.files)}
    page.get_by_text("Resend…").press("Enter")
    page.get_by_role("button", name="Resend revision 1").click()
    expect(page.get_by_role("status")).to_contain_text("pacs is queued")
    site.work()
    assert len(site.pacs.files) == 2
    assert site.pacs.files.items() <= sent.items()

    page.get_by_text("Retract…").click()
    page.get_by_role("button", name="Retract the study").click()
    expect(page.get_by_text("This report was withdrawn")).to_be_visible()
    site.work()
    assert {each["status"] for each in site.ehr.resources("DiagnosticReport")} == {"entered-in-error"}

    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_role("heading", name="Log in")).to_be_visible()
    page.go_back()
    expect(page.get_by_role("heading", name="Log in")).to_be_visible()


def test_the_demonstration_shows_a_trend_and_a_held_study(page, tmp_path):
    command = [*RETINODE, "demo", "--keep-running", "--out", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            printed = "".join(iter(lambda: (line := demo.stdout.readline()) * ("Ctrl-C" not in line), ""))
            url, password = re.search(r"console is at (\S+).*Password: (\S+)", printed, re.DOTALL).groups()
            log_in(page, url, "demo", password)

            def is_finished():
                text = page.request.get(url).text()
                return "<b>1</b> held" in text and "<b>0</b> in progress" in text

            eventually(is_finished, 200)
            page.reload()
            expect(page.locator("tbody tr").first).to_contain_text("Not in the EHR")
            page.get_by_role("link", name="MacTel trend").first.click()
            expect(page.locator("svg.trend circle")).to_have_count(6)
            check_layout(page)
        finally:
            demo.send_signal(signal.SIGINT)
    assert demo.returncode == 0
