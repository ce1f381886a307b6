"""The web application, and the guards that every request passes."""

import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from importlib.resources import files
from pathlib import Path
from threading import Thread

import structlog
import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from starlette.exceptions import HTTPException as AnyHttpError

from retinode.console import acting, administration, entrance, node_pages, study_pages, worklist_page
from retinode.console.browser import Browser
from retinode.console.monitoring import TEXT, Answer, Monitor
from retinode.errors import RetinodeError
from retinode.settings.console import ConsoleSettings
from retinode.settings.fields import is_loopback
from retinode.settings.node import Settings
from retinode.store.database import Store

LARGEST_FORM_BYTES = 16_384
HEADERS = {
    # There is no script at all. Pictures come inside their page.
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; font-src 'self'; img-src 'self' data:; "
    "form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_STATIC = Path(__file__).with_name("static")
_FONTS = files("font_source_sans_pro") / "files"  # those of the PDF
ASSETS = {
    "console.css": (_STATIC / "console.css", "text/css"),
    "icon.svg": (_STATIC / "icon.svg", "image/svg+xml"),
    **{
        f"{face}.otf": (_FONTS / f"SourceSansPro-{face}.otf", "font/otf")
        for face in ("Regular", "Semibold", "SemiboldIt")
    },
}

log = structlog.get_logger()


def create_app(settings: Settings, store: Store) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.settings, app.state.store = settings, store
    monitored = Monitor(settings, store).pages
    for path, page in monitored.items():
        app.get(path)(_plainly(page))
    app.get("/static/{name}")(_asset)
    for module in (entrance, worklist_page, study_pages, acting, node_pages, administration):
        app.include_router(module.router)

    @app.middleware("http")
    async def guard(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
        # Probes come by IP address, and these pages are no secret.
        refusal = None if request.scope["path"] in monitored else _refusal(request, settings.console)
        try:
            response = refusal or await proceed(request)
        except Exception:  # the request's boundary
            log.exception("console page failed")
            response = _problem(request, 500, "The page failed. The node's log says where.")
        for name, value in HEADERS.items():
            response.headers.setdefault(name, value)
        if settings.console.tls_proxy:
            response.headers["Strict-Transport-Security"] = "max-age=31536000"
        return response

    @app.exception_handler(AnyHttpError)
    def refuse(request: Request, error: AnyHttpError) -> Response:
        if error.status_code == HTTPStatus.SEE_OTHER:
            return Response(status_code=error.status_code, headers=error.headers)
        return _problem(request, error.status_code, error.detail)

    @app.exception_handler(RequestValidationError)
    def misunderstand(request: Request, _: Exception) -> Response:
        return _problem(request, 400, "The address or the form is incomplete or malformed.")

    @app.exception_handler(RetinodeError)
    def explain(request: Request, error: RetinodeError) -> Response:
        return _problem(request, 409, str(error))

    return app


@contextmanager
def console(settings: Settings, store: Store, listening: socket.socket) -> Iterator[None]:
    server = uvicorn.Server(
        uvicorn.Config(
            create_app(settings, store),
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=bool(settings.console.tls_proxy),
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=3,
        )
    )
    thread = Thread(target=server.run, args=[[listening]], name="console")
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


def _refusal(request: Request, console: ConsoleSettings) -> Response | None:
    host = request.headers.get("host", "").lower()
    name = host if host.endswith("]") else host.rsplit(":", 1)[0]
    is_proxied = console.tls_proxy == f"https://{host.removesuffix(':443')}"
    if not (is_proxied or is_loopback(name)):  # a hostile site can point its own name at this machine
        return PlainTextResponse("The console is not served under this name. See tls_proxy.\n", 421)
    if request.method == "POST":
        own = console.tls_proxy or f"http://{host}"
        if request.headers.get("origin", own) != own:
            return PlainTextResponse("The form was sent from another site.\n", 403)
        length = request.headers.get("content-length", "")
        if "transfer-encoding" in request.headers or int(length or 0) > LARGEST_FORM_BYTES:
            return PlainTextResponse("The form is too large.\n", 413)
    return None


def _problem(request: Request, status: int, message: str) -> Response:
    browser = getattr(request.state, "visitor", None) or Browser(request)
    heading = HTTPStatus(status).phrase.capitalize() if status != HTTPStatus.CONFLICT else "Not done"
    is_bare = message == HTTPStatus(status).phrase
    return browser.page(
        "problem.html", status_code=status, heading=heading, message="" if is_bare else message
    )


def _plainly(page: Callable[[], Answer]) -> Callable[[], Response]:
    def respond() -> Response:
        status, body = page()
        return Response(body, status, media_type=TEXT)

    return respond


def _asset(name: str) -> Response:
    if name not in ASSETS:
        raise HTTPException(HTTPStatus.NOT_FOUND)
    file, media_type = ASSETS[name]
    return Response(file.read_bytes(), media_type=media_type, headers={"Cache-Control": "max-age=3600"})
