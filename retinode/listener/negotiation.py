"""Which presentation contexts are accepted: every storage class, so that a send never half fails."""

from collections.abc import Iterable, Sequence

from pydicom.uid import UID, AllTransferSyntaxes
from pynetdicom.pdu_primitives import SOPClassCommonExtendedNegotiation
from pynetdicom.presentation import PresentationContext, build_context
from pynetdicom.service_class import ServiceClass, StorageServiceClass
from pynetdicom.sop_class import uid_to_service_class

from retinode.peers.commitment import STORAGE_COMMITMENT
from retinode.peers.dicom import LOSSLESS_SYNTAXES, VERIFICATION

STORAGE_SERVICE = "1.2.840.10008.4.2"
OTHER_CLASSES = (VERIFICATION, STORAGE_COMMITMENT)


def is_storage(sop_class: UID) -> bool:
    """A class that pynetdicom does not know is private, retired or new, and taken for storage."""
    service = uid_to_service_class(sop_class)
    return service is ServiceClass or issubclass(service, StorageServiceClass)


def choose_syntax(offered: Sequence[UID], offered_alone: Sequence[UID]) -> UID:
    """The first lossless syntax on offer, unless the sender seems to hold a lossy file.

    A sender that puts one compressed syntax ahead of the uncompressed ones is naming its file's own, and
    may be unable to decompress it. One that lists several can transcode, and must not be asked to lose
    detail. Nor need it be, if another context of the class offers that syntax alone.
    """
    known = [syntax for syntax in offered if syntax in (*AllTransferSyntaxes, *LOSSLESS_SYNTAXES)]
    compressed = [syntax for syntax in known if syntax.is_compressed]
    if known and compressed == known[:1] and known[0] not in offered_alone:
        return known[0]
    return next((syntax for syntax in known if syntax in LOSSLESS_SYNTAXES), (known or offered)[0])


def accept(proposed: Sequence[PresentationContext], *, storage: bool) -> list[PresentationContext]:
    """The contexts to support. pynetdicom chooses a syntax per class, so each proposal is cut to one."""
    alone = [(c.abstract_syntax, c.transfer_syntax[0]) for c in proposed if len(c.transfer_syntax) == 1]
    syntaxes: dict[UID, list[UID]] = {}
    for context in proposed:
        sop_class = context.abstract_syntax
        if sop_class and (sop_class in OTHER_CLASSES or (storage and is_storage(sop_class))):
            offered_alone = [syntax for other, syntax in alone if other == sop_class]
            context.transfer_syntax = [choose_syntax(context.transfer_syntax, offered_alone)]
            syntaxes.setdefault(sop_class, []).extend(context.transfer_syntax)
    supported = [build_context(sop_class, [*chosen]) for sop_class, chosen in syntaxes.items()]
    for context in supported:
        if context.abstract_syntax == STORAGE_COMMITMENT:
            context.scu_role = context.scp_role = True  # the PACS calls, but in the role of SCP
    return supported


def as_storage(contexts: Iterable[PresentationContext]) -> dict[UID, SOPClassCommonExtendedNegotiation]:
    """Tells pynetdicom which service handles the classes that it does not know (PS3.7 D.3.3.6)."""
    items = {}
    for context in contexts:
        if context.abstract_syntax and is_storage(context.abstract_syntax):
            item = items[context.abstract_syntax] = SOPClassCommonExtendedNegotiation()
            item.sop_class_uid, item.service_class_uid = context.abstract_syntax, UID(STORAGE_SERVICE)
    return items
