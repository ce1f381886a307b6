"""Storage Commitment, push model (PS3.4 annex J): asking a PACS to take responsibility for objects."""

import time
from collections.abc import Callable, Sequence
from threading import Thread, current_thread

from pydicom import Dataset
from pydicom.uid import UID
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.status import GENERAL_STATUS

from retinode.errors import HoldError, PassingFaultError
from retinode.peers.dicom import accepts, refusal
from retinode.settings.pacs import DicomDestination

STORAGE_COMMITMENT = UID("1.2.840.10008.1.20.1")
WELL_KNOWN_INSTANCE = "1.2.840.10008.1.20.1.1"
REQUEST_ACTION = 1
ALL_COMMITTED_EVENT = 1
LONGEST_WAIT_SECONDS = 5  # a PACS that takes longer answers through the listener
POLL_SECONDS = 0.02


def read_answer(answer: Dataset, event_type: int | None) -> tuple[str, bool]:
    """An N-EVENT-REPORT's transaction UID, and whether it commits to every object."""
    committed = event_type == ALL_COMMITTED_EVENT and not answer.get("FailedSOPSequence")
    return str(answer.TransactionUID), committed


def reference(instance: Dataset) -> Dataset:
    item = Dataset()
    item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = instance.SOPClassUID, instance.SOPInstanceUID
    return item


def request_commitment(
    peer: DicomDestination,
    association: Association,
    transaction_uid: str,
    instances: Sequence[Dataset],
    heard_by_listener: Callable[[str], bool | None],
) -> bool | None:
    """Whether the PACS committed, or None if it has not said yet on this association or another."""
    answers: dict[str, tuple[bool, Thread]] = {}

    def answered(event: evt.Event) -> tuple[int, None]:
        answered_uid, committed = read_answer(event.event_information, event.event_type)
        answers[answered_uid] = (committed, current_thread())
        return 0, None

    association.bind(evt.EVT_N_EVENT_REPORT, answered)
    _ask(peer, association, transaction_uid, instances)
    deadline = time.monotonic() + min(LONGEST_WAIT_SECONDS, peer.timeout_seconds)
    while transaction_uid not in answers:
        outcome = heard_by_listener(transaction_uid)
        if outcome is not None or time.monotonic() > deadline:
            return outcome
        time.sleep(POLL_SECONDS)
    committed, replying = answers[transaction_uid]
    replying.join(peer.timeout_seconds)  # the reply must go out ahead of the release
    return committed


def _ask(
    peer: DicomDestination, association: Association, transaction_uid: str, instances: Sequence[Dataset]
) -> None:
    if not accepts(association, STORAGE_COMMITMENT):
        raise HoldError(
            f"{peer.name} does not offer Storage Commitment. Enable it there, or turn off storage_commitment."
        )
    request = Dataset()
    request.TransactionUID = transaction_uid
    request.ReferencedSOPSequence = [reference(instance) for instance in instances]
    try:
        response, _ = association.send_n_action(
            request, REQUEST_ACTION, STORAGE_COMMITMENT, WELL_KNOWN_INSTANCE
        )
    except RuntimeError:  # the association has already ended
        response = Dataset()
    if "Status" not in response:
        raise PassingFaultError(f"{peer.name} gave no answer to the request for Storage Commitment.")
    if response.Status:
        _, meaning = GENERAL_STATUS.get(response.Status, ("", ""))
        raise refusal(response.Status, meaning, f"{peer.name} answered the request for Storage Commitment")
