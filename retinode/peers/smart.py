"""SMART Backend Services: an access token in exchange for an assertion signed with the client's key."""

import json
import time
from base64 import urlsafe_b64encode
from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from hashlib import sha256
from http import HTTPStatus
from secrets import token_urlsafe
from typing import Any
from urllib.parse import urlencode, urljoin

import httpx
import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from pydantic import BaseModel, Field, ValidationError

from retinode.errors import HoldError
from retinode.peers import http
from retinode.settings.ehr import FhirServerDestination, SmartSettings

ASSERTION_TYPE = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
ASSERTION_SECONDS = 240  # SMART allows 300, and the server's clock may be behind ours
SPENT_AFTER = 0.8  # of a token's life
SMALLEST_RSA_BITS = 2048
PUBLIC_MEMBERS = {"RS384": ("e", "kty", "n"), "ES384": ("crv", "kty", "x", "y")}  # RFC 7638 3.2
OAUTH_ERRORS = (  # RFC 6749 5.2
    *("invalid_request", "invalid_client", "invalid_grant", "invalid_scope"),
    *("unauthorized_client", "unsupported_grant_type"),
)

PrivateKey = rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey


def _signing_key(client: SmartSettings) -> tuple[PrivateKey, str]:
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        key = load_pem_private_key(client.private_key.read().encode(), password=None)
        if isinstance(key, rsa.RSAPrivateKey) and key.key_size >= SMALLEST_RSA_BITS:
            return key, "RS384"
        if isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, ec.SECP384R1):
            return key, "ES384"
    raise HoldError(
        f"SMART cannot sign with {client.private_key}. Give a PEM private key with no password: "
        f"RSA of at least {SMALLEST_RSA_BITS} bits, or EC on the curve P-384."
    )


def _as_public_jwk(key: PrivateKey, algorithm: str, key_id: str | None) -> dict[str, str]:
    exported = jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True)
    members = {name: exported[name] for name in PUBLIC_MEMBERS[algorithm]}
    thumbprint = urlsafe_b64encode(sha256(json.dumps(members, separators=(",", ":")).encode()).digest())
    return members | {"kid": key_id or thumbprint.decode().rstrip("="), "alg": algorithm, "use": "sig"}


def public_jwk(client: SmartSettings) -> dict[str, str]:
    """What the server needs to check this client's signatures."""
    return _as_public_jwk(*_signing_key(client), client.key_id)


def _assertion(client: SmartSettings, token_url: str) -> str:
    key, algorithm = _signing_key(client)
    header = {"kid": _as_public_jwk(key, algorithm, client.key_id)["kid"]}
    if client.jwks_url:
        header["jku"] = client.jwks_url
    claims = {
        "iss": client.client_id,
        "sub": client.client_id,
        "aud": token_url,
        "exp": int(time.time()) + ASSERTION_SECONDS,
        "jti": token_urlsafe(24),
    }
    return jwt.encode(claims, key, algorithm, header)


class _Discovery(BaseModel):
    token_endpoint: str


class _Grant(BaseModel):
    access_token: str = Field(repr=False)
    token_type: str = Field(pattern="(?i)^bearer$")
    expires_in: float = 300


def _discovered_token_url(peer: http.HttpPeer) -> str:
    answer = peer.request("GET", ".well-known/smart-configuration")
    if not answer.succeeded and answer.status != HTTPStatus.NOT_FOUND:
        raise peer.refusal(answer, "SMART discovery")
    url = None
    with suppress(ValueError):
        url = urljoin(f"{peer.url}/", _Discovery.model_validate_json(answer.body).token_endpoint)
    if url is None:
        raise HoldError(f"{peer.name} does not say where it gives out tokens. Set smart.token_url.")
    if not http.same_origin(url, peer.url):
        raise HoldError(
            f"{peer.name} gives out tokens at an address that the configuration does not name. If you "
            "trust the token_endpoint in its .well-known/smart-configuration, set smart.token_url to it."
        )
    return url


def _grant(destination: FhirServerDestination, client: SmartSettings, scope: str) -> _Grant:
    with http.connect(destination, {"Accept": "application/json"}) as peer:
        token_url = client.token_url or _discovered_token_url(peer)
        form = {
            "grant_type": "client_credentials",
            "scope": scope,
            "client_assertion_type": ASSERTION_TYPE,
            "client_assertion": _assertion(client, token_url),
        }
        answer = replace(peer, url=token_url).request("POST", "", urlencode(form).encode(), http.FORM)
    if not answer.succeeded:
        error = next((name for name in OAUTH_ERRORS if f'"{name}"'.encode() in answer.body), "")
        if error and answer.status not in http.PASSING_STATUSES:
            raise HoldError(
                f"{peer.name} refused a SMART token ({error}). Check smart.client_id and smart.scope, "
                "this machine's clock, and that the server has the key that `retinode jwks` prints."
            )
        raise peer.refusal(answer, "the request for a SMART token")
    with suppress(ValidationError):
        return _Grant.model_validate_json(answer.body)
    raise HoldError(f"{peer.name} answered the request for a SMART token with none. Check smart.token_url.")


# Kept between deliveries: the header, and when it is spent. Threads that race get a valid token each.
_tokens: dict[Any, tuple[str, float]] = {}


@dataclass
class SmartAuth(httpx.Auth):
    destination: FhirServerDestination = field(repr=False)
    client: SmartSettings
    scope: str

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        request.headers["Authorization"] = self._authorization(renew=False)
        if (yield request).status_code == HTTPStatus.UNAUTHORIZED:  # revoked, or it ran out early
            request.headers["Authorization"] = self._authorization(renew=True)
            yield request

    def _authorization(self, *, renew: bool) -> str:
        key = self.destination.url, self.destination.tls, self.client, self.scope
        if renew or key not in _tokens or time.monotonic() >= _tokens[key][1]:
            asked = time.monotonic()
            grant = _grant(self.destination, self.client, self.scope)
            header = http.bearer(grant.access_token, self.destination.name)
            _tokens[key] = header, asked + grant.expires_in * SPENT_AFTER
        return _tokens[key][0]
