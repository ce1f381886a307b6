"""Accounts and the audit trail."""

from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Form, Query, Response

from retinode.console.browser import Admin, Visitor
from retinode.console.fields import Typed
from retinode.errors import RetinodeError
from retinode.service import accounts, audit
from retinode.service.actions import LARGEST_ID
from retinode.store.console_tables import Access

PAGE_SIZE = 50

ChosenRole = Annotated[Access, Form()]

router = APIRouter()


@router.get("/audit")
def audit_trail(
    visitor: Admin,
    study: Annotated[str, Query(pattern=r"^[0-9]{0,9}$")] = "",
    person: Annotated[str, Query(pattern=r"^[^\x00]{0,64}$")] = "",
    before: Annotated[int | None, Query(ge=1, le=LARGEST_ID)] = None,
) -> Response:
    number = int(study) if study else None
    entries = audit.trail(
        visitor.store, study=number, person=person.strip(), before=before, limit=PAGE_SIZE + 1
    )
    audit.record(visitor.store, visitor.actor, "read audit trail")
    shown = entries[:PAGE_SIZE]
    older = entries[PAGE_SIZE:] and urlencode({"study": study, "person": person, "before": shown[-1].id})
    return visitor.page("audit.html", entries=shown, study=study, person=person, older=older)


@router.get("/accounts")
def list_accounts(visitor: Admin) -> Response:
    found, shortest = accounts.list_accounts(visitor.store), accounts.PASSWORD_LENGTHS[0]
    return visitor.page("accounts.html", accounts=found, roles=list(Access), shortest=shortest)


@router.post("/accounts/add")
def add(visitor: Admin, role: ChosenRole, name: Typed = "", password: Typed = "") -> Response:
    def action() -> str:
        accounts.add(visitor.store, visitor.actor, name, role, password)
        return "The account is added."

    return visitor.act("/accounts", action)


@router.post("/accounts/change")
def change(visitor: Admin, name: Typed, role: ChosenRole, password: Typed = "") -> Response:
    def action() -> str:
        _require_another(visitor, name)
        if password:
            accounts.set_password(visitor.store, visitor.actor, name, password)
        accounts.set_role(visitor.store, visitor.actor, name, role)
        return "The account is changed."

    return visitor.act("/accounts", action)


@router.post("/accounts/remove")
def remove(visitor: Admin, name: Typed) -> Response:
    def action() -> str:
        _require_another(visitor, name)
        accounts.remove(visitor.store, visitor.actor, name)
        return "The account is removed."

    return visitor.act("/accounts", action)


def _require_another(visitor: Visitor, name: str) -> None:
    """So an admin always remains."""
    if accounts.canonical(name) == visitor.account.name:
        raise RetinodeError("Another admin must change your own account.")
