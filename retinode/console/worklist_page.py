"""The worklist. What was searched for is patient data, so addresses carry it sealed."""

from typing import Annotated, Any

from fastapi import APIRouter, Form, Response

from retinode.console.browser import Viewer, Visitor, redirect
from retinode.console.fields import Typed
from retinode.service import audit
from retinode.service.standing import UNFINISHED, Status, count_unfinished
from retinode.service.worklist import LONGEST_SEARCH, Query, find_page

PERIODS = {1: "Last 24 hours", 7: "Last 7 days", 30: "Last 30 days", 365: "Last year"}

router = APIRouter()


@router.get("/")
def worklist(visitor: Viewer, view: str = "") -> Response:
    query = Query.model_validate_json(visitor.unseal(view) or "{}")
    page = find_page(visitor.store, query)
    action = "searched" if query.search else "listed"
    audit.record_listing(visitor.store, visitor.actor, action, (each.id for each in page.studies))
    counts = count_unfinished(visitor.store)
    return visitor.page(
        "worklist.html",
        query=query,
        studies=page.studies,
        statuses=list(Status),
        periods=PERIODS,
        longest=LONGEST_SEARCH,
        tiles=[(status, counts[status], _address(visitor, Query(), status=status)) for status in UNFINISHED],
        previous=page.previous and _address(visitor, query, place=page.previous),
        next=page.next and _address(visitor, query, place=page.next),
    )


@router.post("/search")
def search(
    visitor: Viewer,
    search: Typed = "",
    status: Annotated[Status | None, Form()] = None,
    days: Annotated[int | None, Form(ge=1, le=max(PERIODS))] = None,
) -> Response:
    return redirect(
        _address(visitor, Query(search=search.strip()[:LONGEST_SEARCH], status=status, days=days))
    )


def _address(visitor: Visitor, query: Query, **changes: Any) -> str:
    return f"/?view={visitor.seal(query.model_copy(update=changes).model_dump_json(exclude_defaults=True))}"
