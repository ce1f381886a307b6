"""The objects that are derived from a stored revision as it is sent."""

import pytest

from retinode.reporting.delivery.objects import decoded, report_files, retraction_files
from retinode.reporting.render import render
from retinode.reporting.report import MANUFACTURER, Format, Outgoing
from tests.support.dicom_validators import dciodvfy_errors, dicom_errors, dsrdump_errors
from tests.support.reports import REPORTS, build_report
from tests.support.scripted_dicom import at

OLDER_CLASSES = ("comprehensive", "enhanced")


@pytest.fixture(scope="module")
def revisions():
    first = REPORTS["everything"]
    later = {"revision": 2, "uids": build_report(supersedes=first).uids, "predecessor": first.uids}
    second = first.model_copy(update=later)
    return [Outgoing(report, render(report)) for report in (first, second)]


def sr(outgoing, sr_class):
    return report_files(at(104, sr_class=sr_class), outgoing)["sr"]


def test_each_older_sr_class_is_valid(revisions, tmp_path):
    for sr_class in OLDER_CLASSES:
        (tmp_path / sr_class).write_bytes(sr(revisions[1], sr_class))
    assert dicom_errors(sorted(tmp_path.iterdir())) == []


def test_each_class_is_its_own_object_with_the_same_content_and_a_predecessor_that_exists(revisions):
    assert sr(revisions[1], "comprehensive-3d") == revisions[1].files[Format.SR]
    stored = decoded(revisions[1].files[Format.SR])
    uids = {stored.SOPInstanceUID}
    for sr_class in OLDER_CLASSES:
        first, second = (decoded(sr(each, sr_class)) for each in revisions)
        [earlier] = second.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0].ReferencedSOPSequence
        assert earlier.ReferencedSOPClassUID == first.SOPClassUID == first.file_meta.MediaStorageSOPClassUID
        assert earlier.ReferencedSOPInstanceUID == first.SOPInstanceUID
        assert second.ContentSequence == stored.ContentSequence
        assert sr(revisions[1], sr_class) == sr(revisions[1], sr_class)
        uids.add(second.file_meta.MediaStorageSOPInstanceUID)
    assert len(uids) == 3


def test_a_rejection_note_is_valid_repeatable_and_for_its_own_revision(revisions, tmp_path):
    first, second = (retraction_files(at(104), each)["note"] for each in revisions)
    assert first == retraction_files(at(104), revisions[0])["note"]
    (path := tmp_path / "note.dcm").write_bytes(first)
    assert dciodvfy_errors(path) == []
    assert set(dsrdump_errors(path)) <= {"W: Check for template constraints not yet supported"}
    note, report = decoded(first), revisions[0].report
    assert note.SOPInstanceUID != decoded(second).SOPInstanceUID
    assert (note.ConceptNameCodeSequence[0].CodeValue, note.Manufacturer) == ("113037", MANUFACTURER)
    assert (note.PatientID, note.StudyInstanceUID) == (report.patient.id, report.study.uid)
    rejected = {each.value for each in note.iterall() if each.keyword == "ReferencedSOPInstanceUID"}
    assert rejected == {report.uids.sr, report.uids.pdf}
