"""A sender's bytes on a plain socket, for tests that stop, drip or damage them anywhere."""

import socket
import struct
from io import BytesIO

from pydicom import Dataset
from pydicom.uid import ExplicitVRLittleEndian, SecondaryCaptureImageStorage
from pynetdicom import PYNETDICOM_IMPLEMENTATION_UID, build_context
from pynetdicom.dsutils import decode, encode
from pynetdicom.pdu import A_ASSOCIATE_RQ, A_RELEASE_RQ
from pynetdicom.pdu_primitives import A_ASSOCIATE

ACCEPTED, REJECTED, DATA, RELEASED, ABORTED = 2, 3, 4, 6, 7
RELEASE = A_RELEASE_RQ().encode()


def association_request(
    sop_class=SecondaryCaptureImageStorage, syntax=ExplicitVRLittleEndian, longest_pdu=16384
):
    context = build_context(sop_class, syntax)
    context.context_id = 1
    request = A_ASSOCIATE()
    request.application_context_name = "1.2.840.10008.3.1.1.1"
    request.calling_ae_title, request.called_ae_title = "PACS", "RETINODE_ALL"
    request.presentation_context_definition_list = [context]
    request.maximum_length_received = longest_pdu
    request.implementation_class_uid = PYNETDICOM_IMPLEMENTATION_UID
    return A_ASSOCIATE_RQ(request).encode()


def data_pdu(content, *, is_command=False, is_last=False):
    return (
        struct.pack(">BxLLBB", DATA, len(content) + 6, len(content) + 2, 1, is_command + 2 * is_last)
        + content
    )


def command(field, data_set_type, sop_class, **attributes):
    request = Dataset()
    request.update({"CommandField": field, "CommandDataSetType": data_set_type, "MessageID": 1, **attributes})
    request.AffectedSOPClassUID = sop_class
    return data_pdu(encode(request, True, True), is_command=True, is_last=True)


def store_pdus(image, content=None, size=2**16):
    """The command, then the data set: the image's own, or `content`."""
    content = encode(image, False, True) if content is None else content
    return [
        command(1, 0, image.SOPClassUID, AffectedSOPInstanceUID=image.SOPInstanceUID, Priority=0),
        *(
            data_pdu(content[start : start + size], is_last=start + size >= len(content))
            for start in range(0, len(content), size)
        ),
    ]


def connect(port):
    return socket.create_connection(("127.0.0.1", port), timeout=60)


def open_association(port, **proposal):
    peer = connect(port)
    peer.sendall(association_request(**proposal))
    assert read_pdu(peer)[0] == ACCEPTED
    return peer


def read_pdu(peer):
    """Its type and content, or None for both once the other end has hung up."""

    def read(size):
        content = b""
        while len(content) < size and (piece := peer.recv(size - len(content))):
            content += piece
        return content

    try:
        kind, length = struct.unpack(">BxL", read(6))
        return kind, read(length)
    except (ConnectionError, struct.error):
        return None, None


def read_response(peer):
    """None if the association ended instead."""
    content = b""
    while (pdu := read_pdu(peer))[0] == DATA:
        content += pdu[1][6:]
        if pdu[1][5] & 2:
            return decode(BytesIO(content), True, True)
    return None


def store(port, image, content=None, **proposal):
    with open_association(port, **proposal) as peer:
        peer.sendall(b"".join(store_pdus(image, content)))
        return read_response(peer)
