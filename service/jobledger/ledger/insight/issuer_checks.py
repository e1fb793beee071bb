"""Checks for `doctor`: that the OpenID Connect issuers answer, and over TLS."""

import asyncio
import ipaddress
from collections.abc import AsyncIterator
from urllib.parse import urlsplit

from jobledger.config.oidc import IssuerTable
from jobledger.ledger.core.ledger import Ledger
from jobledger.model.errors import ConfigError, IssuerUnavailable


async def issuers(ledger: Ledger) -> AsyncIterator[tuple[str, str, str]]:
    """Gives each finding's code, its message, and its name for `acknowledged_warnings`."""
    tables = ledger.settings.oidc.issuers if ledger.settings.oidc else ()
    for table, failure in zip(tables, await asyncio.gather(*map(_failure, tables)), strict=True):
        if failure is not None:
            effect = "Tokens with a known key work for up to 7 days, and nobody can sign in there"
            yield "issuer_down", f"{failure}. {effect}", f"issuer_down:{table.issuer}"
        if _is_unprotected(url := table.jwks_url or table.issuer):
            message = f"whoever can alter the traffic to {url} can forge tokens: use https"
            yield "issuer_without_tls", message, f"issuer_without_tls:{table.issuer}"


async def _failure(table: IssuerTable) -> str | None:
    from jobledger.ledger.signon.issuer import Issuer

    try:
        await Issuer(table).public_keys()
    except (IssuerUnavailable, ConfigError) as error:
        return str(error)
    return None


def _is_unprotected(url: str) -> bool:
    parts = urlsplit(url)
    try:
        is_local = ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        is_local = parts.hostname == "localhost"
    return parts.scheme == "http" and not is_local
