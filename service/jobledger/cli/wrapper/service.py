"""Makes the wrapper's HTTP requests."""

import json
from dataclasses import dataclass, field
from typing import Any

_TIMEOUT_SECONDS = 5
_TRY_LATER = (408, 429, 502, 503, 504)


class NotDelivered(Exception):
    """The service refused a request, or gave no answer."""

    def __init__(
        self, message: str, problem: dict[str, Any] | None = None, status: int | None = None
    ) -> None:
        super().__init__(message)
        # The service's own account of the refusal. Empty if the answer was not jobledger's.
        self.problem = problem or {}
        # That of the answer, whether the service or a proxy gave it.
        self._status: int = status or self.problem.get("status", 0)

    @property
    def is_refusal(self) -> bool:
        """Whether this request was refused, while the service may well take others."""
        return self._status >= 400 and self._status not in _TRY_LATER

    @property
    def is_final(self) -> bool:
        """Whether the request itself is at fault, so that sending it again cannot help."""
        return self.problem.get("status") in (404, 409, 413, 422)

    @property
    def is_about_token(self) -> bool:
        """Whether the token is missing, wrong or short of a scope."""
        return self.problem.get("status") in (401, 403)


@dataclass(frozen=True)
class Service:
    url: str
    token: str | None = field(repr=False)

    def post(self, path: str, body: object, key: str | None = None) -> dict[str, Any]:
        """Returns the answer, or raises `NotDelivered`."""
        # Imported here, so that the command need not wait for it.
        from http.client import HTTPException
        from urllib.error import HTTPError
        from urllib.request import Request, urlopen

        headers = {"Content-Type": "application/json"} | ({"Idempotency-Key": key} if key else {})
        try:
            request = Request(self.url + path, json.dumps(body).encode(), headers)
            if self.token:
                request.add_unredirected_header("Authorization", f"Bearer {self.token}")
            try:
                with urlopen(request, timeout=_TIMEOUT_SECONDS) as answer:
                    status, content = answer.status, answer.read()
                if answer.url != request.full_url:
                    # A redirect turns the POST into a GET, whose success would lose the record.
                    raise NotDelivered(f"{self.url} redirects to {answer.url}: correct the URL")
            except HTTPError as refusal:
                status, content = refusal.code, refusal.read()
        except (OSError, HTTPException) as error:
            raise NotDelivered(f"no answer from {self.url} ({error})") from None
        except ValueError:
            # Its text may hold the token.
            raise NotDelivered("the URL or the token cannot be sent in a request") from None
        try:
            answered = dict(json.loads(content))
            if status >= 300:
                raise NotDelivered(answered["detail"], answered)
        except (ValueError, TypeError, KeyError):
            message = f"{self.url} answered {status}, and not as jobledger does"
            raise NotDelivered(message, status=status) from None
        return answered
