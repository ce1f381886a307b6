import errno
import os
import socket
import struct
import subprocess
from pathlib import Path

import pytest
from pydicom import Dataset, dcmread, uid
from pydicom.encaps import encapsulate
from pynetdicom import AE, _config
from pynetdicom.dsutils import encode
from pynetdicom.pdu_primitives import P_DATA
from pynetdicom.sop_class import StudyRootQueryRetrieveInformationModelFind

from retinode.errors import RetinodeError
from retinode.listener.arrivals import Received, read_arrival
from retinode.listener.server import listening
from retinode.listener.transfers import arriving_images
from retinode.peers.commitment import STORAGE_COMMITMENT, WELL_KNOWN_INSTANCE
from retinode.reporting.report import MANUFACTURER
from tests.support.instances import instance
from tests.support.listening import started
from tests.support.outside import eventually, require_tool
from tests.support.raw_sender import associated, fragments
from tests.support.running_node import storescu
from tests.support.spooled import incoming, stored


@pytest.fixture(scope="module")
def listener(tmp_path_factory):
    with started(tmp_path_factory.mktemp("listener"), allowed_callers=["PACS", "STORESCU"]) as listener:
        yield listener


def send(listener, image):
    with associated(listener.port, image) as association:
        return association.send_c_store(image)


def echo(listener, caller="PACS", called="RETINODE"):
    command = [require_tool("echoscu"), "-aet", caller, "-aec", called, "127.0.0.1", str(listener.port)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_dcmtk_sends_every_kind_of_object_and_each_is_kept_byte_for_byte(listener, tmp_path):
    classes = [
        uid.OphthalmicPhotography8BitImageStorage,
        uid.OphthalmicTomographyImageStorage,
        uid.RawDataStorage,
        uid.EncapsulatedPDFStorage,
        uid.SecondaryCaptureImageStorage,
        uid.CTImageStorage,
    ]
    images = [instance(300_000, SOPClassUID=sop_class) for sop_class in classes]
    for number, image in enumerate(images):
        image.save_as(tmp_path / str(number), enforce_file_format=True)
    storescu(listener.port, sorted(tmp_path.iterdir()))
    for image in images:
        [path] = stored(listener, image)
        assert path.read_bytes().endswith(encode(image, False, True))
        assert dcmread(path).file_meta.MediaStorageSOPClassUID == image.SOPClassUID
    assert incoming(listener) == []


def test_private_and_retired_classes_and_every_syntax_are_accepted(listener):
    syntaxes = [*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, uid.JPEG2000Lossless, uid.JPEG2000]
    syntaxes += [uid.RLELossless, uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian, uid.MPEG4HP41]
    images = [instance(syntax=syntax) for syntax in [*syntaxes, uid.DeflatedExplicitVRLittleEndian]]
    images += [instance(SOPClassUID=other) for other in ("2.999.1", "1.2.840.10008.5.1.4.1.1.6")]
    with associated(listener.port, *images) as association:
        assert {association.send_c_store(image).Status for image in images} == {0}
    for image in images:
        kept = dcmread(stored(listener, image)[0])
        assert (kept.file_meta.TransferSyntaxUID, kept.PatientID) == (
            image.file_meta.TransferSyntaxUID,
            "P0001",
        )


LOSSY, LOSSLESS, PLAIN = uid.JPEGBaseline8Bit, uid.JPEGLosslessSV1, uid.ExplicitVRLittleEndian
NEGOTIATIONS = {
    "a lossy file and the default": ([[LOSSY, PLAIN]], [LOSSY]),
    "a transcoder's menu": ([[LOSSY, uid.JPEG2000, LOSSLESS, PLAIN]], [LOSSLESS]),
    "lossless first": ([[PLAIN, LOSSY]], [PLAIN]),
    "another context for lossy files": ([[LOSSY], [LOSSY, PLAIN]], [LOSSY, PLAIN]),
    "each context by itself": ([[PLAIN], [LOSSY, PLAIN], [LOSSLESS, PLAIN]], [PLAIN, LOSSY, LOSSLESS]),
    "a private syntax": ([["2.999.9", PLAIN]], [PLAIN]),
    "nothing lossless": ([[LOSSY, uid.JPEG2000]], [LOSSY]),
}


@pytest.mark.parametrize(("offers", "chosen"), NEGOTIATIONS.values(), ids=NEGOTIATIONS)
def test_a_sender_is_asked_for_lossless_unless_it_holds_a_lossy_file(listener, offers, chosen):
    entity = AE("PACS")
    for offer in offers:
        entity.add_requested_context(uid.CTImageStorage, offer)
    entity.add_requested_context(StudyRootQueryRetrieveInformationModelFind)  # which is never accepted
    association = entity.associate("127.0.0.1", listener.port, ae_title="RETINODE")
    association.release()
    assert [context.transfer_syntax[0] for context in association.accepted_contexts] == chosen


@pytest.mark.parametrize(
    ("options", "syntaxes"),
    [(["+C", "-xy"], [LOSSY]), (["-xy"], [LOSSY, PLAIN]), (["+C", "-xs"], [LOSSLESS])],
)
def test_dcmtk_sends_each_file_in_its_own_syntax(listener, tmp_path, options, syntaxes):
    images = [instance(syntax=syntax) for syntax in syntaxes]
    for number, image in enumerate(images):
        if image.file_meta.TransferSyntaxUID.is_compressed:
            image.add_new("PixelData", "OB", encapsulate([b"no decoder can read this"]))
        image.save_as(tmp_path / str(number), enforce_file_format=True)
    storescu(listener.port, sorted(tmp_path.iterdir()), *options)
    assert [dcmread(stored(listener, image)[0]).file_meta.TransferSyntaxUID for image in images] == syntaxes


def test_a_fetched_file_is_the_same_image_as_one_that_was_sent(listener, tmp_path):
    image = instance()
    send(listener, image)
    image.save_as(tmp_path / "fetched", enforce_file_format=True)
    arrival = read_arrival(Received.from_file(tmp_path / "fetched"), "PACS", "", frozenset(), MANUFACTURER)
    assert [path.stem for path in stored(listener, image)] == [arrival.sha256]
    assert (arrival.sop_class_uid, arrival.sop_instance_uid) == (image.SOPClassUID, image.SOPInstanceUID)


def test_an_image_sent_to_the_retrieval_title_unasked_is_refused(listener):
    image = instance()
    with associated(listener.port, image, called="RETINODE_PRIOR") as association:
        assert association.send_c_store(image).Status == 0xC000
    assert stored(listener, image) == []


def test_only_known_callers_and_called_titles_get_in(listener):
    assert echo(listener).returncode == echo(listener, "pacs", "retinode_ird").returncode == 0
    assert "Calling AE Title Not Recognized" in echo(listener, caller="STRANGER").stderr
    assert "Called AE Title Not Recognized" in echo(listener, called="OTHER").stderr


@pytest.mark.parametrize(
    ("caller", "version"),
    [("PACS", "ARCHIVE_12.2.8.100"), ("PACS", "V1\0\0"), ("PACS".ljust(16, "\0"), "V1")],
)
def test_a_long_version_name_or_padding_with_nul_keeps_no_sender_out(listener, monkeypatch, caller, version):
    with monkeypatch.context() as patch, socket.create_server(("127.0.0.1", 0)) as recorder:
        patch.setitem(_config.VALIDATORS, "AE", lambda _: (True, ""))  # only while the request is written
        entity = AE(caller)
        entity.implementation_version_name, entity.acse_timeout = version, 0.2
        entity.add_requested_context(uid.CTImageStorage)
        entity.associate(*recorder.getsockname(), ae_title="RETINODE")
        with recorder.accept()[0] as sent:
            header = sent.recv(6, socket.MSG_WAITALL)
            request = header + sent.recv(int.from_bytes(header[2:]), socket.MSG_WAITALL)
    assert caller.encode() in request
    assert version.encode() in request
    with socket.create_connection(("127.0.0.1", listener.port), timeout=20) as peer:
        peer.sendall(request)
        assert peer.recv(1) == b"\x02"  # A-ASSOCIATE-AC


def test_a_sender_that_asks_for_commitment_is_refused_that_and_goes_on(listener):
    image, entity, asked = instance(), AE("PACS"), Dataset()
    asked.TransactionUID = uid.generate_uid()
    entity.add_requested_context(STORAGE_COMMITMENT)
    entity.add_requested_context(image.SOPClassUID, image.file_meta.TransferSyntaxUID)
    association = entity.associate("127.0.0.1", listener.port, ae_title="RETINODE")
    answer, _ = association.send_n_action(asked, 1, STORAGE_COMMITMENT, WELL_KNOWN_INSTANCE)
    assert (answer.Status, association.send_c_store(image).Status) == (0x0211, 0)
    association.release()


def test_its_own_reports_are_acknowledged_and_not_kept(listener):
    report = instance(Manufacturer=MANUFACTURER)
    assert send(listener, report).Status == 0
    assert stored(listener, report) == incoming(listener) == []


def test_an_image_without_a_study_is_refused_with_the_reason(listener):
    response = send(listener, instance(StudyInstanceUID=""))
    assert (response.Status, response.ErrorComment.split()[0]) == (0xC000, "StudyInstanceUID")
    assert incoming(listener) == []


@pytest.mark.parametrize(("module", "call"), [(os, "fsync"), (Path, "touch")])
def test_an_image_that_does_not_reach_the_disk_is_not_acknowledged(listener, monkeypatch, module, call):
    def disk_is_full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    image = instance()
    with monkeypatch.context() as patch:
        patch.setattr(module, call, disk_is_full)
        assert send(listener, image).Status == 0xA700
    assert stored(listener, image) == incoming(listener) == []
    assert send(listener, image).Status == 0


def test_a_command_and_its_data_may_share_one_pdu(listener):
    image = instance(10_000)
    with associated(listener.port, image) as association:
        whole = P_DATA()
        for fragment in fragments(association, image):
            whole.presentation_data_value_list.extend(fragment.presentation_data_value_list)
        association.dul.send_pdu(whole)
        [path] = eventually(lambda: stored(listener, image))
    assert path.read_bytes().endswith(encode(image, False, True))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_arriving_image_shows_its_study_and_a_dropped_one_leaves_nothing(listener):
    def arriving():
        return [image.study_uid for image in arriving_images(listener.store.spool.incoming, 30)]

    image = instance(20_000)
    with associated(listener.port, image) as association:
        command, header, *_ = fragments(association, image)
        association.dul.send_pdu(command)
        eventually(lambda: arriving() == [None])
        association.dul.send_pdu(header)
        eventually(lambda: arriving() == [image.StudyInstanceUID])
        association.abort()
    eventually(lambda: not incoming(listener))
    assert stored(listener, image) == []


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_header_cut_anywhere_never_names_another_study(tmp_path):
    image, path = instance(), tmp_path / "1-a.part"
    image.save_as(path, enforce_file_format=True)
    content, seen = path.read_bytes(), set()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        seen |= {each.study_uid for each in arriving_images(tmp_path, 30)}
    assert seen == {None, image.StudyInstanceUID}


def test_what_a_killed_listener_left_is_ignored_and_then_removed(tmp_path):
    left = tmp_path / "spool" / "incoming" / "1-a.part"
    left.parent.mkdir(parents=True)
    left.touch()
    os.utime(left, (0, 0))
    assert arriving_images(left.parent, 30) == []
    with started(tmp_path):
        assert not left.exists()


def hangs_up_on(listener, content):
    with socket.create_connection(("127.0.0.1", listener.port), timeout=20) as peer:
        peer.sendall(content)
        while peer.recv(1024):
            pass
    return True


def test_a_pdu_that_claims_4_gib_is_dropped_without_waiting_for_it(listener):
    assert hangs_up_on(listener, struct.pack(">BBL", 1, 0, 2**32 - 1))
    assert echo(listener).returncode == 0


def test_silent_and_stalled_peers_time_out(tmp_path):
    with started(tmp_path, idle_timeout_seconds=0.3) as listener:
        assert hangs_up_on(listener, b"")
        assert hangs_up_on(listener, struct.pack(">BBL", 1, 0, 100) + b"half")


def test_a_port_in_use_is_explained(listener):
    with (
        pytest.raises(RetinodeError, match="no other node"),
        listening(listener.settings, listener.store, ""),
    ):
        pass
