"""TLS to a peer. Its certificate is always verified."""

import ssl
from functools import cache
from pathlib import Path

from retinode.errors import RetinodeError
from retinode.values import Value


class TlsSettings(Value):
    ca_file: Path | None = None  # the authorities to trust, in place of the system's
    certificate_file: Path | None = None  # ours, for a peer that asks for one
    key_file: Path | None = None  # unless the certificate's file holds it

    def client_context(self) -> ssl.SSLContext:
        return _context(self, ssl.Purpose.SERVER_AUTH)

    def server_context(self) -> ssl.SSLContext:
        return _context(self, ssl.Purpose.CLIENT_AUTH)


@cache  # reading the system's store takes tens of milliseconds
def _context(tls: TlsSettings, purpose: ssl.Purpose) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(purpose, cafile=tls.ca_file)
        if tls.certificate_file:
            context.load_cert_chain(tls.certificate_file, tls.key_file, password="")
    except OSError as error:
        files = ", ".join(str(file) for file in dict(tls).values() if file)
        raise RetinodeError(
            f"TLS cannot use {files}: {error.strerror}. Give PEM files, with no password."
        ) from None
    context.verify_mode = ssl.CERT_REQUIRED
    return context
