"""A DICOM sender that can stop in the middle of an image."""

from contextlib import contextmanager
from io import BytesIO

from pynetdicom import AE
from pynetdicom.dimse_messages import C_STORE_RQ
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.dsutils import encode


@contextmanager
def associated(port, *images, called="RETINODE_ALL", caller="PACS"):
    entity = AE(caller)
    for image in images:
        entity.add_requested_context(image.SOPClassUID, image.file_meta.TransferSyntaxUID)
    association = entity.associate("127.0.0.1", port, ae_title=called)
    try:
        yield association
    finally:
        association.release()


def fragments(association, image, size=4096):
    """A C-STORE request's P-DATA primitives, the command first. Send each with `association.dul.send_pdu`."""
    request = C_STORE()
    request.MessageID, request.Priority = 1, 0
    request.AffectedSOPClassUID, request.AffectedSOPInstanceUID = image.SOPClassUID, image.SOPInstanceUID
    request.DataSet = BytesIO(encode(image, False, True))
    message = C_STORE_RQ()
    message.primitive_to_message(request)
    return list(message.encode_msg(association.accepted_contexts[0].context_id, size))
