"""Declares routes, each with a token check, size limits and an entry in the OpenAPI document.

`Route` does this in place of FastAPI's dependencies. Those run only after the whole body has been
read and parsed, too late for a limit. `python -m benchmarks routing` compares the CPU time of both.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from inspect import Parameter, signature
from typing import Annotated, Any, Literal, TypeVar, cast, get_origin, get_type_hints

from fastapi import APIRouter, Path, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from jobledger.api import bodies, memory
from jobledger.api.problems import Malformed
from jobledger.config.tokens import Caller, Scope
from jobledger.ledger.core import views
from jobledger.ledger.core.ledger import Ledger
from jobledger.ledger.runs import actions
from jobledger.ledger.runs.submit import check_labels
from jobledger.model import codec, limits, text
from jobledger.model.errors import FieldError, Forbidden, Invalid
from jobledger.model.run import Run

# `any` asks for a known token of whatever scope, and `public` for none.
Need = Scope | Literal["any", "public"]
SCOPE_KEY = "x-scope"

RunId = Annotated[str, Path(description="The run's id.")]

# A route keeps its signature, since MCP's tools call it.
_Endpoint = TypeVar("_Endpoint", bound=Callable[..., Any])
_Handler = Callable[[Request], Coroutine[Any, Any, Response]]

_MEANINGS = {
    400: "The body is not JSON.",
    401: "No known token.",
    403: "The token lacks the scope, or the origin or host is not allowed.",
    404: "There is no such thing.",
    408: "The body stalled.",
    409: "The request does not fit the present state.",
    413: "The request is past a size limit.",
    415: "The body is not declared as JSON.",
    422: "The request is invalid.",
    503: "The service is overloaded, or its store does not answer. A write may have landed.",
}
WITH_BODY = (400, 408, 413, 415)
_MOST_NAMES = 100
# Anyone can send such a body, so it may take little of the memory budget.
_PUBLIC_BODY_BYTES = 64 * limits.KIB


class Input(BaseModel):
    """A body or a query. An unknown name is refused, since ignoring it would hide a mistake."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _few_enough_names(cls, given: Any) -> Any:
        """Pydantic would build an error for each of a million wrong names or labels."""
        if type(given) is dict:
            if len(given) > _MOST_NAMES:
                raise ValueError(f"has {len(given)} fields, of which most are unknown")
            if type(labels := given.get("labels")) is dict and len(labels) > limits.LABELS_BYTES:
                check_labels(labels)
        return given


class ApiRequest(Request):
    """A request whose token was accepted, and whose body was read within the limits."""

    caller: Caller
    ledger: Ledger
    memory: memory.Reservation
    content: bytes = b""
    parsed: Any = None

    async def body(self) -> bytes:
        return self.content

    async def json(self) -> Any:
        return self.parsed

    def show(self, run: Run) -> Coroutine[Any, Any, views.Run]:
        """The run as this request's caller sees it."""
        return actions.show(self.ledger, self.caller, run)

    def waiting(self, seconds: float) -> contextlib.AbstractAsyncContextManager[None]:
        """Goes around a wait of `seconds`, and ends it if the client hangs up."""
        return self._while_connected() if seconds else contextlib.nullcontext()

    @contextlib.asynccontextmanager
    async def _while_connected(self) -> AsyncIterator[None]:
        async def listen() -> None:
            while (await self.receive())["type"] != "http.disconnect":
                pass
            hang_up.reschedule(0)

        try:
            async with asyncio.timeout(None) as hang_up:
                listener = asyncio.create_task(listen())
                try:
                    yield
                finally:
                    listener.cancel()
        except TimeoutError:
            if not hang_up.expired():
                raise
            raise Malformed("connection_closed", "the client hung up during its wait") from None


class Route(APIRoute):
    """Checks the token, reserves memory and reads the body, before FastAPI validates anything."""

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        # Only the OpenAPI document uses the types of answers, which are slow to compile.
        self.documented = partial(APIRoute, path, endpoint, **options)
        options.update(response_model=None, responses=None)
        super().__init__(path, endpoint, **options)

    def get_route_handler(self) -> _Handler:
        handle = _with_shortcut(self, super().get_route_handler())
        # A route that does not say what it needs cannot be defined.
        need = (self.openapi_extra or {})[SCOPE_KEY]
        scope = None if need == "any" else need
        most_bytes = _PUBLIC_BODY_BYTES if need == "public" else limits.BODY_BYTES
        takes_body = self.body_field is not None
        takes_params = self.path.startswith("/v1/runs")
        repeatable = _list_parameters(self.endpoint)

        async def admit(raw: Request) -> Response:
            request = ApiRequest(raw.scope, raw.receive)
            state = request.app.state
            if need != "public":
                request.caller = await state.tokens.admit(request.headers, scope)
            elif not takes_body:
                return await handle(request)
            request.ledger = (await state.service()).ledger
            request.memory = raw.scope[memory.SCOPE_KEY]
            if b"&" in raw.scope["query_string"]:
                _refuse_repeats(request, repeatable)
            if not takes_body:
                await request.memory.wait_for(0)
            elif content := await bodies.read(request, request.memory, most_bytes):
                content_type = request.headers.get("content-type", "")
                request.content = content
                request.parsed = await bodies.parse(
                    content, content_type, request.memory, keep_digits=takes_params
                )
            try:
                response = await handle(request)
            except Forbidden as refusal:
                request.ledger.metrics.forbidden.labels(refusal.code).inc()
                raise
            # The answer to a write is never refused, since the write has happened.
            if request.method == "GET":
                request.memory.claim(len(getattr(response, "body", b"")))
            return response

        return admit


def _with_shortcut(route: APIRoute, handle: _Handler) -> _Handler:
    """Calls the route's function itself if a request has a valid body, and no other parameter.

    FastAPI spends a fifth of a submit's time on finding that its optional parameters are absent.
    """
    wanted, hints = route.dependant, get_type_hints(route.endpoint)
    model, optional = hints.get("body"), (*wanted.query_params, *wanted.header_params)
    defaults = signature(route.endpoint).parameters
    if not (isinstance(model, type) and issubclass(model, Input)) or wanted.path_params:
        return handle
    if any(defaults[it.name].default is Parameter.empty for it in optional):
        return handle
    headers = {it.alias.lower().encode() for it in wanted.header_params}

    async def shortcut(request: Request) -> Response:
        scope, parsed = request.scope, await request.json()
        body = None
        if not scope["query_string"] and headers.isdisjoint(dict(scope["headers"])):
            # FastAPI then validates it again, so that every refusal is worded in one place.
            with contextlib.suppress(ValidationError):
                body = model.model_validate(parsed)
        if body is None:
            return await handle(request)
        return cast(Response, await route.endpoint(request=request, body=body))

    return shortcut


def _list_parameters(endpoint: Callable[..., Any]) -> set[str]:
    return {
        name
        for kind in get_type_hints(endpoint).values()
        for name, field in getattr(kind, "model_fields", {}).items()
        if get_origin(field.annotation) is list
    }


def _refuse_repeats(request: Request, repeatable: set[str]) -> None:
    """Refuses two values for a query parameter that takes one. FastAPI would use the last."""
    query = request.query_params
    for name, value in query.multi_items():
        if value != query[name] and name not in repeatable:
            error = FieldError(text.name(name), "takes one value, and was given several")
            raise Invalid("invalid_request", f"{error.field}: {error.message}", fields=[error])


@dataclass(frozen=True)
class Routes:
    """A group of routes. Each function's name is its operation id."""

    router: APIRouter

    def add(
        self,
        method: str,
        path: str,
        need: Need,
        answer: Any,
        *,
        status: int = 200,
        problems: tuple[int, ...] = (),
        also: dict[int | str, dict[str, Any]] | None = None,
        **options: Any,
    ) -> Callable[[_Endpoint], _Endpoint]:
        possible = problems if need == "public" else (401, 403, 422, 503, *problems)
        # `openapi` gives them their type: a model for each would take a second to start.
        responses: dict[int | str, dict[str, Any]] = {
            code: {"description": _MEANINGS[code]} for code in sorted(possible)
        }
        return self.router.api_route(
            path,
            methods=[method],
            status_code=status,
            response_model=answer,
            responses=responses | (also or {}),
            openapi_extra={SCOPE_KEY: need},
            **options,
        )


def routes(tag: str) -> Routes:
    router = APIRouter(
        tags=[tag], route_class=Route, generate_unique_id_function=lambda route: route.name
    )
    return Routes(router)


def answer(view: object, status: int = 200) -> Response:
    """Builds a JSON response. It skips pydantic, so stored JSON goes out exactly as it came in."""
    return Response(codec.encode(view), status, media_type="application/json")
