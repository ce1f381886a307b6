"""Each limit of docs/limits.md, at its edge and beyond, and peers that would keep others out."""

import re
import select
import struct
import zlib
from contextlib import ExitStack, suppress
from io import BytesIO
from pkgutil import resolve_name

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset, uid
from pynetdicom.dsutils import encode

from retinode.identity import Patient, Study
from retinode.imaging.phantoms import Phantom, make_study, save_study
from retinode.listener import arrivals, header, places, server
from retinode.listener.association import MAX_MESSAGE_BYTES
from retinode.listener.connection import MAX_PDU_BYTES, STEP_BYTES
from retinode.peers.dicom import VERIFICATION
from retinode.store import intake
from tests.support import wire
from tests.support.instances import instance
from tests.support.listening import started
from tests.support.outside import ROOT
from tests.support.running_node import storescu
from tests.support.spooled import incoming, stored

LIMITS = {
    "PDU": "listener.connection:MAX_PDU_BYTES",
    "Association request, command or Storage Commitment result": "listener.association:MAX_MESSAGE_BYTES",
    "Associations": "listener.server:MAX_ASSOCIATIONS",
    "Connections with no association yet": "listener.places:MAX_UNASSOCIATED",
    "Object": "listener.arrivals:MAX_OBJECT_BYTES",
    "Deflated object, once inflated": "imaging.scans:MAX_INSTANCE_BYTES",
    "Frames in an object": "listener.header:MAX_FRAMES",
    "Sequences within sequences": "listener.header:MAX_NESTING",
    "Elements and items before the pixels": "listener.header:MAX_ELEMENTS",
    "Images in a study": "store.intake:MAX_IMAGES_PER_STUDY",
    "Least data that counts as progress": "listener.connection:STEP_BYTES",
    "Pause after which a wanted place is lost": "listener.places:GRACE_SECONDS",
    "Wait for the database": "listener.storage:DATABASE_SECONDS",
    "Wait for senders at a stop": "listener.places:DRAIN_SECONDS",
    "Rows or columns": "imaging.pixels:MAX_SIDE",
    "Decoded pixels of an object": "imaging.scans:MAX_INSTANCE_BYTES",
    "Files in a zip file": "imaging.media:MAX_ZIP_ENTRIES",
    "Zip file, once unpacked": "imaging.media:MAX_ZIP_BYTES",
    "CSV file or workbook": "sheets:MAX_BYTES",
}
UNITS = {"": 1, "s": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
ECHO = wire.command(0x30, 0x101, VERIFICATION)
ITEM, END_OF_ITEM, END_OF_SEQUENCE = (struct.pack("<HH", 0xFFFE, n) for n in (0xE000, 0xE00D, 0xE0DD))
UNDEFINED, EMPTY = b"\xff" * 4, bytes(4)


@pytest.fixture(scope="module")
def listener(tmp_path_factory):
    with started(tmp_path_factory.mktemp("listener"), idle_timeout_seconds=600) as listener:
        yield listener


def test_the_stated_limits_are_the_codes():
    page = (ROOT / "docs" / "limits.md").read_text(encoding="utf-8")
    rows = re.findall(r"(?m)^\| ([^|]+) \| ([\d,]+) ?(\w*) \|", page)
    stated = {name: int(number.replace(",", "")) * UNITS[unit] for name, number, unit in rows}
    assert stated == {name: resolve_name(f"retinode.{place}") for name, place in LIMITS.items()}


def private_sequence(items):
    return b"\x99\x00\x00\x10SQ\0\0" + UNDEFINED + items + END_OF_SEQUENCE + EMPTY


def nested(depth):
    return private_sequence(ITEM + UNDEFINED + nested(depth - 1) + END_OF_ITEM + EMPTY) if depth else b""


def refusal(listener, image, tail=b"", **proposal):
    """The reason, or None if it was kept."""
    content = encode(image, False, True) + tail
    if proposal:
        content = zlib.compress(content, wbits=-zlib.MAX_WBITS)
    response = wire.store(listener.port, image, content, **proposal)
    assert (response.Status, len(stored(listener, image)), incoming(listener)) in (
        (0, 1, []),
        (0xC000, 0, []),
    )
    return response.get("ErrorComment")


def test_frames_and_nesting_are_taken_up_to_their_limits(listener):
    assert not refusal(listener, instance(NumberOfFrames=header.MAX_FRAMES))
    assert "10000 frames" in refusal(listener, instance(NumberOfFrames=header.MAX_FRAMES + 1))
    assert not refusal(listener, instance(), nested(header.MAX_NESTING))
    assert "nested" in refusal(listener, instance(), nested(header.MAX_NESTING + 1))


def test_a_header_of_endless_items_is_refused(listener):
    assert "elements" in refusal(listener, instance(), private_sequence((ITEM + EMPTY) * header.MAX_ELEMENTS))


def test_a_deflated_object_is_measured_without_being_held(listener, monkeypatch):
    monkeypatch.setattr(header, "MAX_INSTANCE_BYTES", 2**20)
    deflated = {"syntax": uid.DeflatedExplicitVRLittleEndian}
    assert not refusal(listener, instance(2**20 - 1000), **deflated)
    assert "inflates" in refusal(listener, instance(2**20), **deflated)
    assert "inflates" in refusal(listener, instance(), b"\xe0\x7f\x10\0OB\0\0" + bytes(2**20), **deflated)


def test_an_object_past_the_limit_is_refused_and_the_association_goes_on(listener, monkeypatch):
    large, small = instance(300_000), instance(100_000)
    monkeypatch.setattr(arrivals, "MAX_OBJECT_BYTES", len(encode(small, False, True)))
    with wire.open_association(listener.port) as peer:
        peer.sendall(b"".join(wire.store_pdus(large) + wire.store_pdus(small)))
        assert "larger" in wire.read_response(peer).ErrorComment
        assert wire.read_response(peer).Status == 0
    assert stored(listener, large) == incoming(listener) == []


def test_a_full_study_takes_only_resends(listener, monkeypatch):
    monkeypatch.setattr(intake, "MAX_IMAGES_PER_STUDY", 2)
    first, second, third = (instance(StudyInstanceUID="2.25.7") for _ in range(3))
    assert not any(refusal(listener, image) for image in (first, second, first))
    assert "2 images" in refusal(listener, third)
    third.PatientID = "ANOTHER"
    assert "2 images" in refusal(listener, third)


def test_damage_in_a_header_does_not_lose_the_image(listener):
    image = instance(ReferencedStudySequence=[Dataset()])
    image.ReferencedStudySequence[0].ReferencedSOPInstanceUID = "2.25"
    content = encode(image, False, True).replace(b"UI\4\0002.25", b"UI\xff\x7f2.25")
    assert b"\xff\x7f2.25" in content
    assert wire.store(listener.port, image, content + b"junk at the end").Status == 0


@given(
    syntax=st.sampled_from([uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian]),
    is_undefined=st.booleans(),
    is_mislabelled=st.booleans(),
    name=st.text(st.characters(categories=["L"]), max_size=20),
)
def test_a_header_names_whom_it_was_written_for(syntax, is_undefined, is_mislabelled, name):
    other = Dataset()
    other.PatientID, other.is_undefined_length_sequence_item = "OTHER", is_undefined
    image = instance(SpecificCharacterSet="ISO_IR 192", PatientName=name, OtherPatientIDsSequence=[other] * 2)
    image["OtherPatientIDsSequence"].is_undefined_length = is_undefined
    is_implicit = syntax.is_implicit_VR != (is_mislabelled and syntax.is_little_endian)
    found = header.read_header(BytesIO(encode(image, is_implicit, syntax.is_little_endian)), syntax)
    assert Patient.from_header(found, "") == Patient.from_header(image, "")
    assert Study.from_header(found) == Study.from_header(image)


def is_dropped(peer):
    return wire.read_pdu(peer)[0] in (wire.ABORTED, None)


def test_an_overlong_pdu_or_command_is_dropped_without_waiting(listener):
    with wire.connect(listener.port) as peer:
        peer.sendall(struct.pack(">BxL", 1, MAX_MESSAGE_BYTES + 1))
        assert is_dropped(peer)
    for content in (
        struct.pack(">BxL", wire.DATA, MAX_PDU_BYTES + 1),
        struct.pack(">BxL", wire.DATA, 2**32 - 1),
        wire.data_pdu(bytes(MAX_MESSAGE_BYTES + 1), is_command=True),
    ):
        with wire.open_association(listener.port) as peer:
            peer.sendall(content)
            assert is_dropped(peer)


def test_the_longest_pdu_is_taken_and_a_peers_own_limit_is_kept(listener):
    with wire.open_association(listener.port, longest_pdu=40) as peer:
        peer.sendall(b"".join(wire.store_pdus(instance(MAX_PDU_BYTES), size=MAX_PDU_BYTES - 6)))
        peer.sendall(wire.RELEASE)
        *response, release = iter(lambda: wire.read_pdu(peer), (None, None))
    assert (max(len(content) for _, content in response), release[0]) == (40, wire.RELEASED)


def drips_until_dropped(peer, drops):
    with suppress(ConnectionError):
        for drop in drops:
            peer.sendall(drop)
            if select.select([peer], [], [], 0.05)[0]:
                break
        else:
            return False
    return is_dropped(peer)


def test_idle_and_dripping_peers_time_out(tmp_path):
    with started(tmp_path, idle_timeout_seconds=1) as listener, ExitStack() as peers:
        idle, dripping = (peers.enter_context(wire.open_association(listener.port)) for _ in range(2))
        assert drips_until_dropped(dripping, wire.store_pdus(instance(1000), size=2))  # each a whole PDU
        assert is_dropped(idle)
        unassociated = peers.enter_context(wire.connect(listener.port))
        assert drips_until_dropped(unassociated, [bytes([byte]) for byte in wire.association_request()[:-1]])
        assert incoming(listener) == []


def test_a_slow_but_steady_sender_is_waited_for(tmp_path):
    with started(tmp_path, idle_timeout_seconds=1) as listener, wire.open_association(listener.port) as peer:
        *pdus, last = wire.store_pdus(instance(30 * STEP_BYTES), size=STEP_BYTES)
        assert not drips_until_dropped(peer, pdus)
        peer.sendall(last)
        assert wire.read_response(peer).Status == 0


def test_a_study_gets_through_stalled_and_silent_peers_in_every_place(listener, tmp_path, monkeypatch):
    monkeypatch.setattr(places, "GRACE_SECONDS", 0.2)
    study = make_study(Phantom(seed=0), lines=2, columns=64, eyes=["R"])
    stalls = [b"", ECHO, b"\4\0\0", b"".join(wire.store_pdus(instance(2**17)))[:-10]]
    with ExitStack() as peers:
        for number in range(server.MAX_ASSOCIATIONS):
            peers.enter_context(wire.open_association(listener.port)).sendall(stalls[number % 4])
        silent = [
            peers.enter_context(wire.connect(listener.port)) for _ in range(places.MAX_UNASSOCIATED + 1)
        ]
        assert is_dropped(silent[0])
        storescu(listener.port, save_study(study, tmp_path))
    assert all(stored(listener, image) for image in study.values())


def test_a_sender_is_told_to_come_back_while_every_place_is_busy(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "MAX_ASSOCIATIONS", 1)
    monkeypatch.setattr(places, "GRACE_SECONDS", 1)
    command, *pdus, last = wire.store_pdus(instance(400 * STEP_BYTES), size=STEP_BYTES)
    with started(tmp_path) as listener, wire.open_association(listener.port) as busy:
        busy.sendall(command)
        with wire.connect(listener.port) as late:
            late.sendall(wire.association_request())
            while not select.select([late], [], [], 0.05)[0]:
                busy.sendall(pdus.pop(0))
            assert wire.read_pdu(late) == (wire.REJECTED, bytes([0, 2, 3, 2]))
        busy.sendall(last)
        assert wire.read_response(busy).Status == 0
