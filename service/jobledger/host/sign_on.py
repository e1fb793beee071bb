"""Sets up OpenID Connect for a process, and imports its library only then."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import TYPE_CHECKING

from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.core.loops import Loop, repeat
from jobledger.model.errors import ConfigError

if TYPE_CHECKING:
    from jobledger.ledger.signon.sessions import Sessions
    from jobledger.ledger.signon.verifying import Verifier


def set_up(ledger: Ledger) -> tuple["Verifier | None", "Sessions | None"]:
    """What verifies JWTs and what signs people in, if they are configured. It asks no issuer."""
    if (oidc := ledger.settings.oidc) is None:
        return None, None
    if find_spec("joserfc") is None:
        raise ConfigError("the table [oidc] needs joserfc: pip install 'jobledger[oidc]'")
    from jobledger.ledger.signon.sessions import Sessions
    from jobledger.ledger.signon.verifying import Verifier

    verifier = Verifier(ledger, oidc)
    return verifier, Sessions(ledger, oidc, oidc.client_id, verifier) if oidc.client_id else None


def loops(verifier: "Verifier") -> Iterator[Loop]:
    for url, keys in verifier.keys.items():
        yield repeat(f"reading the keys of {url}", keys.refresh, keys.REFRESH_SECONDS)
