"""A reviewer's refusal to release a report."""

from retinode.errors import RetinodeError
from retinode.service.actions import current_revision, find_study, named_person
from retinode.service.grounds import GROUNDS, Grounds
from retinode.service.standing import REJECTED
from retinode.store.database import Store
from retinode.store.tables import UNFINISHED_DELIVERIES, DeliveryState


def reject(store: Store, study_name: str, number: int, reviewer: str, grounds: Grounds) -> list[str]:
    """Stop every delivery of the revision that has not gone. Returns where it is, or may be, already."""
    reviewer = named_person(reviewer, "the reviewer")
    with store.writing() as session:
        study = find_study(session, study_name, lock=True)
        revision = current_revision(study, number)
        if not any(each.state == DeliveryState.WAITING for each in revision.deliveries):
            raise RetinodeError(f"Revision {number} of study {study.id} is not waiting for review.")
        study.note("rejected", GROUNDS[grounds], revision=number, person=reviewer)
        for delivery in revision.deliveries:
            if delivery.state in UNFINISHED_DELIVERIES:
                delivery.move_to(DeliveryState.DROPPED, REJECTED)
        return [each.destination for each in revision.deliveries if each.may_have_arrived]
