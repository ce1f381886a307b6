"""The browser behind a request, and the account that is logged in there."""

import base64
import hmac
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Annotated, Any
from urllib.parse import urlencode

from cryptography.fernet import Fernet, InvalidToken
from fastapi import Depends, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from retinode.console.presenting import TEMPLATES
from retinode.errors import RetinodeError
from retinode.service import audit, logins
from retinode.service.accounts import Account
from retinode.service.audit import Actor
from retinode.service.desk import Desk
from retinode.settings.node import Settings
from retinode.store.console_tables import Access
from retinode.store.database import Store

NOTICE_SECONDS = 20


class Browser:
    """Its cookie holds a random token. Logging in replaces that with a session's."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.settings: Settings = request.app.state.settings
        self.store: Store = request.app.state.store
        self.address = request.client.host if request.client else "unknown"
        self.is_secure = bool(self.settings.console.tls_proxy)
        # Cookies know no ports, and a machine may run several nodes.
        self.cookie = "__Host-retinode" if self.is_secure else f"retinode-{self.settings.console.port}"
        self.token = request.cookies.get(self.cookie) or logins.new_token()

    @property
    def csrf(self) -> str:
        return self._derive("csrf").hex()

    def page(self, template: str, *, status_code: int = 200, **values: Any) -> Response:
        text = TEMPLATES.get_template(template).render(csrf=self.csrf, path=self.request.url.path, **values)
        return HTMLResponse(text, status_code)

    def give_token(self, response: Response, token: str) -> Response:
        response.set_cookie(self.cookie, token, secure=self.is_secure, httponly=True, samesite="strict")
        return response

    def _derive(self, purpose: str) -> bytes:
        return hmac.digest(self.token.encode(), purpose.encode(), "sha256")


class Visitor(Browser):
    def __init__(self, request: Request, account: Account) -> None:
        super().__init__(request)
        self.account = account
        self.actor = Actor(account.name, self.address)
        self.desk = Desk(self.store, self.settings, self.actor)
        self._cipher = Fernet(base64.urlsafe_b64encode(self._derive("addresses")))

    def seal(self, text: str) -> str:
        """Text for an address. Only this session can read it, so a history or a proxy's log cannot."""
        return self._cipher.encrypt(text.encode()).decode().rstrip("=")

    def unseal(self, sealed: str, seconds: int | None = None) -> str | None:
        with suppress(InvalidToken, ValueError):
            return self._cipher.decrypt(sealed + "=" * (-len(sealed) % 4), seconds).decode()
        return None

    def page(self, template: str, *, status_code: int = 200, **values: Any) -> Response:
        asked = self.request.query_params
        notices = {kind: self.unseal(asked.get(kind, ""), NOTICE_SECONDS) for kind in ("done", "refused")}
        may = {str(role): self.account.role.includes(role) for role in Access}
        response = super().page(
            template, status_code=status_code, account=self.account, may=may, **notices, **values
        )
        # A screen that was left alone stops showing the patient.
        seconds = self.settings.console.idle_minutes * 60
        response.headers["Refresh"] = f"{seconds}; url=/idle?{_return_here(self.request)}"
        return response

    def act(self, path: str, action: Callable[[], str]) -> Response:
        """Go back to a page, which says what the action did or why it could not."""
        try:
            notice = {"done": self.seal(action())}
        except RetinodeError as error:
            notice = {"refused": self.seal(str(error))}
        return redirect(f"{path}?{urlencode(notice)}")


def redirect(path: str) -> Response:
    return RedirectResponse(path, HTTPStatus.SEE_OTHER)


def _return_here(request: Request) -> str:
    return urlencode({"next": request.url.path if request.method == "GET" else "/"})


async def _sent_csrf(request: Request) -> str:
    return str((await request.form()).get("csrf", ""))


def _check_csrf(browser: Browser, sent: str) -> None:
    if browser.request.method != "GET" and not hmac.compare_digest(sent.encode(), browser.csrf.encode()):
        raise HTTPException(HTTPStatus.FORBIDDEN, "The form has expired. Load its page again.")


def _anyone(request: Request, sent: Annotated[str, Depends(_sent_csrf)]) -> Browser:
    _check_csrf(browser := Browser(request), sent)
    return browser


def _needing(role: Access) -> Callable[..., Visitor]:
    def admit(request: Request, sent: Annotated[str, Depends(_sent_csrf)]) -> Visitor:
        browser = Browser(request)
        account = logins.logged_in(browser.store, browser.token, browser.settings.console.idle_minutes)
        if account is None:
            raise HTTPException(HTTPStatus.SEE_OTHER, headers={"Location": f"/login?{_return_here(request)}"})
        visitor = request.state.visitor = Visitor(request, account)
        _check_csrf(visitor, sent)
        if not account.role.includes(role):
            audit.record(visitor.store, visitor.actor, "denied", detail=f"{request.scope['route'].path}.")
            raise HTTPException(HTTPStatus.FORBIDDEN, f"This needs the {role} role.")
        return visitor

    return admit


# A page reaches the store only through one of these.
Anyone = Annotated[Browser, Depends(_anyone)]
Viewer = Annotated[Visitor, Depends(_needing(Access.VIEWER))]
Reviewer = Annotated[Visitor, Depends(_needing(Access.REVIEWER))]
Admin = Annotated[Visitor, Depends(_needing(Access.ADMIN))]
