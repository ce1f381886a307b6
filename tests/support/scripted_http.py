"""An HTTP server that misbehaves as a test tells it to."""

import json
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    headers: dict
    body: bytes


def response(status, body=b"", **headers):
    lines = [f"HTTP/1.0 {status} -", *(f"{name}: {value}" for name, value in headers.items())]
    return "\r\n".join([*lines, "", ""]).encode() + body


def json_response(content, status=200, **headers):
    return response(status, json.dumps(content).encode(), **headers)


@contextmanager
def scripted_http(answer, tls=None):
    """Its URL and the requests so far. `answer(request)` gives the raw chunks to send before closing."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            request = Request(self.command, self.path, dict(self.headers), body)
            requests.append(request)
            with suppress(OSError):
                for chunk in answer(request):
                    self.wfile.write(chunk)

        do_POST = do_PUT = do_GET  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()
