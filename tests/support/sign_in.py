"""An OAuth client that a test steers through sign-in, one request at a time."""

import base64
import hashlib
import itertools
import secrets
from urllib.parse import parse_qsl, urlsplit

from tests.support.records import bearer
from tests.support.site import KEY

PUBLIC_URL = "https://tools.example.com"  # what the manifest says; requests go straight to the gateway's own port
REDIRECT = "https://client.example.com/callback"


def query_of(url):
    return dict(parse_qsl(urlsplit(url).query))


def without_none(values):
    return {name: value for name, value in values.items() if value is not None}


class OAuthClient:
    """Each request goes to the next of the `gateways`. A parameter that is changed to None is left out."""

    def __init__(self, *gateways, id=None, redirect=REDIRECT, url=PUBLIC_URL, **metadata):
        self._gateways = itertools.cycle(gateways)
        self.redirect, self.url, self.verifier = redirect, url, secrets.token_urlsafe(48)
        if id is None:
            usual = {"client_name": "Test client", "redirect_uris": [redirect], "token_endpoint_auth_method": "none"}
            self.registration = self.http.post("/oauth/register", json=without_none(usual | metadata))
            id = self.registration.json().get("client_id")
        self.id = id

    @property
    def http(self):
        return next(self._gateways).http

    def request(self, **changes):
        challenge = base64.urlsafe_b64encode(hashlib.sha256(self.verifier.encode()).digest()).rstrip(b"=").decode()
        usual = {"response_type": "code", "client_id": self.id, "redirect_uri": self.redirect, "state": "a b&c"}
        usual |= {"code_challenge": challenge, "code_challenge_method": "S256", "resource": f"{self.url}/mcp"}
        return without_none(usual | changes)

    def authorize(self, **changes):
        return self.http.get("/oauth/authorize", params=self.request(**changes))

    def consent(self, key=KEY, allow=True, **changes):
        query = self.request(**changes)
        return self.http.post("/api/v1/consent", params=query, json={"allow": allow}, headers=bearer(key))

    def code(self, key=KEY, **changes):
        assert (sent := self.authorize(**changes)).status_code == 303, sent.text
        assert sent.headers["location"].startswith(f"{self.url}/me#/consent?")
        decided = self.consent(key, **changes)
        assert decided.is_success, decided.text
        return query_of(decided.json()["redirect"])["code"]

    def post(self, route, auth=None, **form):
        return self.http.post(route, data=without_none({"client_id": self.id} | form), auth=auth)

    def redeem(self, code, **changes):
        form = {"code": code, "redirect_uri": self.redirect, "code_verifier": self.verifier} | changes
        return self.post("/oauth/token", **{"grant_type": "authorization_code"} | form)

    def sign_in(self, key=KEY, **changes):
        answer = self.redeem(self.code(key, **changes))
        assert answer.status_code == 200, answer.text
        return answer.json()

    def refresh(self, tokens, **changes):
        return self.post("/oauth/token", grant_type="refresh_token", refresh_token=tokens["refresh_token"], **changes)

    def list_tools(self, tokens, route="/mcp"):
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
        return self.http.post(route, json=request, headers=bearer(tokens["access_token"]))
