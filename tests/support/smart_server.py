"""A SMART authorisation server. It checks assertions with jwcrypto, while Retinode signs with PyJWT."""

import json
import time
from dataclasses import dataclass, field
from secrets import token_hex
from urllib.parse import parse_qsl

from jwcrypto.common import JWException
from jwcrypto.jwk import JWKSet
from jwcrypto.jwt import JWT

from tests.support.scripted_http import json_response, response


@dataclass
class SmartServer:
    client_id: str
    jwks: str = ""
    token_url: str = ""
    expires_in: int = 300
    tokens: set = field(default_factory=set)
    grants: list = field(default_factory=list)  # the header, claims and scope of each

    def guarding(self, resource_server):
        """A script for `scripted_http`."""

        def answer(request):
            if request.path.endswith("/.well-known/smart-configuration"):
                return [json_response({"token_endpoint": self.token_url})]
            if request.path.startswith("/token"):
                return [self._grant(dict(parse_qsl(request.body.decode())))]
            if request.headers.get("Authorization", "").removeprefix("Bearer ") not in self.tokens:
                return [response(401)]
            return resource_server(request)

        return answer

    def _grant(self, form):
        expected = {
            "iss": self.client_id,
            "sub": self.client_id,
            "aud": self.token_url,
            "exp": None,
            "jti": None,
        }
        try:
            keys = JWKSet.from_json(self.jwks)
            assertion = JWT(
                jwt=form["client_assertion"], key=keys, algs=["RS384", "ES384"], check_claims=expected
            )
        except JWException:
            return json_response({"error": "invalid_client"}, 400)
        header, claims = json.loads(assertion.header), json.loads(assertion.claims)
        rules = [
            form["grant_type"] == "client_credentials",
            form["client_assertion_type"] == "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
            header["typ"] == "JWT" and keys.get_key(header["kid"]),
            claims["exp"] <= time.time() + 300,
            all(claims["jti"] != earlier["jti"] for _, earlier, _ in self.grants),
        ]
        if not all(rules):
            return json_response({"error": "invalid_request"}, 400)
        self.grants.append((header, claims, form["scope"]))
        self.tokens.add(token := token_hex())
        return json_response({"access_token": token, "token_type": "bearer", "expires_in": self.expires_in})
