"""Routes with which the console signs a person in at an OpenID Connect issuer."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from fastapi import Response
from pydantic import Field

from jobledger.api.routing import WITH_BODY, ApiRequest, Input, answer, routes
from jobledger.ledger.core import views
from jobledger.model.errors import NotFound

if TYPE_CHECKING:
    from jobledger.ledger.signon.sessions import Sessions

group = routes("sign-on")

_STARTING = (*WITH_BODY, 404, 422, 503)
_EXCHANGING = (*_STARTING, 401, 403)


class SignOnStart(Input):
    redirect_uri: str = Field(max_length=2000, pattern=r"^https?://[!-~]+$")
    """Where the issuer sends the browser back to. It must be registered there."""


class SignOnFinish(SignOnStart):
    code: str = Field(pattern=r"^[ -~]+$")
    verifier: str = Field(pattern=r"^[ -~]+$")


class SignOnRenewal(Input):
    refresh_token: str = Field(pattern=r"^[ -~]+$")


@dataclass(slots=True)
class SignOn(views.View):
    issuer: str | None
    """Where people sign in. Null if they cannot."""
    takes_tokens: bool
    """Whether the service also has tokens of its own."""


@dataclass(slots=True)
class SignOnFlow(views.View):
    url: str
    """Send the browser here."""
    state: str
    """The issuer must send the browser back with this."""
    verifier: str
    """Keep it secret, and send it with the code."""


@dataclass(slots=True)
class SignOnSession(views.View):
    token: str
    """The issuer's ID token. Send it as the bearer token."""
    refresh_token: str | None


@group.add("GET", "/v1/sign-on", "public", SignOn)
async def get_sign_on(request: ApiRequest) -> Response:
    """How a person can sign in."""
    settings = (await request.app.state.service()).ledger.settings
    issuer = settings.oidc.issuer if settings.oidc and settings.oidc.client_id else None
    return answer(SignOn(issuer, bool(settings.tokens)))


@group.add("POST", "/v1/sign-on/start", "public", SignOnFlow, problems=_STARTING)
async def start_sign_on(request: ApiRequest, body: SignOnStart) -> Response:
    """Begins the authorization code flow, with PKCE."""
    flow = await (await _sessions(request)).start(body.redirect_uri)
    return answer(SignOnFlow(*flow))


@group.add("POST", "/v1/sign-on/finish", "public", SignOnSession, problems=_EXCHANGING)
async def finish_sign_on(request: ApiRequest, body: SignOnFinish) -> Response:
    """Exchanges the issuer's code for a session."""
    session = await (await _sessions(request)).finish(body.code, body.verifier, body.redirect_uri)
    return answer(SignOnSession(*session))


@group.add("POST", "/v1/sign-on/renew", "public", SignOnSession, problems=_EXCHANGING)
async def renew_sign_on(request: ApiRequest, body: SignOnRenewal) -> Response:
    """Renews a session whose token has expired."""
    return answer(SignOnSession(*await (await _sessions(request)).renew(body.refresh_token)))


async def _sessions(request: ApiRequest) -> "Sessions":
    sessions: Sessions | None = (await request.app.state.service()).sessions
    if sessions is None:
        raise NotFound("sign_on_off", "people cannot sign in: set client_id under [oidc]")
    return sessions
