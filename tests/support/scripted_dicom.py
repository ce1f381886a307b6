"""A DICOM node, called PACS, that behaves as a test tells it to."""

from contextlib import contextmanager

from pydicom.uid import ExplicitVRLittleEndian
from pynetdicom import AE, evt

from retinode.settings.pacs import DicomDestination


def at(port, **settings):
    return DicomDestination(
        name="pacs", kind="dicom", host="127.0.0.1", port=port, ae_title="PACS", **settings
    )


@contextmanager
def scripted_dicom(classes, handlers, syntax=ExplicitVRLittleEndian, **settings):
    """Its destination. `handlers` maps pynetdicom's events to functions."""
    entity = AE("PACS")
    for sop_class in classes:
        entity.add_supported_context(sop_class, syntax, scu_role=True, scp_role=True)
    server = entity.start_server(("127.0.0.1", 0), block=False, evt_handlers=[*handlers.items()])
    try:
        yield at(server.server_address[1], **settings)
    finally:
        entity.shutdown()


@contextmanager
def receiver(classes):
    """Its port, and the instances that it is sent under any title."""
    received = []
    with scripted_dicom(
        classes, {evt.EVT_C_STORE: lambda event: received.append(event.dataset) or 0}
    ) as node:
        yield node.port, received
