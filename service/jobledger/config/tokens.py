"""Defines callers and their rights, and the tokens of the config file that give them."""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Annotated, Literal, get_args

from pydantic import Field, SecretStr, field_validator

from jobledger.jobs.validation import Table

Scope = Literal["read", "run", "report", "admin"]

ALL_SCOPES: frozenset[Scope] = frozenset(get_args(Scope))
ALL_JOBS = ("*",)
SHORTEST_SECRET = 16


@dataclass(frozen=True, slots=True)
class Grant:
    """Scopes on the jobs that fit the patterns in `jobs`, and the jobs that may be approved."""

    scopes: frozenset[Scope]
    jobs: tuple[str, ...] = ALL_JOBS
    approves: tuple[str, ...] = ()

    def covers(self, job: str) -> bool:
        return "*" in self.jobs or _fits(job, self.jobs)


@dataclass(frozen=True, slots=True)
class Caller:
    """Who makes a request, and what they may do.

    Grants add up one by one: `read` on all jobs and `run` on a few is not `run` on all.
    """

    # What timelines and `created_by` show. Two people may share it. None without authentication.
    name: str | None
    # What tells callers apart, from `named` or `signed_in`. None without authentication.
    identity: str | None
    grants: tuple[Grant, ...]

    @classmethod
    def named(cls, name: str, *grants: Grant) -> "Caller":
        """A token, or the user that a trusted proxy names. The same name is the same identity."""
        return cls(name, f"name:{name}", grants)

    @classmethod
    def signed_in(cls, name: str, issuer: str, subject: str, *grants: Grant) -> "Caller":
        """Someone whom an OpenID Connect issuer vouches for."""
        return cls(name, f"oidc:{issuer} {subject}", grants)

    @property
    def signature(self) -> str:
        return self.name or "anonymous"

    @property
    def scopes(self) -> frozenset[Scope]:
        """The scopes that the caller has on at least one job."""
        return frozenset(scope for grant in self.grants for scope in grant.scopes)

    def may(self, scope: Scope, job: str) -> bool:
        # A loop, since every request and every entry of a list asks.
        for grant in self.grants:  # noqa: SIM110
            if scope in grant.scopes and grant.covers(job):
                return True
        return False

    def may_all(self, scope: Scope) -> bool:
        """Whether the caller has the scope on every job, known or not."""
        return any(scope in it.scopes and "*" in it.jobs for it in self.grants)

    def jobs(self, scope: Scope) -> tuple[str, ...]:
        """The patterns of the jobs on which the caller has the scope."""
        return tuple(job for it in self.grants if scope in it.scopes for job in it.jobs)

    def approves(self, job: str) -> bool:
        return any(_fits(job, it.approves) for it in self.grants)

    def knows(self, job: str) -> bool:
        """Whether the caller has any right on the job. Other jobs do not exist for the caller."""
        return any(it.covers(job) for it in self.grants) or self.approves(job)


# Whoever calls a service without authentication, or reaches the store directly.
ANONYMOUS = Caller(None, None, (Grant(ALL_SCOPES),))

_Pattern = Annotated[str, Field(min_length=1, max_length=200)]


class GrantTable(Table):
    """The keys with which the config file gives rights."""

    scopes: frozenset[Scope] = Field(min_length=1)
    jobs: tuple[_Pattern, ...] = Field(ALL_JOBS, min_length=1)
    approves: tuple[_Pattern, ...] = ()

    @property
    def grant(self) -> Grant:
        scopes = ALL_SCOPES if "admin" in self.scopes else self.scopes
        return Grant(scopes, self.jobs, self.approves)


class Token(GrantTable):
    """One bearer token of the config file."""

    name: str = Field(min_length=1, max_length=100)
    secret: SecretStr
    # Whether requests with this token may name their user in `trusted_user_header`.
    trust_user_header: bool = False

    @field_validator("secret")
    @classmethod
    def _fits_a_header(cls, secret: SecretStr) -> SecretStr:
        text = secret.get_secret_value().strip()
        if len(text) < SHORTEST_SECRET or not (text.isascii() and text.isprintable()):
            raise ValueError(
                f"use {SHORTEST_SECRET} or more ASCII characters, as of `openssl rand -hex 24`"
            )
        return SecretStr(text)


def _fits(job: str, patterns: Iterable[str]) -> bool:
    # A name such as "(bulk)" or "(other)" stands for runs of any team's jobs.
    return not job.startswith("(") and any(fnmatchcase(job, pattern) for pattern in patterns)
