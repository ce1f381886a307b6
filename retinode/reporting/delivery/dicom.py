"""C-STORE of a revision's objects or of their rejection note, and Storage Commitment for them."""

from collections.abc import Callable, Mapping, Sequence

from pydicom import Dataset

from retinode.errors import HoldError, PassingFaultError
from retinode.peers.commitment import STORAGE_COMMITMENT, request_commitment
from retinode.peers.dicom import VERIFICATION, accepts, associate, check_tls, echo, store
from retinode.peers.query_retrieve import FIND
from retinode.reporting.delivery import objects
from retinode.reporting.report import Outgoing, derive_uid
from retinode.settings.pacs import DicomDestination

Outcomes = Callable[[str], bool | None]


def send(destination: DicomDestination, outgoing: Outgoing) -> None:
    outgoing.set_in_doubt(outgoing.in_doubt)  # if there is no association, it adds nothing to withdraw
    _deliver(destination, objects.report_files(destination, outgoing), outgoing)


def retract(destination: DicomDestination, outgoing: Outgoing) -> None:
    _deliver(destination, objects.retraction_files(destination, outgoing), outgoing)


def probe(destination: DicomDestination) -> None:
    needed = objects.report_classes(destination) or [FIND]
    if destination.objects and destination.storage_commitment:
        needed.append(STORAGE_COMMITMENT)
    check_tls(destination)
    try:
        with associate(destination, [VERIFICATION, *needed]) as association:
            if accepts(association, VERIFICATION):
                echo(destination, association)
            refused = [sop_class.name for sop_class in needed if not accepts(association, sop_class)]
    except PassingFaultError as fault:
        doubt = "it trusts tls.certificate_file" if destination.tls else "it does not expect TLS"
        raise PassingFaultError(f"{fault} Check host and port, the firewall, and that {doubt}.") from None
    if refused:
        raise HoldError(
            f"{destination.name} does not accept {' or '.join(refused)}. "
            "Enable that there, or change objects, sr_class or storage_commitment."
        )


def _deliver(destination: DicomDestination, files: Mapping[str, bytes], outgoing: Outgoing) -> None:
    """The objects are stored even if the PACS has committed to them, since a person may ask for a resend."""
    if not files:
        return
    outcomes = outgoing.commitment
    instances = [objects.decoded(file) for file in files.values()]
    classes = [instance.SOPClassUID for instance in instances]
    transaction_uid = _transaction(destination, instances, outcomes) if destination.storage_commitment else ""
    with associate(
        destination, [*classes, STORAGE_COMMITMENT] if transaction_uid else classes
    ) as association:
        outgoing.set_in_doubt(True)
        objects.store_each(destination.name, files, lambda file: store(association, objects.decoded(file)))
        if not transaction_uid or outcomes(transaction_uid):
            return
        committed = request_commitment(destination, association, transaction_uid, instances, outcomes)
    if committed is None:
        raise PassingFaultError(
            f"{destination.name} stored the report, but has not yet committed to keeping it. If it never "
            f"does, check that it knows {destination.calling_ae_title} at the listener's address, and is "
            "among allowed_callers."
        )
    if not committed:
        raise HoldError(f"{destination.name} took the report, but would not commit to keeping it.")


def _transaction(destination: DicomDestination, instances: Sequence[Dataset], outcomes: Outcomes) -> str:
    """The same UID on each attempt, so that a late answer is found. A failed transaction is not reused."""
    transaction_uid = derive_uid(destination.name, *(instance.SOPInstanceUID for instance in instances))
    while outcomes(transaction_uid) is False:
        transaction_uid = derive_uid(transaction_uid)
    return transaction_uid
