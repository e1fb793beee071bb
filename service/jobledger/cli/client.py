"""Calls a service for the command line."""

from typing import Any
from urllib.parse import quote

from jobledger.model.errors import JobledgerError

# How long one request asks the service to wait: less than proxies allow an idle connection.
WAIT_SECONDS = 25


class Unreachable(JobledgerError):
    """The service or its store does not answer at present."""


class Client:
    def __init__(self, url: str, token: str | None) -> None:
        import httpx

        headers = {b"Authorization": f"Bearer {token.strip()}".encode()} if token else {}
        try:
            self._http = httpx.Client(base_url=url, headers=headers, timeout=WAIT_SECONDS + 15)
        except httpx.InvalidURL as error:
            raise JobledgerError(f"--url is not a URL: {error}") from None
        if self._http.base_url.scheme not in ("http", "https"):
            raise JobledgerError("--url must start with http:// or https://")
        self._shown = str(self._http.base_url.copy_with(userinfo=b"")).rstrip("/")

    def get(self, *path: str, **query: Any) -> Any:
        given = {name: value for name, value in query.items() if value is not None}
        return self._call("GET", path, params=given)

    def post(self, *path: str, body: Any = None, key: str | None = None) -> Any:
        headers = {"Idempotency-Key": key.encode()} if key else {}
        return self._call("POST", path, json=body, headers=headers)

    def _call(self, method: str, path: tuple[str, ...], **options: Any) -> Any:
        import httpx

        try:
            route = "/".join(quote(part, safe="") for part in ("v1", *path))
            answer = self._http.request(method, route, **options)
        except (ValueError, httpx.LocalProtocolError):
            raise JobledgerError("an argument holds a value that cannot be sent") from None
        except httpx.TransportError as error:
            raise Unreachable(
                f"no answer from {self._shown} ({error}): start `jobledger serve`, or set --url"
            ) from None
        failure = Unreachable if answer.status_code in (502, 503, 504) else JobledgerError
        if "json" not in answer.headers.get("content-type", ""):
            raise failure(f"{self._shown} answered {answer.status_code}, and not as jobledger does")
        if answer.is_error:
            raise failure(answer.json().get("detail", f"the answer was {answer.status_code}"))
        return answer.json()
