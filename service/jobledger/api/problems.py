"""Errors as RFC 9457 problem documents."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from jobledger.jobs.validation import field_errors, sentence
from jobledger.ledger.core import views
from jobledger.model import codec, errors
from jobledger.model.text import storable
from jobledger.model.unreadable import Unreadable
from jobledger.ports.engine import BrokerUnavailable

MEDIA_TYPE = "application/problem+json"


class Malformed(errors.Refusal):
    """The body is not JSON."""


class Unsupported(errors.Refusal):
    """The body is not declared as JSON."""


_STATUS: dict[type[errors.Refusal], int] = {
    Malformed: 400,
    errors.Unauthenticated: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    Unreadable: 409,
    errors.TooLarge: 413,
    Unsupported: 415,
    errors.Invalid: 422,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "2"}}


@dataclass(slots=True)
class FieldProblem(views.View):
    field: str
    message: str


@dataclass(slots=True)
class Problem(views.View):
    """An RFC 9457 problem document."""

    type: str
    title: str
    status: int
    code: str
    """Stable: programs may depend on it."""
    detail: str
    """Names the cause, for people."""
    errors: list[FieldProblem] = field(default_factory=list)
    guard: views.Guard | None = None
    """The guard that forbids the run."""
    run_id: str | None = None
    """The run that is in the way."""


def problem(status: int, code: str, detail: str) -> Problem:
    return Problem("about:blank", HTTPStatus(status).phrase, status, code, storable(detail, 4000))


def of_refusal(refusal: errors.Refusal) -> Problem:
    it = problem(_STATUS[type(refusal)], refusal.code, str(refusal))
    it.errors = [FieldProblem(*error) for error in refusal.fields]
    it.guard = views.Guard.of(refusal.guard) if refusal.guard else None
    it.run_id = refusal.run_id
    return it


def invalid_request(found: Iterable[Mapping[str, Any]]) -> errors.Refusal:
    """Turns pydantic's validation errors into a refusal that names the fields."""
    found = list(found)
    fields = field_errors(found)
    if any(error["type"] == "too_long" for error in found):
        return errors.TooLarge("too_many_items", sentence(fields), fields=fields)
    return errors.Invalid("invalid_request", sentence(fields), fields=fields)


def respond(it: Problem, headers: Mapping[str, str] | None = None) -> Response:
    return Response(codec.encode(it), it.status, headers or _HEADERS.get(it.status), MEDIA_TYPE)


def install(app: FastAPI) -> None:
    @app.exception_handler(errors.Refusal)
    async def refused(_: Request, error: errors.Refusal) -> Response:
        return respond(of_refusal(error))

    @app.exception_handler(errors.StoreUnavailable)
    async def unavailable(_: Request, error: errors.StoreUnavailable) -> Response:
        return respond(problem(503, "store_unavailable", str(error)))

    @app.exception_handler(errors.StoreRefused)
    async def store_refused(_: Request, error: errors.StoreRefused) -> Response:
        return respond(problem(503, "store_refused", str(error)))

    @app.exception_handler(BrokerUnavailable)
    async def no_broker(_: Request, error: BrokerUnavailable) -> Response:
        return respond(problem(503, "broker_unavailable", str(error)))

    @app.exception_handler(errors.IssuerUnavailable)
    async def no_issuer(_: Request, error: errors.IssuerUnavailable) -> Response:
        return respond(problem(503, "issuer_unavailable", str(error)))

    @app.exception_handler(errors.ConfigError)
    async def misconfigured(_: Request, error: errors.ConfigError) -> Response:
        return respond(problem(503, "misconfigured", str(error)))

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        # The first part of a place is `body`, `query`, `path` or `header`.
        found = ({**it, "loc": it["loc"][1:] or it["loc"]} for it in error.errors())
        return respond(of_refusal(invalid_request(found)))

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        code = HTTPStatus(error.status_code).name.lower()
        detail = f"{request.method} {request.scope['path']}: {error.detail}"
        return respond(problem(error.status_code, code, detail), error.headers)

    @app.exception_handler(Exception)
    async def broken(_: Request, error: Exception) -> Response:
        detail = f"jobledger failed with {type(error).__name__}: the service's log has the cause"
        return respond(problem(500, "internal_error", detail))
