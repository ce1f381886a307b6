import random
from contextlib import ExitStack
from datetime import timedelta

import pytest
from sqlalchemy import select

from retinode.service.confirmations import tallies
from retinode.service.overview import list_studies
from retinode.service.standing import REJECTED, Status, count_unfinished, has_status
from retinode.service.status import node_status
from retinode.service.worklist import Query, find_page
from retinode.settings.node import Settings
from retinode.store.database import Store
from retinode.store.tables import DeliveryRow, DeliveryState, Origin, RevisionRow, StudyRow, StudyState, now
from tests.support.postgresql import postgresql

COUNT = 400
NAMES = {1: "MÜLLER^ZOË", 2: "O'Brien^100%", 3: "Smith^Mary_Ann", 4: "Mary^Smithson"}


def made_up(number, chance):
    """With any mix of states, so that the rare ones meet."""
    study = StudyRow(
        id=number,
        uid=f"1.2.3.4.{number}",
        state=chance.choice([*StudyState, *[StudyState.REPORTED] * 14]),
        origin=Origin.LIVE,
        patient_id=f"ID{number:04}",
        patient_name=NAMES.get(number, "Sample^Patient"),
        date="20260314" if number == 5 else "20250101",
        first_received_at=now(),
        last_received_at=now() - timedelta(days=COUNT - number, hours=1),
    )
    for index in range(1, chance.choice([2, 2, 3])):
        revision = RevisionRow(number=index, fingerprint="", bundle_hash="", folder="", created_at=now())
        revision.reviewer = chance.choice([None, None, "Reviewer"])
        for name in ["pacs", "ehr"][: chance.choice([0, 1, 2, 2])]:
            state = chance.choice(list(DeliveryState))
            reason = chance.choice(["", REJECTED]) if state == DeliveryState.DROPPED else ""
            revision.deliveries.append(
                DeliveryRow(destination=name, is_retraction=False, state=state, reason=reason)
            )
        study.revisions.append(revision)
    return study


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def store(request, tmp_path_factory):
    with ExitStack() as stack:
        url = stack.enter_context(postgresql()) if request.param == "postgresql" else None
        store = stack.enter_context(
            Store.open(Settings(data_dir=tmp_path_factory.mktemp("data"), database_url=url))
        )
        chance = random.Random(0)
        with store.writing() as session:
            session.add_all(made_up(number, chance) for number in range(1, COUNT + 1))
        yield store


def ids(store, **query):
    return sorted(study.id for study in find_page(store, Query(**query), COUNT).studies)


def test_a_filter_finds_exactly_the_studies_that_show_its_status(store):
    studies = list_studies(store, COUNT)
    for status in Status:
        shown = sorted(study.id for study in studies if study.status == status)
        assert shown, status
        assert ids(store, status=status) == shown, status
        with store.reading() as session:
            assert (
                sorted(session.scalars(select(StudyRow.id).where(has_status(status, of_one=True)))) == shown
            )
        assert count_unfinished(store).get(status, len(shown)) == len(shown)


def test_pages_hold_each_study_once_with_the_held_first_in_both_directions(store):
    order = {Status.HELD: 0, Status.WAITING: 1}
    expected = sorted(list_studies(store, COUNT), key=lambda study: (order.get(study.status, 2), -study.id))
    pages = [find_page(store, Query(), 30)]
    while pages[-1].next:
        pages.append(find_page(store, Query(place=pages[-1].next), 30))
    assert [study for page in pages for study in page.studies] == expected
    assert pages[0].previous is None
    assert [find_page(store, Query(place=page.previous), 30) for page in pages[1:]] == pages[:-1]


@pytest.mark.parametrize(
    ("search", "found"),
    [
        ("müller, Zoë", [1]),
        ("o'brien", [2]),
        ("%", [2]),
        ("_", [3]),
        ("mary smith", [3, 4]),
        (" id0007 ", [7]),
        ("2026-03-14", [5]),
        ("#12", [12]),
        ("1.2.3.4.9", [9]),
        ("smith\0", [3, 4]),
        ("nobody", []),
    ],
)
def test_search(store, search, found):
    assert ids(store, search=search) == found


def test_recent_arrivals_and_the_nodes_figures(store):
    assert ids(store, days=7) == list(range(COUNT - 6, COUNT + 1))
    node = node_status(store, Settings())
    deliveries = [
        each for study in list_studies(store, COUNT) for r in study.revisions for each in r.deliveries
    ]
    assert sum(sum(each.deliveries.values()) for each in node.destinations) == len(deliveries)
    assert (node.studies, tallies(store)) == (COUNT, [])
