"""Declares a tool. Each calls the function of a route, so that MCP and REST cannot differ."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal, get_type_hints

from pydantic import BaseModel

from jobledger.api.routing import ApiRequest
from jobledger.config.tokens import Scope

Call = Callable[[ApiRequest, Any], Awaitable[object]]
Effect = Literal["reads", "changes"]


@dataclass(frozen=True)
class Tool:
    """One MCP tool, with the scope that it needs on at least one job."""

    name: str
    description: str
    arguments: type[BaseModel]
    scope: Scope
    effect: Effect
    call: Call


def tool(tools: list[Tool], scope: Scope, effect: Effect) -> Callable[[Call], Call]:
    """Adds a function to `tools`, with its name, its docstring and the model of its `given`."""

    def add(call: Call) -> Call:
        description = " ".join((inspect.getdoc(call) or "").split())
        arguments = get_type_hints(call)["given"]
        tools.append(Tool(call.__name__, description, arguments, scope, effect, call))
        return call

    return add
