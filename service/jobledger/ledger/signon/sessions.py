"""Signs a person in to the console, with the authorization code flow and PKCE.

The service keeps nothing between the steps, so each may go to another replica. The browser holds
the flow's secrets and, afterwards, the ID token, which it sends as any other caller sends a JWT.
The service only relays, so that the client's secret stays here and the issuer needs no CORS.
"""

import base64
import hashlib
import secrets
from typing import NamedTuple
from urllib.parse import quote_plus

import httpx

from jobledger.config.oidc import Claims, Oidc
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.signon.issuer import Json
from jobledger.ledger.signon.verifying import Verifier, caller_of
from jobledger.model import text
from jobledger.model.errors import Unauthenticated


class Flow(NamedTuple):
    """Where to send the browser, and what it must keep until it comes back."""

    url: str
    state: str
    verifier: str


class Session(NamedTuple):
    """What a signed-in browser holds."""

    token: str
    refresh_token: str | None


class Sessions:
    """The three steps of a session: start, finish and renew."""

    def __init__(self, ledger: Ledger, oidc: Oidc, client_id: str, verifier: Verifier) -> None:
        self._oidc = oidc
        self._client_id = client_id
        self._secret = ledger.settings.oidc_client_secret or oidc.client_secret
        self._verifier = verifier
        self._issuer = verifier.keys[oidc.issuer].issuer

    async def start(self, redirect_uri: str) -> Flow:
        """Begins a flow. The issuer checks `redirect_uri` against those that are registered."""
        state, verifier = secrets.token_urlsafe(24), secrets.token_urlsafe(48)
        query = {
            "response_type": "code",
            "client_id": self._client_id,
            "redirect_uri": redirect_uri,
            "scope": " ".join(dict.fromkeys(("openid", *self._oidc.request_scopes))),
            "state": state,
            "nonce": _nonce(verifier),
            "code_challenge": _sha256(verifier),
            "code_challenge_method": "S256",
        }
        url = httpx.URL(await self._issuer.endpoint("authorization_endpoint"))
        return Flow(str(url.copy_merge_params(query)), state, verifier)

    async def finish(self, code: str, verifier: str, redirect_uri: str) -> Session:
        """Exchanges the code that the browser has come back with."""
        form = {"code": code, "code_verifier": verifier, "redirect_uri": redirect_uri}
        granted, claims = await self._exchange("authorization_code", form)
        if claims.get("nonce") != _nonce(verifier):
            raise _refused("its ID token belongs to another sign-in")
        return self._session(granted, claims, None)

    async def renew(self, refresh_token: str) -> Session:
        """Gets a new ID token, with the person's present claims."""
        granted, claims = await self._exchange("refresh_token", {"refresh_token": refresh_token})
        return self._session(granted, claims, refresh_token)

    async def _exchange(self, grant_type: str, form: dict[str, str]) -> tuple[Json, Claims]:
        form, auth = form | {"grant_type": grant_type, "client_id": self._client_id}, None
        if self._secret is not None:
            secret = self._secret.get_secret_value().strip()
            methods = (await self._issuer.discovered()).get("token_endpoint_auth_methods_supported")
            if methods and "client_secret_basic" not in methods:
                form["client_secret"] = secret
            else:
                auth = quote_plus(form.pop("client_id")), quote_plus(secret)
        url = await self._issuer.endpoint("token_endpoint")
        status, granted = await self._issuer.ask("POST", url, data=form, auth=auth)
        if status >= 500 or status == 429:
            raise self._issuer.unavailable(f"{url} answers {status}")
        if not isinstance(granted.get("id_token"), str):
            said = filter(None, (granted.get("error"), granted.get("error_description")))
            raise _refused(text.storable(": ".join(map(str, said)), 500) or "it sent no ID token")
        claims = await self._verifier.verify(granted["id_token"])
        if claims["iss"] != self._oidc.issuer:
            raise _refused("its ID token is another issuer's")
        return granted, claims

    def _session(self, granted: Json, claims: Claims, refresh_token: str | None) -> Session:
        # Someone without a role learns of it now, and not from each page.
        caller_of(self._oidc, claims)
        return Session(granted["id_token"], granted.get("refresh_token", refresh_token))


def _refused(cause: str) -> Unauthenticated:
    return Unauthenticated("sign_in_refused", f"the issuer did not sign you in ({cause})")


def _nonce(verifier: str) -> str:
    """Ties the ID token to the browser that holds the verifier, even if the issuer has no PKCE."""
    return _sha256(f"nonce {verifier}")


def _sha256(value: str) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(value.encode()).digest()).decode().rstrip("=")
