"""Makes one API call: builds the request, retries it where that is safe, reads the answer."""

import json
import random
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
from pydantic import ValidationError

from jobledger.client.answers import Answer, Page, Problem, Run
from jobledger.client.errors import ClientError, Unavailable, error_of
from jobledger.client.steps import Item, Items, Pause, Steps
from jobledger.jobs import tracing
from jobledger.jobs.calls import as_json

A = TypeVar("A", bound=Answer)

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 5
_NOT_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)


@dataclass(frozen=True)
class Session:
    """Builds and retries API calls. `http` holds the service's address and the token."""

    http: httpx.Client | httpx.AsyncClient
    retry_seconds: float

    def ask(
        self,
        kind: type[A],
        route: str,
        *ids: str,
        query: Mapping[str, Any] | None = None,
        body: Any = None,
        key: str | None = None,
        repeatable: bool = False,
        headers: Mapping[str, str] | None = None,
    ) -> Steps[A]:
        """Calls a route such as `"POST /v1/runs/{id}/cancel"`, with `ids` in its braces.

        A read, a request with an idempotency `key` and a `repeatable` one are retried after any
        failure that may pass. Any other is retried only if it certainly had no effect.
        """
        request = self._build(route, ids, query or {}, body, key)
        request.headers.update(headers)
        repeatable = repeatable or key is not None or request.method == "GET"
        deadline, pause = None, _FIRST_PAUSE_SECONDS
        while True:
            outcome = yield request
            try:
                return self._read(kind, outcome)
            except Unavailable as error:
                no_effect = isinstance(outcome, _NOT_SENT) or error.code == "overloaded"
                # Counted from the first failure, since a long poll may fail at its end.
                deadline = deadline or time.monotonic() + self.retry_seconds
                seconds = max(pause * random.uniform(0.5, 1), _retry_after(outcome))
                if not (repeatable or no_effect) or time.monotonic() + seconds > deadline:
                    raise
            yield Pause(seconds)
            pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)

    def submit(
        self,
        kind: type[A],
        route: str,
        *ids: str,
        key: str,
        body: Any = None,
        query: Mapping[str, Any] | None = None,
    ) -> Steps[A]:
        """`ask` for a route that stores runs. They join the trace that the caller is in."""
        job, batch = (body or {}).get("job"), len((body or {}).get("runs", ()))
        with tracing.sending(job, batch) as send:
            answer = yield from self.ask(
                kind, route, *ids, query=query, body=body, key=key, headers=send.headers
            )
            if isinstance(answer, Run):
                send.stored(answer.id)
            return answer

    def each(
        self, kind: type[A], route: str, *ids: str, query: Mapping[str, Any] | None = None
    ) -> Items[A]:
        """Every item of a list, reading each page only when it is reached."""
        query = dict(query or {})
        while True:
            page = yield from self.ask(Page[kind], route, *ids, query=query)  # type: ignore[valid-type]
            for item in page.items:
                yield Item(item)
            if page.next_cursor is None:
                return
            query["cursor"] = page.next_cursor

    def _build(
        self, route: str, ids: tuple[str, ...], query: Mapping[str, Any], body: Any, key: str | None
    ) -> httpx.Request:
        method, path = route.split()
        if wrong := [type(it).__name__ for it in ids if not isinstance(it, str)]:
            raise TypeError(f"an id or name must be a string, such as `run.id`, and not {wrong[0]}")
        try:
            for id in ids:
                # httpx would resolve "." and ".." as parts of the path.
                path = re.sub(r"\{\w+\}", quote(id, safe="").replace(".", "%2E"), path, count=1)
            headers = {} if key is None else {b"Idempotency-Key": key.encode()}
            if body is not None:
                headers[b"Content-Type"] = b"application/json"
            return self.http.build_request(
                method,
                path,
                params={name: it for name, it in as_json(query).items() if it is not None},
                headers=headers,
                content=None if body is None else encode(body),
            )
        except (ValueError, httpx.InvalidURL) as error:
            raise _unsendable(error) from None

    def _read(self, kind: type[A], outcome: httpx.Response | httpx.RequestError) -> A:
        if isinstance(outcome, httpx.LocalProtocolError):
            # Its text may hold the token.
            raise _unsendable("a token or key has a character that no header may have")
        if isinstance(outcome, httpx.RequestError):
            cause = str(outcome) or type(outcome).__name__
            detail = f"no answer from {self._shown} ({cause}): start the service, or mend its URL"
            raise _error(0, "unreachable", detail) from outcome
        try:
            if outcome.is_success:
                return kind.model_validate_json(outcome.content or b"{}")
            raise error_of(Problem.model_validate_json(outcome.content))
        except ValidationError:
            detail = f"{self._shown} answered {outcome.status_code}, and not as jobledger does"
            raise _error(outcome.status_code, "unexpected_answer", detail) from None

    @property
    def _shown(self) -> str:
        return str(self.http.base_url.copy_with(userinfo=b"")).rstrip("/")


def encode(body: Any) -> bytes:
    try:
        return json.dumps(as_json(body), ensure_ascii=False, allow_nan=False).encode()
    except ValueError as error:
        raise _unsendable(error) from None


def _retry_after(outcome: object) -> int:
    asked = outcome.headers.get("retry-after", "") if isinstance(outcome, httpx.Response) else ""
    return int(asked) if asked.isdecimal() else 0


def _unsendable(cause: object) -> ClientError:
    return _error(400, "unsendable", f"an argument holds a value that cannot be sent: {cause}")


def _error(status: int, code: str, detail: str) -> ClientError:
    return error_of(Problem(status=status, code=code, detail=detail))
