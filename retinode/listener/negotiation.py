"""Which presentation contexts are accepted: every storage class, so that a send never half fails."""

from collections.abc import Iterable

from pydicom import uid
from pydicom.uid import UID
from pynetdicom.pdu_primitives import SOPClassCommonExtendedNegotiation
from pynetdicom.presentation import PresentationContext, build_context
from pynetdicom.service_class import ServiceClass, StorageServiceClass
from pynetdicom.sop_class import Verification, uid_to_service_class  # type: ignore[attr-defined]

STORAGE_SERVICE = "1.2.840.10008.4.2"
LOSSLESS_SYNTAXES = (
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
    uid.RLELossless,
)


def is_storage(sop_class: UID) -> bool:
    """A class that pynetdicom does not know is private, retired or new, and taken for storage."""
    service = uid_to_service_class(sop_class)
    return service is ServiceClass or issubclass(service, StorageServiceClass)


def acceptable_contexts(proposed: Iterable[PresentationContext]) -> list[PresentationContext]:
    """Any syntax, in the sender's order, but a lossless one where it offers a choice."""
    syntaxes: dict[UID, list[UID]] = {}
    for context in proposed:
        sop_class = context.abstract_syntax
        if sop_class and (sop_class == Verification or is_storage(sop_class)):
            syntaxes.setdefault(sop_class, []).extend(context.transfer_syntax)
    return [
        build_context(sop_class, [*sorted(offered, key=lambda syntax: syntax not in LOSSLESS_SYNTAXES)])
        for sop_class, offered in syntaxes.items()
    ]


def as_storage(contexts: Iterable[PresentationContext]) -> dict[UID, SOPClassCommonExtendedNegotiation]:
    """Tells pynetdicom which service handles the classes that it does not know (PS3.7 D.3.3.6)."""
    items = {}
    for context in contexts:
        if context.abstract_syntax and is_storage(context.abstract_syntax):
            item = items[context.abstract_syntax] = SOPClassCommonExtendedNegotiation()
            item.sop_class_uid, item.service_class_uid = context.abstract_syntax, UID(STORAGE_SERVICE)
    return items
