"""Logging in and out, and changing one's own password."""

import re
from http import HTTPStatus

from fastapi import APIRouter, Response

from retinode.console.browser import Anyone, Browser, Viewer, redirect
from retinode.console.fields import Typed
from retinode.errors import RetinodeError
from retinode.service import accounts, logins

router = APIRouter()


@router.get("/login")
def login_form(browser: Anyone, next: str = "/") -> Response:
    if not accounts.list_accounts(browser.store):
        return browser.page("first_run.html")
    return browser.give_token(browser.page("login.html", next=_own_path(next)), browser.token)


@router.post("/login")
def log_in(browser: Anyone, name: Typed = "", password: Typed = "", next: Typed = "/") -> Response:
    try:
        return _enter(browser, name, password, redirect(_own_path(next)))
    except RetinodeError as error:
        status = HTTPStatus.TOO_MANY_REQUESTS if str(error) == logins.LOCKED else HTTPStatus.FORBIDDEN
        return browser.page("login.html", status_code=status, next=_own_path(next), refused=str(error))


@router.get("/idle")
def idle(browser: Anyone, next: str = "/") -> Response:
    """Does not touch the session, which another tab may be using, or two tabs would keep it for ever."""
    return browser.page("idle.html", next=_own_path(next), minutes=browser.settings.console.idle_minutes)


@router.post("/logout")
def log_out(visitor: Viewer) -> Response:
    logins.log_out(visitor.store, visitor.actor, visitor.token)
    return visitor.give_token(redirect("/login"), logins.new_token())


@router.get("/password")
def password_form(visitor: Viewer) -> Response:
    is_changed = "changed" in visitor.request.query_params
    return visitor.page("password.html", shortest=accounts.PASSWORD_LENGTHS[0], is_changed=is_changed)


@router.post("/password")
def change_password(
    visitor: Viewer, current: Typed = "", password: Typed = "", again: Typed = ""
) -> Response:
    name, shortest = visitor.account.name, accounts.PASSWORD_LENGTHS[0]
    try:
        if password != again:
            raise RetinodeError("The new passwords differ.")
        logins.check_password(visitor.store, name, current, visitor.address)
        accounts.set_password(visitor.store, visitor.actor, name, password)
    except RetinodeError as error:
        return visitor.page("password.html", status_code=400, shortest=shortest, fault=str(error))
    return _enter(visitor, name, password, redirect("/password?changed"))


def _enter(browser: Browser, name: str, password: str, response: Response) -> Response:
    return browser.give_token(response, logins.log_in(browser.store, name, password, browser.address))


def _own_path(path: str) -> str:
    """A link to the login page must not lead on to another site."""
    return path if re.fullmatch(r"(/[a-z0-9][a-z0-9.]*)+", path) else "/"
