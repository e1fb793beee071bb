"""Authenticates requests by bearer token, and refuses cross-origin requests."""

import hashlib
import hmac
import ipaddress
from collections.abc import Awaitable, Callable
from fnmatch import fnmatchcase
from functools import lru_cache

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Send
from starlette.types import Scope as Connection

from jobledger.api import problems
from jobledger.config.settings import Settings
from jobledger.config.tokens import ANONYMOUS, Caller, Scope, Token
from jobledger.host.running import Service
from jobledger.model import text
from jobledger.model.errors import Forbidden, Unauthenticated


class Tokens:
    """Checks a request's bearer token: against the configured ones, and else as a JWT."""

    def __init__(self, settings: Settings, service: Callable[[], Awaitable[Service]]) -> None:
        self._is_open = not settings.authenticates
        self._user_header = settings.trusted_user_header
        self._known = [(_digest(it.secret.get_secret_value()), it) for it in settings.tokens]
        self._service = service

    async def admit(self, headers: Headers, scope: Scope | None) -> Caller:
        """Returns the caller, or raises 401 or 403. With no `scope`, any known token will do."""
        if self._is_open:
            return ANONYMOUS
        kind, _, secret = headers.get("authorization", "").partition(" ")
        if kind.lower() != "bearer":
            raise Unauthenticated("token_required", "send a token, as Authorization: Bearer TOKEN")
        # Digests have one length, and every token is compared, so timing tells nothing.
        offered = _digest(secret := secret.strip())
        if matches := [it for known, it in self._known if hmac.compare_digest(known, offered)]:
            caller, holder = self._caller_of(matches[0], headers), matches[0].name
        elif (verifier := (await self._service()).verifier) is not None:
            caller = verifier.remembered(offered) or await verifier.admit(secret, offered)
            holder = caller.signature
        else:
            raise Unauthenticated("token_unknown", "the token is not one of this service's")
        if scope is not None and not any(scope in it.scopes for it in caller.grants):
            raise Forbidden("scope_missing", f'the token "{holder}" lacks the scope "{scope}"')
        return caller

    def _caller_of(self, token: Token, headers: Headers) -> Caller:
        user = None
        if self._user_header and token.trust_user_header:
            # Starlette reads headers as Latin-1, and proxies send UTF-8.
            sent = headers.get(self._user_header, "").encode("latin-1")
            user = sent.decode(errors="replace").strip()
        return Caller.named(text.name(user or token.name), token.grant)


class SameOrigin:
    """ASGI middleware that refuses cross-origin requests and DNS rebinding."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._settings = settings

    async def __call__(self, connection: Connection, receive: Receive, send: Send) -> None:
        app = self._app
        if connection["type"] == "http" and (refusal := self._check(dict(connection["headers"]))):
            app = problems.respond(problems.of_refusal(refusal))
        await app(connection, receive, send)

    def _check(self, headers: dict[bytes, bytes]) -> Forbidden | None:
        settings = self._settings
        host = headers.get(b"host", b"").decode("latin-1").lower()
        if not settings.authenticates and not _is_own_host(host, settings.allowed_hosts):
            return Forbidden(
                "host_not_allowed",
                f'this service has no tokens, so it does not answer as "{text.name(host)}": '
                "set tokens, or add the name to allowed_hosts",
            )
        if b"origin" not in headers:
            return None
        origin = headers[b"origin"].decode("latin-1")
        if (
            origin.partition("://")[2].lower() == host
            # Only a browser sets this, and it holds behind a proxy that rewrites Host.
            or headers.get(b"sec-fetch-site") == b"same-origin"
            or origin in settings.cors_origins
            or "*" in settings.cors_origins
        ):
            return None
        return Forbidden(
            "origin_not_allowed",
            f'a page from "{text.name(origin)}" may not call this service: add it to cors_origins',
        )


@lru_cache(maxsize=64)
def _is_own_host(host: str, allowed: tuple[str, ...]) -> bool:
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    # Nobody else can own an address, or a name without a dot, in the public DNS.
    if "." not in name or name.endswith(".localhost"):
        return True
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return any(fnmatchcase(name, pattern.lower()) for pattern in allowed)
    return True


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()
