import json
from datetime import date, timedelta
from io import BytesIO
from threading import Event

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import encapsulate
from pynetdicom import evt

from retinode.errors import HoldError, PassingFaultError, RetinodeError
from retinode.peers.archive import fetch_study, find_studies
from retinode.peers.matches import Matches, Span, all_studies
from retinode.peers.query_retrieve import FIND, GET
from retinode.settings.pacs import DicomWebDestination
from tests.support.dcmqrscp import dcmqrscp
from tests.support.instances import instance
from tests.support.orthanc import orthanc
from tests.support.outside import free_port
from tests.support.scripted_dicom import at, receiver, scripted_dicom
from tests.support.scripted_http import response, scripted_http

OP, OPT = uid.OphthalmicPhotography8BitImageStorage, uid.OphthalmicTomographyImageStorage
IDS = ("A1", "a1", "A11", "A*", "A?", "*", "A\\1", "A,1", "A 1", "A%31", "A|^~&<$", "1", "患者1", "Пётр")
DAY, STUDY = date(2024, 2, 29), uid.generate_uid()
KINDS = ("destination", "web_destination")


def image(patient_id="P0001", day=DAY, time="093000", size=100, **attributes):
    header = {"SOPClassUID": OP, "Modality": "OP", "SpecificCharacterSet": "ISO_IR 192"}
    header |= {"PatientID": patient_id, "StudyDate": f"{day:%Y%m%d}", "StudyTime": time}
    return instance(size, **header | {"PatientBirthDate": "19700131"} | attributes)


def encoded(dataset):
    file = BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def uids(datasets):
    return sorted(dataset.SOPInstanceUID for dataset in datasets)


SCANS = [
    image(StudyInstanceUID=STUDY),
    image(size=300_000, StudyInstanceUID=STUDY, SOPClassUID=OPT, Modality="OPT"),
]
PDF = image(StudyInstanceUID=STUDY, SOPClassUID=uid.EncapsulatedPDFStorage, Modality="DOC")
EARLIER, ONLY_PDF = image(day=date(2020, 1, 1)), image("P2", SOPClassUID=PDF.SOPClassUID, Modality="DOC")
EVERYTHING = [*SCANS, PDF, EARLIER, ONLY_PDF, *map(image, IDS)]


@pytest.fixture(scope="module")
def node():
    with receiver([OP, OPT, PDF.SOPClassUID]) as running:
        yield running


@pytest.fixture(scope="module")
def sources(tmp_path_factory, node):
    folder, (port, _) = tmp_path_factory.mktemp("archives"), node
    files = [folder / f"{number}.dcm" for number in range(len(EVERYTHING))]
    with orthanc(folder / "orthanc", dicomweb=True, node_port=port, DefaultEncoding="Utf8") as pacs:
        for file, dataset in zip(files, EVERYTHING, strict=True):
            file.write_bytes(encoded(dataset))
            pacs.upload(file)
        with dcmqrscp(folder / "dcmtk", files, move_to=("RETINODE_PRIOR", port)) as dcmtk:
            yield {"orthanc": pacs.destination, "dicomweb": pacs.web_destination, "dcmtk": dcmtk, "": pacs}


@pytest.mark.parametrize("name", ["orthanc", "dicomweb", "dcmtk"])
def test_an_id_finds_its_own_patient_and_no_other(sources, name):
    for patient_id in IDS:
        assert [study.patient.id for study in find_studies(sources[name], patient_id=patient_id)] == [
            patient_id
        ]
    assert find_studies(sources[name], patient_id=" ") == find_studies(sources[name], patient_id="P*") == []


@pytest.mark.parametrize("name", ["orthanc", "dicomweb", "dcmtk"])
def test_studies_are_found_oldest_first_within_their_dates(sources, name):
    earlier, later = find_studies(sources[name], patient_id="P0001")
    assert (earlier.uid, later.uid, later.date) == (EARLIER.StudyInstanceUID, STUDY, DAY)
    assert (later.patient.name, later.patient.birth_date) == ("Sample^Patient", "19700131")
    assert later.modalities == (set() if name == "dcmtk" else {"OP", "OPT", "DOC"})
    assert find_studies(sources[name], dates=(earlier.date, DAY - timedelta(1))) == [earlier]


@pytest.mark.parametrize(("name", "method"), [("orthanc", "get"), ("dicomweb", "wado"), ("dcmtk", "get")])
def test_only_the_scans_are_fetched_as_files(sources, tmp_path, name, method):
    paths = list(fetch_study(sources[name], STUDY, method, tmp_path, ""))
    assert sorted(map(dcmread, paths), key=lambda scan: scan.Modality) == SCANS
    assert list(fetch_study(sources[name], ONLY_PDF.StudyInstanceUID, method, tmp_path, "")) == []
    assert sorted(tmp_path.iterdir()) == sorted(paths)
    with pytest.raises(HoldError):
        list(fetch_study(sources[name], "2.999.404", method, tmp_path, ""))


@pytest.mark.parametrize(("name", "method"), [("orthanc", "get"), ("dicomweb", "wado")])
def test_a_compressed_scan_comes_as_it_is_stored(sources, tmp_path, name, method):
    scan = image("P3", syntax=uid.JPEGLosslessSV1)
    scan.add_new("PixelData", "OB", encapsulate([b"no decoder can read this"]))
    sources[""].upload(encoded(scan))
    [fetched] = map(dcmread, fetch_study(sources[name], scan.StudyInstanceUID, method, tmp_path, ""))
    assert (fetched.file_meta.TransferSyntaxUID, fetched.PixelData) == (uid.JPEGLosslessSV1, scan.PixelData)


@pytest.mark.parametrize(("name", "method"), [("orthanc", "get"), ("dicomweb", "wado")])
def test_a_fetch_that_is_abandoned_leaves_only_what_was_handed_over(sources, tmp_path, name, method):
    fetch = fetch_study(sources[name], STUDY, method, tmp_path, "")
    first = next(fetch)
    fetch.close()
    assert list(tmp_path.iterdir()) == [first]


@pytest.mark.parametrize("name", ["orthanc", "dcmtk"])
def test_only_the_scans_are_moved(sources, node, tmp_path, name):
    _, received = node
    received.clear()
    assert list(fetch_study(sources[name], STUDY, "move", tmp_path, "RETINODE_PRIOR")) == []
    assert uids(received) == uids(SCANS)
    with pytest.raises(HoldError, match="knows STRANGER"):
        list(fetch_study(sources[name], STUDY, "move", tmp_path, "STRANGER"))


def test_failed_sub_operations_are_a_fault(tmp_path):
    files = [tmp_path / f"{number}.dcm" for number in range(2)]
    for file, scan in zip(files, SCANS, strict=True):
        file.write_bytes(encoded(scan))
    with (
        receiver([OP]) as (port, _),
        dcmqrscp(tmp_path / "pacs", files, move_to=("RETINODE_PRIOR", port)) as source,
        pytest.raises(PassingFaultError, match="failed to send 1 of 2"),
    ):
        list(fetch_study(source, STUDY, "move", tmp_path, "RETINODE_PRIOR"))


@pytest.mark.parametrize("study_uid", ["", "*", "1.2\\1.3", "..", "1.2/../1.3"])
def test_a_uid_that_could_mean_other_studies_is_never_asked_for(tmp_path, study_uid):
    with pytest.raises(HoldError, match="UID"):
        list(fetch_study(at(free_port()), study_uid, "get", tmp_path, ""))


def test_a_method_must_suit_its_source(tmp_path):
    with pytest.raises(RetinodeError, match='no method "wado"'):
        list(fetch_study(at(free_port()), STUDY, "wado", tmp_path, ""))


def test_a_pacs_that_limits_its_answers_loses_no_study_and_no_series(tmp_path):
    visits = [image(day=DAY - timedelta(number % 3), time=f"{8 + number:02}0000") for number in range(12)]
    series = [image("P4", date(2020, 1, 1), StudyInstanceUID=STUDY) for _ in range(4)]
    series += [image("P4", date(2020, 1, 1), StudyInstanceUID=STUDY, Modality="DOC") for _ in range(4)]
    with orthanc(tmp_path / "pacs", dicomweb=True, LimitFindResults=3) as pacs:
        for dataset in (*visits, *series, image("患者1", date(2019, 1, 1))):
            pacs.upload(encoded(dataset))
        for kind, method in zip(KINDS, ("get", "wado"), strict=True):
            source = getattr(pacs, kind)
            for query in ({"patient_id": "P0001"}, {"dates": (DAY - timedelta(5), DAY)}):
                found = find_studies(source, **query)
                assert {study.uid for study in found} == {visit.StudyInstanceUID for visit in visits}
            fetched = map(dcmread, fetch_study(source, STUDY, method, tmp_path, ""))
            assert set(uids(fetched)) >= set(uids(series[:4]))
            with pytest.raises(HoldError, match="UTF-8"):  # its default character set is Latin-1
                find_studies(source, patient_id="患者1")


@given(
    moments=st.lists(st.tuples(st.integers(0, 6), st.integers(0, 1439)), unique=True, max_size=25),
    limit=st.integers(2, 8),
    admits_it=st.booleans(),
)
def test_every_study_is_found_behind_any_limit(moments, limit, admits_it):
    studies = [image(day=DAY + timedelta(day), time=f"{at // 60:02}{at % 60:02}30") for day, at in moments]

    def within(value, key):
        first, _, last = key.partition("-")
        return not key or first <= value <= last

    def find(level, keys):
        found = [
            s for s in studies if all(within(s[key].value, keys[key]) for key in ("StudyDate", "StudyTime"))
        ]
        return Matches(found[:limit], admits_it and len(found) > limit)

    assert uids(all_studies("pacs", find, {}, Span())) == uids(studies)


@pytest.mark.parametrize("time", ["093000", ""], ids=["at one time", "with no time"])
def test_a_limit_that_cannot_be_got_round_is_a_fault(time):
    def find(event):
        for study in studies:
            yield 0xFF00, study
        yield 0xA700, None

    studies = [image(time=time) for _ in range(3)]
    with scripted_dicom([FIND], {evt.EVT_C_FIND: find}) as source, pytest.raises(HoldError, match="limit"):
        find_studies(source, patient_id="P0001")


def test_a_pacs_that_is_down_slow_refusing_or_cut_off_is_never_taken_to_have_no_studies():
    finished = Event()

    def cut_off(event):
        yield 0xFF00, image()
        event.assoc.abort()

    behaviours = {
        lambda _: finished.wait() and []: PassingFaultError,
        lambda _: [(0xA700, None)]: PassingFaultError,
        lambda _: [(0xA900, None)]: HoldError,
        cut_off: PassingFaultError,
    }
    for find, fault in behaviours.items():
        with scripted_dicom([FIND], {evt.EVT_C_FIND: find}, timeout_seconds=0.5) as source:
            with pytest.raises(fault):
                find_studies(source, patient_id="P0001")
            finished.set()
    with pytest.raises(PassingFaultError):
        find_studies(source, patient_id="P0001")


def test_a_pacs_that_lists_no_series_sends_the_whole_study(tmp_path):
    def get(event):
        assert event.identifier.QueryRetrieveLevel == "STUDY"
        yield 2
        yield from [(0xFF00, SCANS[0]), (0xFF00, PDF)]

    handlers = {evt.EVT_C_FIND: lambda _: [(0xC000, None)], evt.EVT_C_GET: get}
    with scripted_dicom([FIND, GET, OP, PDF.SOPClassUID], handlers) as source:
        assert uids(map(dcmread, fetch_study(source, STUDY, "get", tmp_path, ""))) == uids([SCANS[0], PDF])
        with pytest.raises(FileNotFoundError):
            list(fetch_study(source, STUDY, "get", tmp_path / "no such folder", ""))


PART = b"--b\r\nContent-Type: application/dicom\r\n\r\n" + encoded(SCANS[0]) + b"\r\n"
MULTIPART = {"Content-Type": 'multipart/related; type="application/dicom"; boundary="b"'}
WADO_FAULTS = {
    "cut short": (response(200, PART + PART[:-50], **MULTIPART), PassingFaultError, 1),
    "partial content": (response(206, PART + b"--b--", **MULTIPART), PassingFaultError, 0),
    "a login page": (response(200, b"<html>"), HoldError, 0),
    "busy": (response(503), PassingFaultError, 0),
}


def web(url):
    return DicomWebDestination(name="pacs", kind="dicomweb", url=url)


@pytest.mark.parametrize(("answer", "fault", "whole_files"), WADO_FAULTS.values(), ids=WADO_FAULTS)
def test_an_incomplete_wado_answer_is_a_fault_and_leaves_no_half_file(tmp_path, answer, fault, whole_files):
    with (
        scripted_http(lambda sent: [response(204) if "?" in sent.path else answer]) as (url, _),
        pytest.raises(fault),
    ):
        list(fetch_study(web(url), STUDY, "wado", tmp_path, ""))
    assert [dcmread(path) for path in tmp_path.iterdir()] == SCANS[:1] * whole_files


def test_a_server_that_decodes_queries_is_asked_for_the_exact_id_page_by_page():
    def page(sent):
        if "PatientID=%E6%82%A3%201&" not in sent.path or "StudyDate=" in sent.path:
            return [response(204)]
        offset = int(sent.path.rpartition("offset=")[2])
        return [
            response(
                200, json.dumps([Dataset.to_json_dict(s) for s in studies[offset : offset + 1]]).encode()
            )
        ]

    studies = [image("患 1") for _ in range(3)]
    with scripted_http(page) as (url, _):
        assert len(find_studies(web(url), patient_id="患 1")) == 3
