"""Keeps an issuer's public keys up to date, and through its outages.

A copy is kept in the store, so a replica that starts while the issuer is down can verify tokens.
"""

import asyncio
import contextlib
from collections.abc import Iterable

from joserfc import jwk
from joserfc.errors import JoseError
from msgspec import Raw, json

from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.signon.issuer import Issuer, Json
from jobledger.model.changes import Change, Record, RecordKey, RecordWrite
from jobledger.model.errors import IssuerUnavailable, StoreUnavailable
from jobledger.model.text import digest
from jobledger.model.times import DAY, SECOND

# However many tokens come with an unknown key, they cause one request in this time.
REFETCH_EVERY = 5 * SECOND
# Keys that the issuer has not confirmed for this long verify nothing.
TRUSTED_FOR = 7 * DAY

_MOST_KEYS = 100
# Without certificate chains, a key set fits a small record.
_FIELDS = ("kty", "kid", "alg", "n", "e", "crv", "x", "y")


class Keys:
    """The signing keys of one issuer."""

    # A key that the issuer withdraws works for this long at most.
    REFRESH_SECONDS = 300

    def __init__(self, ledger: Ledger, issuer: Issuer) -> None:
        self.issuer = issuer
        # Rises whenever the keys change, after which a token must be verified again.
        self.version = 0
        self._ledger = ledger
        self._record_key = RecordKey("marker", digest("issuer keys", issuer.url))
        self._published: list[Json] = []
        self._keys: list[jwk.Key] = []
        self._confirmed_at = 0
        self._refetched_at = 0
        self._failure: str | None = None
        self._fetching = asyncio.Lock()

    def matching(self, key_id: object) -> list[jwk.Key]:
        """The keys that may have signed a token with this `kid`, which is optional."""
        if self._ledger.clock() > self._confirmed_at + TRUSTED_FOR:
            return []
        return [key for key in self._keys if key_id is None or key.kid in (key_id, None)]

    async def refresh(self) -> None:
        """Reads the keys from the issuer. If that fails it raises, and keeps those that it has."""
        async with self._fetching:
            await self._fetch()

    async def refetch(self) -> None:
        """Refreshes for a token that no known key fits, unless that was just done.

        Raises if the latest request to the issuer has failed.
        """
        async with self._fetching:
            if abs(self._ledger.clock() - self._refetched_at) >= REFETCH_EVERY:
                try:
                    await self._fetch()
                finally:
                    self._refetched_at = self._ledger.clock()
            elif self._failure is not None:
                raise IssuerUnavailable(self._failure)

    async def recall(self) -> None:
        """Takes the stored copy, if another process has heard from the issuer more recently."""
        with contextlib.suppress(StoreUnavailable):
            record = await self._ledger.raw_record(self._record_key)
            if record is not None and record.time > self._confirmed_at:
                with contextlib.suppress(ValueError):
                    self._use(json.decode(record.body, type=list[Json]), record.time)

    async def _fetch(self) -> None:
        is_up = self._ledger.metrics.issuer_up.labels(self.issuer.url)
        try:
            published = await read_keys(self.issuer)
        except IssuerUnavailable as error:
            self._failure = str(error)
            is_up.set(0)
            await self.recall()
            raise
        self._failure = None
        is_up.set(1)
        self._use(published, self._ledger.clock())
        if self._ledger.format > 1:
            with contextlib.suppress(StoreUnavailable):
                await self._store()

    def _use(self, published: list[Json], confirmed_at: int) -> None:
        self._confirmed_at = confirmed_at
        if published != self._published:
            self._published, self._keys = published, _imported(published)
            self.version += 1

    async def _store(self) -> None:
        before, now = await self._ledger.raw_record(self._record_key), self._confirmed_at
        body = Raw(json.encode(self._published))
        if before is None or before.body != body or before.time < now - DAY:
            after = Record(*self._record_key, now, before.revision + 1 if before else 1, body)
            # If this conflicts, another replica has just stored them.
            await self._ledger.commit(Change(records=(RecordWrite(before, after),)))


async def read_keys(issuer: Issuer) -> list[Json]:
    """The issuer's keys for signatures, without those for encryption or of an unknown type."""
    signing = (
        {name: key[name] for name in _FIELDS if name in key}
        for key in (await issuer.public_keys())[:_MOST_KEYS]
        if key.get("use", "sig") == "sig"
    )
    if not (usable := [key for key in signing if _imported([key])]):
        raise issuer.unavailable("its key set has no RSA, EC or OKP key for signatures")
    return usable


def _imported(published: Iterable[Json]) -> list[jwk.Key]:
    keys = []
    for key in published:
        with contextlib.suppress(JoseError, ValueError, KeyError, TypeError):
            keys.append(jwk.import_key(key))
    return keys
