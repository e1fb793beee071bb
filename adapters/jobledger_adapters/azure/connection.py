"""The table of one deployment: its requests, with their deadlines and retries."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, suppress
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any, TypeVar

from aiohttp import ClientError
from azure.core import MatchConditions
from azure.core.exceptions import AzureError
from azure.data.tables import TableEntity, UpdateMode
from azure.data.tables.aio import TableClient

from jobledger.model.errors import StoreUnavailable
from jobledger.model.times import from_datetime
from jobledger_adapters.azure.keys import Range
from jobledger_adapters.azure.rows import HEADS, Row, Write

T = TypeVar("T")
R = TypeVar("R")

# A request is given up when the service has answered none for this long, which is just over the
# five seconds that it may spend on one page. A slow answer among others is no outage, and may take
# up to _REQUEST_SECONDS.
_SILENCE_SECONDS = 5.5
_REQUEST_SECONDS = 20
_TRIES = 5
_PAGE_ROWS = 1000
_WITHOUT_BODY = ["RowKey", "Timestamp", *HEADS]

_CONFLICTS = {
    "EntityAlreadyExists",
    "UpdateConditionNotSatisfied",
    "ConditionNotMet",
    "ResourceNotFound",
    "EntityNotFound",
}


class Rejected(StoreUnavailable):
    """The service answered, and sending the same again would not help."""

    def __init__(self, message: str, code: str) -> None:
        super().__init__(message)
        self.code = code


class _Transient(StoreUnavailable):
    """The request may or may not have been carried out."""


class Table:
    def __init__(self, client: TableClient, account: str, resources: AsyncExitStack) -> None:
        self.label = f'table "{client.table_name}" of the Azure storage account "{account}"'
        self._client = client
        self._resources = resources
        self._answered_at = 0.0

    async def create(self) -> None:
        await _unless({"TableAlreadyExists"}, self._repeat(self._client.create_table))

    async def get(self, partition: str, key: str, *, body: bool = True) -> Row | None:
        select = None if body else _WITHOUT_BODY
        request = partial(self._client.get_entity, partition, key, select=select)
        entity = await _unless(_CONFLICTS, self._repeat(request))
        return None if entity is None else _row(entity)

    async def scan(
        self, partition: str, keys: Range, limit: int | None = None, *, body: bool = True
    ) -> list[Row]:
        """The first `limit` rows. Only the lack of a token ends them: a page may be empty."""
        if keys.start >= keys.stop:
            return []
        rows: list[Row] = []
        token = None
        while True:
            size = _PAGE_ROWS if limit is None else min(limit - len(rows), _PAGE_ROWS)
            page, token = await self._repeat(
                partial(self._page, partition, keys, size, body, token)
            )
            rows += page
            if token is None or len(rows) == limit:
                return rows

    async def write(
        self, partition: str, writes: Sequence[Write], receipt: str | None = None
    ) -> list[str | None] | None:
        """One transaction. Gives the ETags that are known, or None if a condition did not hold.

        `receipt` is a row that only this transaction creates. It tells whether a conflict after a
        lost answer is with the transaction's own first try.
        """
        operations = [_operation(partition, write) for write in writes]
        tries = 0

        async def send() -> list[str | None]:
            nonlocal tries
            tries += 1
            return [part.get("etag") for part in await self._client.submit_transaction(operations)]

        etags = await _unless(_CONFLICTS, self._repeat(send))
        if etags is not None or tries == 1 or receipt is None:
            return etags
        if await self.get(partition, receipt, body=False):
            return [None] * len(writes)
        # The first try may have landed, and its receipt been folded into the counters since.
        raise StoreUnavailable(f"{self.label} did not say whether a write landed")

    async def clock(self, partition: str, key: str) -> int:
        """The service's time, to the second, as it answers a read of this row."""
        dates: list[str] = []

        def note(response: Any) -> None:
            dates.append(response.http_response.headers["Date"])

        await self._repeat(partial(self._client.get_entity, partition, key, raw_response_hook=note))
        return from_datetime(parsedate_to_datetime(dates[-1]))

    async def close(self) -> None:
        await self._resources.aclose()

    async def _page(
        self, partition: str, keys: Range, size: int, body: bool, token: Any
    ) -> tuple[list[Row], Any]:
        pages: Any = self._client.query_entities(
            "PartitionKey eq @partition and RowKey ge @start and RowKey lt @stop",
            parameters={"partition": partition, "start": keys.start, "stop": keys.stop},
            select=None if body else _WITHOUT_BODY,
            results_per_page=size,
        ).by_page(token)
        rows = [_row(entity) async for entity in await anext(pages)]
        return rows, pages.continuation_token

    async def _repeat(self, request: Callable[[], Awaitable[T]]) -> T:
        began = asyncio.get_running_loop().time()
        for failures in range(_TRIES - 1):
            with suppress(_Transient):
                return await self._send(request(), began)
            await pause(failures, first=0.1)
        return await self._send(request(), began)

    async def _send(self, request: Awaitable[T], began: float) -> T:
        loop = asyncio.get_running_loop()
        task = asyncio.ensure_future(request)
        try:
            while not task.done():
                silence = max(began, self._answered_at) + _SILENCE_SECONDS
                if (left := min(silence, began + _REQUEST_SECONDS) - loop.time()) <= 0:
                    raise StoreUnavailable(f"{self.label} did not answer in time")
                await asyncio.wait([task], timeout=left)
            answer = task.result()
        except (AzureError, ClientError) as error:
            failure = self._failure(error)
            if isinstance(failure, Rejected):
                self._answered_at = loop.time()
            # The SDK's text may quote a URL with its signature.
            raise failure from None
        finally:
            task.cancel()
        self._answered_at = loop.time()
        return answer

    def _failure(self, error: Exception) -> StoreUnavailable:
        status = getattr(error, "status_code", None)
        if status is None or status < 400:
            cause = getattr(error, "inner_exception", None) or error
            return _Transient(f"{self.label} cannot be reached: {type(cause).__name__}")
        code = getattr(error, "error_code", None) or ""
        code = getattr(code, "value", code)
        message = f"{self.label} answered {status} {code}"
        return _Transient(message) if status >= 500 or status == 408 else Rejected(message, code)


async def pause(failures: int, first: float = 0.01) -> None:
    await asyncio.sleep(min(first * 2**failures, 1) * random.uniform(0.2, 1))


async def each(work: Callable[[T], Awaitable[R]], items: Iterable[T], width: int = 16) -> list[R]:
    """`work` for all items, `width` at a time.

    After a failure none is started, but those under way finish: their writes may land.
    """
    waiting = enumerate(listed := list(items))
    results: dict[int, R] = {}
    failures: list[Exception] = []

    async def drain() -> None:
        for place, item in waiting:
            if failures:
                return
            try:
                results[place] = await work(item)
            except Exception as failure:
                failures.append(failure)

    await asyncio.gather(*(drain() for _ in listed[:width]))
    if failures:
        raise failures[0]
    return [results[place] for place in range(len(listed))]


async def _unless(codes: set[str], request: Awaitable[T]) -> T | None:
    try:
        return await request
    except Rejected as rejected:
        if rejected.code in codes:
            return None
        raise


def _row(entity: TableEntity) -> Row:
    properties = {name: value for name, value in entity.items() if isinstance(value, bytes)}
    return Row(entity["RowKey"], str(entity.metadata["etag"]), properties)


def _operation(partition: str, write: Write) -> tuple[str, dict[str, Any], dict[str, Any]]:
    entity = {"PartitionKey": partition, "RowKey": write.key, **write.properties}
    if write.action == "create":
        return "create", entity, {"response_preference": "return-no-content"}
    options: dict[str, Any] = {}
    if write.etag:
        options = {"etag": write.etag, "match_condition": MatchConditions.IfNotModified}
    if write.action == "delete":
        return "delete", entity, options
    if write.action == "merge":
        return "update", entity, {"mode": UpdateMode.MERGE, **options}
    return "update" if write.etag else "upsert", entity, {"mode": UpdateMode.REPLACE, **options}
