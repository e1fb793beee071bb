"""Finishes the OpenAPI document that FastAPI derives, so that generators make good clients."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from jobledger.api import problems
from jobledger.api.routing import SCOPE_KEY, Route

DESCRIPTION = """\
Times are RFC 3339 in UTC. Errors are RFC 9457 problem documents with a stable `code`. Where the \
service has tokens, each operation needs the scope that its `x-scope` names; `admin` includes the \
others."""

_BEARER = {"type": "http", "scheme": "bearer", "description": "The secret of a token."}
_EXAMPLES: dict[str, dict[str, Any]] = {
    "Run": {
        "id": "0663781d972f5c00000000e92a933790",
        "job": "checksum_folder",
        "queue": "default",
        "state": "running",
        "origin": "api",
        "params": {"path": "docs"},
        "attempt": 1,
        "progress": {"done": 12, "total": 40},
        "labels": {"team": "platform"},
        "worker": "jobs-1-7-15fc",
        "cancel_requested": False,
        "created_by": "admin-ui",
        "created_at": "2030-01-31T09:00:00.120000Z",
        "started_at": "2030-01-31T09:00:00.124000Z",
        **dict.fromkeys(("reason", "result", "error", "parent_id", "run_at")),
        **dict.fromkeys(("finished_at", "expires_at", "runtime")),
    },
    "Problem": {
        "type": "about:blank",
        "title": "Unprocessable Entity",
        "status": 422,
        "code": "unknown_job",
        "detail": 'unknown job "purge_tags" (did you mean "purge_tag"?)',
    },
}


def install(app: FastAPI) -> None:
    def document() -> dict[str, Any]:
        if app.openapi_schema is None:
            app.openapi_schema = get_openapi(
                title=app.title,
                version=app.version,
                summary=app.summary,
                description=app.description,
                servers=app.servers,
                routes=[it.documented() if isinstance(it, Route) else it for it in app.routes],
            )
            _finish(app.openapi_schema)
        return app.openapi_schema

    app.openapi = document  # type: ignore[method-assign]


def _finish(document: dict[str, Any]) -> None:
    components = document["components"]
    components["securitySchemes"] = {"token": _BEARER}
    for name, schema in list(components["schemas"].items()):
        for field in schema.get("properties", {}).values():
            # Generators would make a class of each titled field, and such titles collide.
            field.pop("title", None)
            # Pydantic spells out the items of a batch, which are validated one by one.
            if item := field.get("items", {}).get("title"):
                components["schemas"].setdefault(item, field["items"])
                field["items"] = {"$ref": f"#/components/schemas/{item}"}
        if name in _EXAMPLES:
            schema["examples"] = [_EXAMPLES[name]]
    for methods in document["paths"].values():
        for operation in methods.values():
            _finish_operation(operation)


def _finish_operation(operation: dict[str, Any]) -> None:
    if operation[SCOPE_KEY] != "public":
        operation["security"] = [{"token": []}]
    for parameter in operation.get("parameters", ()):
        # A parameter is given or left out, and never null.
        schema = parameter["schema"]
        schema.pop("title", None)
        if "anyOf" in schema:
            schema.update(next(it for it in schema.pop("anyOf") if it.get("type") != "null"))
    for status, response in operation["responses"].items():
        if int(status) >= 400:
            reference = {"$ref": "#/components/schemas/Problem"}
            response["content"] = {problems.MEDIA_TYPE: {"schema": reference}}
        elif "text/event-stream" in response.get("content", ()):
            # FastAPI's `itemSchema` is of OpenAPI 3.2, which openapi-generator rejects.
            response["content"] = {"text/event-stream": {"schema": {"type": "string"}}}
