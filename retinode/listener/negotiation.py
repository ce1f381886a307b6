"""Which presentation contexts are accepted: every storage class, so that a send never half fails."""

from collections.abc import Sequence

from pydicom.uid import UID, AllTransferSyntaxes
from pynetdicom import PYNETDICOM_IMPLEMENTATION_UID, PYNETDICOM_IMPLEMENTATION_VERSION
from pynetdicom.pdu_primitives import (
    A_ASSOCIATE,
    ImplementationVersionNameNotification,
    SCP_SCU_RoleSelectionNegotiation,
)
from pynetdicom.presentation import PresentationContext, build_context, negotiate_as_acceptor
from pynetdicom.service_class import ServiceClass, StorageServiceClass
from pynetdicom.sop_class import uid_to_service_class

from retinode.peers.commitment import STORAGE_COMMITMENT
from retinode.peers.dicom import LOSSLESS_SYNTAXES, OFFERED_PDU_BYTES, PLAIN_SYNTAXES, VERIFICATION

APPLICATION_CONTEXT = UID("1.2.840.10008.3.1.1.1")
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


def _supported(proposed: Sequence[PresentationContext], *, storage: bool) -> list[PresentationContext]:
    """The contexts to support. pynetdicom chooses a syntax per class, so each proposal is cut to one."""
    alone = [(c.abstract_syntax, c.transfer_syntax[0]) for c in proposed if len(c.transfer_syntax) == 1]
    syntaxes: dict[UID, list[UID]] = {}
    for context in proposed:
        sop_class = context.abstract_syntax
        if sop_class and (sop_class in OTHER_CLASSES or (storage and is_storage(sop_class))):
            offered_alone = [syntax for other, syntax in alone if other == sop_class]
            is_small = sop_class in OTHER_CLASSES  # and held in memory, so never to be inflated
            plain = [syntax for syntax in context.transfer_syntax if is_small and syntax in PLAIN_SYNTAXES]
            context.transfer_syntax = [choose_syntax(plain or context.transfer_syntax, offered_alone)]
            syntaxes.setdefault(sop_class, []).extend(context.transfer_syntax)
    supported = [build_context(sop_class, [*chosen]) for sop_class, chosen in syntaxes.items()]
    for context in supported:
        if context.abstract_syntax == STORAGE_COMMITMENT:
            context.scu_role = context.scp_role = True  # the PACS calls, but in the role of SCP
    return supported


def acceptance(request: A_ASSOCIATE, *, storage: bool) -> A_ASSOCIATE:
    proposed = request.presentation_context_definition_list
    roles = {
        item.sop_class_uid: (item.scu_role, item.scp_role)
        for item in request.user_information
        if isinstance(item, SCP_SCU_RoleSelectionNegotiation) and item.sop_class_uid
    }
    results, role_answers = negotiate_as_acceptor(proposed, _supported(proposed, storage=storage), roles)
    version = ImplementationVersionNameNotification()
    version.implementation_version_name = PYNETDICOM_IMPLEMENTATION_VERSION
    answer = A_ASSOCIATE()
    answer.application_context_name = APPLICATION_CONTEXT
    answer.calling_ae_title, answer.called_ae_title = request.calling_ae_title, request.called_ae_title
    answer.presentation_context_definition_results_list = results
    answer.maximum_length_received = OFFERED_PDU_BYTES
    answer.implementation_class_uid = PYNETDICOM_IMPLEMENTATION_UID
    answer.user_information = [*answer.user_information, version, *role_answers]
    return answer
