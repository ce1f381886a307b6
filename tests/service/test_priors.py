"""Earlier visits and split visits: those that the node holds, and those fetched from real archives."""

import socket
from datetime import date
from functools import cache
from io import BytesIO

import pytest
from pypdf import PdfReader

from retinode.errors import RetinodeError
from retinode.identity import Patient
from retinode.imaging.phantoms import Phantom, make_study, save_study
from retinode.reporting import codes
from retinode.reporting.report import Report
from retinode.service import actions
from retinode.service.stand_ins import ehr_stand_in, pacs_stand_in
from retinode.settings.priors import PriorsSettings
from tests.support.dcmqrscp import dcmqrscp
from tests.support.instances import arrive, changed
from tests.support.orthanc import orthanc
from tests.support.outside import free_port
from tests.support.running_node import running_node, storescu
from tests.support.site import states


@cache
def faf(year):
    phantom = Phantom(0, "ABCA4", visit=year)
    return make_study(phantom, eyes="R", modalities=["faf"], date=date(year, 1, 15))["faf_R"]


@cache
def raster(year):
    phantom = Phantom(0, mactel_severity=(year - 2020) * 1.2 + 0.5, visit=year)
    return make_study(phantom, eyes="R", modalities=["oct"], columns=384, date=date(year, 1, 15))["oct_R"]


def years(report):
    return [visit.date.year for visit in report.findings.earlier_visits]


def events(site, number):
    return {entry.event: entry.detail for entry in site.study(number).journal}


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """For a study of 2024: two priors, one too old, one later, and two of others with a like identity."""
    images = {year: faf(year) for year in (2010, 2020, 2022, 2024, 2025)}
    images["born later"] = changed(faf(2023), PatientBirthDate="20010101")
    images["elsewhere"] = changed(faf(2021), IssuerOfPatientID="ELSEWHERE")
    return save_study(images, tmp_path_factory.mktemp("history"))


@pytest.fixture(scope="module")
def archive(tmp_path_factory, history):
    port = free_port()
    with orthanc(tmp_path_factory.mktemp("orthanc"), dicomweb=True, node_port=port) as pacs:
        for file in history:
            pacs.upload(file)
        yield pacs, port


def use_source(site, source, **priors):
    source = source.model_copy(update={"name": "archive", "objects": frozenset()})
    others = (each for each in site.settings.destinations if each.name != "archive")
    site.configure(destinations=(*others, source), priors=PriorsSettings(source="archive", **priors))


@pytest.mark.parametrize("method", ["get", "wado"])
def test_priors_are_this_patients_and_earlier_and_start_no_report_until_sent_live(site, archive, method):
    pacs, _ = archive
    use_source(site, pacs.destination if method == "get" else pacs.web_destination)
    study = site.work(faf(2024))
    assert states(study) == [{"pacs": "sent", "ehr": "waiting"}]
    assert (years(site.report(1)), site.report(1).findings.genes.visits) == ([2020, 2022], 3)
    assert "another issuer, ID or birth date: 2." in events(site, 1)["priors fetched"]
    prior = site.study(faf(2022).StudyInstanceUID)
    assert (prior.origin, prior.status, len(site.srs)) == ("prior", "fetched", 1)
    with pytest.raises(RetinodeError, match="only fetched"):
        actions.rerun(site.store, prior.uid)

    site.work(faf(2022))
    assert (site.study(prior.id).origin, years(site.report(prior.id))) == ("live", [2020])
    assert (len(site.study(1).revisions), len(site.srs)) == (1, 2)


@pytest.mark.parametrize("program", ["Orthanc", "dcmqrscp"])
def test_priors_come_by_c_move_to_a_running_node(tmp_path, archive, history, program):
    pacs, port = archive
    with dcmqrscp(tmp_path / "archive", history, move_to=("RETINODE_PRIOR", port)) as dcmtk:
        source = (pacs.destination if program == "Orthanc" else dcmtk).model_copy(
            update={"objects": frozenset()}
        )
        priors = {"source": "pacs", "method": "move"}
        with running_node(tmp_path, listener={"port": port}, destinations=[source], priors=priors) as node:
            assert storescu(port, history[:1], route="RETINODE_PRIOR", check=False).returncode != 0
            node.send([file for file in history if file.stem == "2024"])
            [revision] = node.wait_for("reported")["revisions"]
    report = Report.model_validate_json((node.data_dir / revision["folder"] / "report.json").read_text())
    assert (years(report), report.findings.history_is_incomplete) == ([2020, 2022], False)
    assert len(list(node.data_dir.glob("spool/studies/*/*/*.dcm"))) == 3


def test_only_the_latest_visits_are_fetched_and_none_without_an_issuer(site, archive):
    use_source(site, archive[0].destination, max_visits=1)
    site.configure(issuer="")
    site.work(faf(2024))
    assert (years(site.report(1)), "priors fetched" in events(site, 1)) == ([], False)
    site.configure(issuer="HOSPITAL")
    actions.rerun(site.store, "1")
    site.work()
    assert (years(site.report(1)), len(list(site.store.spool.root.glob("studies/*/*/*.dcm")))) == ([2022], 2)


def test_a_pacs_that_is_down_delays_a_report_only_so_long_and_its_return_revises_it(site, archive):
    down = archive[0].destination.model_copy(update={"port": free_port()})
    use_source(site, down)
    assert "being fetched" in site.work(faf(2024)).reason
    use_source(site, down, wait_seconds=0)
    site.work()
    assert (site.report(1).findings.history_is_incomplete, len(site.srs)) == (True, 1)
    use_source(site, archive[0].destination, wait_seconds=0)
    site.work()
    assert (site.report(1).findings.history_is_incomplete, years(site.report(1))) == (False, [2020, 2022])


def test_a_pacs_that_hangs_stalls_no_other_study(tmp_path):
    undated = changed(faf(2020), StudyDate="", PatientID="OTHER")  # it can have no priors
    files = save_study({"first": faf(2024), "second": undated}, tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        source = {"name": "pacs", "kind": "dicom", "host": "127.0.0.1", "port": silent.getsockname()[1]}
        source |= {"ae_title": "PACS", "timeout_seconds": 600, "objects": []}
        with running_node(tmp_path, destinations=[source], priors={"source": "pacs"}) as node:
            node.send(files[:1])
            with silent.accept()[0]:
                node.send(files[1:])
                assert node.wait_for("reported")["patient_id"] == "OTHER"
                assert "being fetched" in node.wait_for("queued")["reason"]
                silent.close()


def test_a_prior_that_pacs_has_since_moved_to_another_patient_is_no_longer_used(site, tmp_path, history):
    for number, (year, held) in enumerate([(2024, ["2020", "2022"]), (2025, ["2020"])]):
        with dcmqrscp(
            tmp_path / f"archive-{number}", [each for each in history if each.stem in held]
        ) as source:
            use_source(site, source)
            study = site.work(faf(year))
    assert years(site.report(study.id)) == [2020, 2024]


def test_an_image_without_a_route_is_refused_unless_it_was_asked_for(site):
    with pytest.raises(RetinodeError, match="not asked"):
        arrive(
            site.store, site.settings.model_copy(update={"routes": {"X": frozenset()}}), faf(2020), called="X"
        )


def test_without_a_source_held_visits_give_a_trend_and_are_not_used_for_genes(site):
    site.work(faf(2020), called="RETINODE_IRD")
    study = site.work(faf(2022), called="RETINODE_IRD")
    assert (years(site.report(study.id)), site.report(study.id).findings.genes.visits) == ([], 1)


@pytest.mark.parametrize("remedy", ["retract", "correct"])
def test_a_visit_that_leaves_its_patient_leaves_their_trend(site, remedy):
    site.work(raster(2020), raster(2022), called="RETINODE_MACTEL")
    assert (years(site.report(2)), len(site.study(2).revisions)) == ([2020], 1)
    if remedy == "retract":
        actions.retract(site.store, "1", "Operator")
    site.work(*[changed(raster(2020), PatientID="OTHER")] * (remedy == "correct"), called="RETINODE_MACTEL")
    assert (years(site.report(2)), len(site.study(2).revisions)) == ([], 2)


def test_an_earlier_visit_does_not_bring_a_report_out_of_shadow(site):
    site.configure(shadow=True)
    site.work(raster(2022), called="RETINODE_MACTEL")
    site.configure(shadow=False)
    site.work(raster(2020), called="RETINODE_MACTEL")
    assert (years(site.report(1)), site.study(1).status) == ([2020], "shadow")
    assert [each.StudyInstanceUID for each in site.srs] == [raster(2020).StudyInstanceUID]


def test_three_visits_sent_out_of_order_end_with_the_right_trend_in_pdf_sr_and_fhir(tmp_path):
    files = dict(
        zip((2024, 2020, 2022), save_study({y: raster(y) for y in (2024, 2020, 2022)}, tmp_path), strict=True)
    )
    latest = raster(2024).StudyInstanceUID
    with (
        pacs_stand_in() as pacs,
        ehr_stand_in([Patient.from_header(raster(2024), "HOSPITAL")]) as ehr,
        running_node(tmp_path, destinations=[pacs.destination, ehr.destination]) as node,
    ):
        severity = {}
        for count, (year, file) in enumerate(files.items(), start=1):
            node.send([file], route="RETINODE_MACTEL")
            [first, *_] = node.wait_for("sent", uid=raster(year).StudyInstanceUID)["revisions"]
            stored = (node.data_dir / first["folder"] / "report.json").read_text()
            severity[year] = Report.model_validate_json(stored).findings.mactel.R.severity
            node.wait_for("sent", uid=latest, revisions=count)
    assert severity[2020] < severity[2022] < severity[2024]
    expected = {
        codes.MACTEL_CHANGE.code: severity[2024] - severity[2020],
        codes.MACTEL_LAST_CHANGE.code: severity[2024] - severity[2022],
        codes.MACTEL_RATE.code: (severity[2024] - severity[2020]) / 4,
    }
    document, sr = [each for each in pacs.instances if each.StudyInstanceUID == latest][-2:]

    def measurements(item):
        for child in item.get("ContentSequence", ()):
            if child.ValueType == "NUM":
                yield (
                    child.ConceptNameCodeSequence[0].CodeValue,
                    float(child.MeasuredValueSequence[0].NumericValue),
                )
            yield from measurements(child)

    in_sr = dict(measurements(sr))
    in_fhir = {
        component["code"]["coding"][0]["code"]: component.get("valueQuantity", {}).get("value")
        for observation in ehr.resources("Observation")
        if observation["effectiveDateTime"].startswith("2024")
        for component in observation.get("component", ())
    }
    for found in (in_sr, in_fhir):
        assert {code: found[code] for code in expected} == pytest.approx(expected, abs=0.11)
    text = " ".join(page.extract_text() for page in PdfReader(BytesIO(document.EncapsulatedDocument)).pages)
    assert all(f"{year}-01-15" in text for year in files)
    assert f"{severity[2024] - severity[2020]:+.1f}" in text
    assert len(ehr.resources("DiagnosticReport")) == 3


def test_a_visit_split_into_two_studies_has_one_report_on_both(site, right, left):
    site.change("ehr", release="auto")
    site.work(right)
    second = site.work(changed(left, StudyInstanceUID="2.25.2"))
    assert (second.status, second.revisions, "study 1" in second.reason) == ("merged", (), True)
    assert {scan.eye for scan in site.report(1).findings.scans} == {"R", "L"}
    assert {each.StudyInstanceUID for each in site.srs} == {right.StudyInstanceUID}
    assert len(site.ehr.resources("DiagnosticReport")) == 1

    actions.retract(site.store, "1", "Operator")
    assert (site.work().status, [scan.eye for scan in site.report(2).findings.scans]) == ("sent", ["L"])


def test_where_both_parts_of_a_visit_were_reported_the_second_report_is_withdrawn(site, right, left):
    site.work(right)
    assert (
        site.work(changed(left, StudyInstanceUID="2.25.2", PatientBirthDate="20010101")).status == "waiting"
    )
    second = site.work(changed(left, StudyInstanceUID="2.25.2"))
    assert (second.status, states(second)[0]["-pacs"]) == ("merged", "sent")
    assert {scan.eye for scan in site.report(1).findings.scans} == {"R", "L"}


def test_a_report_is_revised_when_a_later_search_finds_its_prior_gone(site, tmp_path):
    with orthanc(tmp_path / "orthanc") as pacs:
        pacs.upload(*save_study({"prior": faf(2020)}, tmp_path / "files"))
        use_source(site, pacs.destination)
        site.work(faf(2022))
        assert years(site.report(1)) == [2020]
        pacs.http.delete(f"/studies/{pacs.get('/studies').json()[0]}").raise_for_status()

        site.work(faf(2024))

    assert years(site.report(1)) == []


def test_a_prior_that_also_holds_another_patients_image_is_not_used(site, tmp_path):
    stranger = changed(faf(2020), SOPInstanceUID="2.999.1", PatientBirthDate="20010101")
    with orthanc(tmp_path / "orthanc") as pacs:
        for file in save_study({"own": faf(2020), "stranger": stranger}, tmp_path / "files"):
            pacs.upload(file)
        use_source(site, pacs.destination)

        site.work(faf(2024))

    assert years(site.report(1)) == []
