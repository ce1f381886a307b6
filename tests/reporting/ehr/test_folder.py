import errno
import json
import os
import re
import shutil
from pathlib import Path

import pytest

from retinode.errors import HoldError, PassingFaultError, UnconfirmedError
from retinode.reporting.delivery import deliver, probe, retract
from retinode.settings.folder import FolderDestination
from tests.support.deliveries import PDF, Delivery, outgoing
from tests.support.reports import PATIENT, REPORTS, build_report

FULL = REPORTS["full"]


@pytest.fixture
def share(tmp_path):
    (tmp_path / "share").mkdir()
    return FolderDestination(name="share", kind="folder", path=tmp_path / "share")


def visible(share):
    return sorted(share.path.glob("[!.]*"))


def index(folder):
    return json.loads((folder / "index.json").read_bytes())


def test_each_revision_appears_once_with_the_chosen_files(share):
    later = build_report(supersedes=FULL)
    probe(share)
    for _ in range(2):
        deliver(share, outgoing(FULL))
        deliver(share.model_copy(update={"files": {"fhir"}}), outgoing(later, "reviewer", replaces=FULL))
    first, second = sorted(share.path.iterdir())
    assert {file.name for file in first.iterdir()} == {"index.json", "report.pdf", "findings.json"}
    assert {file.name for file in second.iterdir()} == {"index.json", "report.fhir.json"}
    assert (first / "report.pdf").read_bytes() == PDF
    expected = {"status": "preliminary", "reviewer": "reviewer", "replaces": first.name, "revision": 2}
    assert index(second).items() >= expected.items()


def test_names_and_ids_arrive_intact_and_never_become_paths(share):
    ids = ["../../x", "a/b", "A/B", "|^~\\&<,$", "山田", "CON", "x" * 300]
    for awkward in ids:
        deliver(share, outgoing(build_report(PATIENT.model_copy(update={"id": awkward, "name": awkward}))))
    assert list(share.path.parent.iterdir()) == [share.path]
    assert all(re.fullmatch(r"2026-03-14_[0-9a-f]{16}_r1_\d{6}", folder.name) for folder in visible(share))
    patients = [index(folder)["patient"] for folder in visible(share)]
    assert sorted((each["id"], each["name"]) for each in patients) == sorted(zip(ids, ids, strict=True))


def test_a_missing_folder_is_waited_for_and_never_created(share):
    delivery = Delivery(FULL)
    share.path.rmdir()
    for action in (probe, delivery.attempt):
        with pytest.raises(PassingFaultError, match="mount its share"):
            action(share)
    share.path.mkdir()
    delivery.attempt(share)
    assert len(visible(share)) == 1


@pytest.mark.parametrize(
    ("call", "number", "kind"),
    [
        ((os, "fsync"), errno.ENOSPC, PassingFaultError),
        ((os, "fsync"), errno.ETIMEDOUT, PassingFaultError),
        ((Path, "rename"), errno.EIO, PassingFaultError),
        ((Path, "mkdir"), errno.EACCES, HoldError),
    ],
)
def test_a_failed_write_shows_nothing_and_a_retry_leaves_nothing_behind(
    share, monkeypatch, call, number, kind
):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    delivery = Delivery(FULL)
    with monkeypatch.context() as patched:
        patched.setattr(*call, fail)
        with pytest.raises(kind, match=os.strerror(number)):
            delivery.attempt(share)
    assert visible(share) == []
    assert any(share.path.iterdir()) == delivery.in_doubt
    delivery.attempt(share)
    assert len(list(share.path.iterdir())) == len(visible(share)) == 1


def test_a_report_collected_before_the_node_recorded_it_is_not_written_again(share):
    delivery = Delivery(FULL)
    delivery.attempt(share)
    delivery.attempt(share)
    shutil.rmtree(*visible(share))
    with pytest.raises(UnconfirmedError):
        delivery.attempt(share)
    assert visible(share) == []


def test_a_retraction_leaves_a_notice_and_only_others_files(share):
    deliver(share, outgoing(FULL))
    (folder,) = visible(share)
    (folder / "notes.txt").touch()
    for _ in range(2):
        retract(share, outgoing(FULL))
    _, notice = visible(share)
    assert [file.name for file in folder.iterdir()] == ["notes.txt"]
    assert index(notice).items() >= {"status": "withdrawn", "withdraws": folder.name}.items()
    with pytest.raises(HoldError, match="withdrawn"):
        deliver(share, outgoing(FULL))
