"""Verifies a JWT against the configured issuers, and maps its claims to a caller."""

import contextlib
import json
from typing import Any, NamedTuple

from joserfc import jws, jwt
from joserfc.errors import ClaimError, ExpiredTokenError, JoseError

from jobledger.config.oidc import Claims, IssuerTable, Oidc, claim_at
from jobledger.config.tokens import Caller
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.signon.issuer import Issuer
from jobledger.ledger.signon.keys import Keys
from jobledger.model import limits, text
from jobledger.model.errors import Forbidden, IssuerUnavailable, Unauthenticated
from jobledger.model.times import SECOND

# For clocks that disagree.
LEEWAY_SECONDS = 30

_REMEMBERED = 10_000
# A remembered token is verified again after this, so that none outlives the trust in its key.
_REMEMBERED_FOR = 3600 * SECOND
_NAME_CLAIMS = ("preferred_username", "email", "sub")


class _Registry(jws.JWSRegistry):
    """Takes the headers that issuers really send: with fields of their own, or a certificate."""

    max_header_length = 16 * limits.KIB

    def __init__(self, algorithms: tuple[str, ...] = ()) -> None:
        super().__init__(algorithms=list(algorithms), strict_check_header=False)


class _Verified(NamedTuple):
    """The outcome of verifying a token. It holds until a time, or until the keys change."""

    caller: Caller
    until: int
    keys: Keys
    version: int


class Verifier:
    """Turns JWTs into callers. It remembers each, so that only its first use costs a signature."""

    def __init__(self, ledger: Ledger, oidc: Oidc) -> None:
        self.keys = {table.issuer: Keys(ledger, Issuer(table)) for table in oidc.issuers}
        self._clock = ledger.clock
        self._verified: dict[bytes, _Verified] = {}

    def remembered(self, token_digest: bytes) -> Caller | None:
        it = self._verified.get(token_digest)
        if it is not None and self._clock() < it.until and it.version == it.keys.version:
            return it.caller
        return None

    async def admit(self, token: str, token_digest: bytes) -> Caller:
        """Verifies the token, and remembers its caller under the digest."""
        claims = await self.verify(token)
        keys = self.keys[claims["iss"]]
        caller = caller_of(keys.issuer.table, claims)
        until = min((claims["exp"] + LEEWAY_SECONDS) * SECOND, self._clock() + _REMEMBERED_FOR)
        self._verified.pop(token_digest, None)
        self._verified[token_digest] = _Verified(caller, until, keys, keys.version)
        if len(self._verified) > _REMEMBERED:
            del self._verified[next(iter(self._verified))]
        return caller

    async def verify(self, token: str) -> Claims:
        """The token's claims, if its issuer, algorithm, signature, audience and times are right."""
        header, claims = _unverified(token)
        if not isinstance(url := claims.get("iss"), str) or (keys := self.keys.get(url)) is None:
            raise _invalid(f'its issuer "{_shown(url)}" is not one of this service\'s')
        table = keys.issuer.table
        if header.get("alg") not in table.algorithms:
            raise _invalid(f'its algorithm "{_shown(header.get("alg"))}" is not allowed')
        # Before the signature, so that a token that cannot pass causes no request to the issuer.
        self._check_claims(table, claims)
        if _is_signed(token, header, keys):
            return claims
        await keys.recall()
        if _is_signed(token, header, keys):
            return claims
        try:
            await keys.refetch()
        except IssuerUnavailable as error:
            raise IssuerUnavailable(f"no known key fits the token, and we {error}") from None
        if not _is_signed(token, header, keys):
            raise _invalid(f"no key of {url} has signed it")
        return claims

    def _check_claims(self, table: IssuerTable, claims: dict[str, Any]) -> None:
        rules = jwt.JWTClaimsRegistry(
            self._clock() // SECOND,
            LEEWAY_SECONDS,
            sub={"essential": True},
            exp={"essential": True},
            aud={"essential": True, "values": table.audiences},
        )
        try:
            rules.validate(claims)
        except ExpiredTokenError:
            raise Unauthenticated("token_expired", "the token has expired: get a new one") from None
        except ClaimError as error:
            if error.claim != "aud":
                raise _invalid(error.description) from None
            wanted = " or ".join(f'"{it}"' for it in table.audiences)
            raise _invalid(f'its audience is "{_shown(claims.get("aud"))}", not {wanted}') from None


def caller_of(table: IssuerTable, claims: Claims) -> Caller:
    """The caller with the grant of each role that fits. Refuses claims that fit none."""
    names = (claim_at(claims, it) for it in (table.name_claim, *_NAME_CLAIMS) if it)
    name = text.name(next(it for it in names if it and isinstance(it, str)))
    if not (grants := [role.grant for role in table.roles if role.fits(claims)]):
        asked = sorted({claim for role in table.roles for claim in role.claim})
        found = json.dumps({claim: claim_at(claims, claim) for claim in asked}, ensure_ascii=False)
        raise Forbidden(
            "no_role",
            f'"{name}" has no rights here, since no role fits the claims {found}: '
            "ask an administrator for one",
        )
    return Caller.signed_in(name, table.issuer, text.storable(claims["sub"], 1024), *grants)


def _unverified(token: str) -> tuple[dict[str, Any], dict[str, Any]]:
    with contextlib.suppress(JoseError, ValueError, TypeError, RecursionError):
        parts = jws.extract_compact(token.encode(), registry=_Registry())
        header, claims = parts.headers(), json.loads(parts.payload)
        if isinstance(header, dict) and isinstance(claims, dict):
            return header, claims
    raise Unauthenticated("token_unknown", "the token is neither one of this service's nor a JWT")


def _is_signed(token: str, header: dict[str, Any], keys: Keys) -> bool:
    registry = _Registry(keys.issuer.table.algorithms)
    for key in keys.matching(header.get("kid")):
        try:
            jws.deserialize_compact(token, key, registry=registry)
        except (JoseError, ValueError, TypeError):
            continue
        return True
    return False


def _invalid(cause: str) -> Unauthenticated:
    return Unauthenticated("token_invalid", f"the token is refused: {cause}")


def _shown(value: object) -> str:
    return text.name(", ".join(map(str, value)) if isinstance(value, list) else str(value))
