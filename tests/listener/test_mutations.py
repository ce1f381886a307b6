"""The short form of benchmarks/mutations.py."""

import sys

import pytest

from tests.support.outside import require_tool

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on memory")


@pytest.fixture
def mutations():
    from benchmarks import mutations

    require_tool("dcmconv")
    return mutations


def test_damaged_files_give_no_crash_no_hang_and_no_number_from_bad_pixels(mutations):
    tally = mutations.run(mutations.file_cases, range(150))
    assert tally.faults == []
    assert {"left out by its header", "not analysed", "analysed"} <= set(tally.outcomes)


def test_damaged_associations_leave_the_listener_and_its_spool_sound(mutations):
    tally = mutations.run(mutations.association_cases, range(300))
    assert tally.faults == []
    assert set(tally.outcomes) == {"released", "rejected", "aborted", "closed"}
