"""Defines the `[oidc]` table: whose JWTs are accepted, and which claims give which rights."""

import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, Field, SecretStr, field_validator, model_validator

from jobledger.config.tokens import GrantTable
from jobledger.jobs.validation import Table

# Only those with a public key: with HS256, whoever can verify a token can also make one.
Algorithm = Literal[
    "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA",
    "Ed25519",
]  # fmt: skip
Claims = Mapping[str, Any]


def _is_url(url: str) -> str:
    if not re.fullmatch(r"https?://[^\s/?#@]+([/?][^\s#]*)?", url):
        raise ValueError("must be an address, such as https://id.example")
    return url


Url = Annotated[str, AfterValidator(_is_url)]


class Role(GrantTable):
    """Rights for whoever has a token with these claims."""

    claim: dict[str, Any]

    @field_validator("claim")
    @classmethod
    def _can_be_matched(cls, claim: dict[str, Any]) -> dict[str, Any]:
        if not _is_condition(claim):
            raise ValueError(
                "give each claim a text, a number, true or false, or a list of those, as in "
                '{ groups = "growth" }. For everyone whom the issuer knows, write { sub = "*" }'
            )
        return claim

    def fits(self, claims: Claims) -> bool:
        # Many issuers let people enter any address.
        if "email" in self.claim and claims.get("email_verified") in (False, "false"):
            return False
        return _fits(self.claim, claims)


class IssuerTable(Table):
    """An issuer whose JWTs the API accepts."""

    issuer: Url
    audience: str | None = Field(None, min_length=1)
    roles: tuple[Role, ...] = Field(min_length=1)
    name_claim: str | None = None
    algorithms: tuple[Algorithm, ...] = Field(get_args(Algorithm), min_length=1)
    # Where the keys are, if not where the issuer's discovery document says.
    jwks_url: Url | None = None
    ca_file: Path | None = None
    # Holds a bearer token for reading the keys, which Kubernetes asks for.
    token_file: Path | None = None

    @property
    def audiences(self) -> list[str]:
        return [self.audience] if self.audience else []

    @model_validator(mode="after")
    def _has_audience(self) -> Self:
        if not self.audiences:
            raise ValueError("audience is required: without it, other services' tokens would work")
        return self


class Oidc(IssuerTable):
    """The issuer at which people sign in to the console, and any others."""

    # Without one, the API takes JWTs and the console offers no sign-in.
    client_id: str | None = Field(None, min_length=1)
    client_secret: SecretStr | None = None
    request_scopes: tuple[str, ...] = ("openid", "profile", "email")
    other_issuers: tuple[IssuerTable, ...] = ()

    @property
    def audiences(self) -> list[str]:
        """The console sends the ID token, whose audience is the client."""
        return list(dict.fromkeys(filter(None, (self.audience, self.client_id))))

    @property
    def issuers(self) -> tuple[IssuerTable, ...]:
        return self, *self.other_issuers

    @model_validator(mode="after")
    def _issuers_differ(self) -> Self:
        if len({it.issuer for it in self.issuers}) < len(self.issuers):
            raise ValueError("an issuer is listed twice: give it all its roles in one place")
        return self


def claim_at(claims: Any, name: str) -> Any:
    """The claim of that name, or else the nested one that its dots lead to, or None."""
    if not isinstance(claims, Mapping):
        return None
    if name in claims:
        return claims[name]
    nested = (claim_at(claims.get(outer), inner) for outer, inner in _splits(name))
    return next((it for it in nested if it is not None), None)


def _splits(name: str) -> Iterator[tuple[str, str]]:
    """At each dot in turn, since a claim's own name may have one, as `kubernetes.io` does."""
    return ((name[:n], name[n + 1 :]) for n, letter in enumerate(name) if letter == ".")


def _fits(wanted: Any, found: Any) -> bool:
    """Every key of a table must fit. Of a list, on either side, one item is enough."""
    if isinstance(wanted, list):
        return any(_fits(it, found) for it in wanted)
    if isinstance(found, list):
        return any(_fits(wanted, it) for it in found)
    if isinstance(wanted, dict):
        return all(_fits(it, claim_at(found, name)) for name, it in wanted.items())
    if isinstance(wanted, str) and isinstance(found, str):
        # Only `*` is special, since a group's name may hold brackets.
        return fnmatchcase(found, re.sub(r"[\[?]", r"[\g<0>]", wanted))
    return type(wanted) is type(found) and wanted == found


def _is_condition(wanted: Any) -> bool:
    if isinstance(wanted, dict | list):
        parts = wanted.values() if isinstance(wanted, dict) else wanted
        return bool(wanted) and all(map(_is_condition, parts))
    return isinstance(wanted, str | int | bool)
