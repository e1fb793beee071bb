"""Builds the registry of jobs. The service and each child process build the same one."""

import inspect
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, PydanticUserError, ValidationError

from jobledger.jobs import command, hooks, modules, parameters, signatures, webhook
from jobledger.jobs.decorator import MARK
from jobledger.jobs.options import NAME_PATTERN, JobTable, Options, merge
from jobledger.jobs.secret_values import describes_secret
from jobledger.jobs.source_digests import SourceDigests
from jobledger.jobs.validation import field_errors, sentence
from jobledger.model import limits
from jobledger.model.errors import ConfigError, Invalid, suggestion

Kind = Literal["function", "command", "webhook"]


class Sources(BaseModel):
    """The settings that a catalog is built from. They are sent to child processes as JSON."""

    modules: tuple[str, ...]
    defaults: Options
    tables: dict[str, JobTable]
    webhooks: dict[str, webhook.Webhook]
    # Environment variables for the application's code.
    variables: dict[str, str] = {}
    setup: tuple[str, ...] = ()
    middleware: tuple[str, ...] = ()


@dataclass(frozen=True)
class Job:
    """One job's definition: its function, parameters and options."""

    name: str
    kind: Kind
    description: str
    options: Options
    parameters: parameters.Parameters
    function: Callable[..., Any]
    # The name under which `function` takes the context.
    context: str | None = None
    # The SHA-256 of its module's file or its command's table, as they were at the import.
    source_digest: str = ""

    def require_preview(self) -> None:
        """Refuses a preview of a job that would make its changes all the same."""
        if not self.options.preview:
            raise Invalid(
                "no_preview",
                f'job "{self.name}" has no preview: make it honour ctx.preview, and set '
                "preview=True",
            )

    def __post_init__(self) -> None:
        if self.options.preview and self.context is None:
            raise ValueError("with preview=True it must read ctx.preview: give it `ctx: Context`")
        if self.options.approval and not self.source_digest:
            raise ValueError("an approval is bound to the job's file: define the job in one")
        for name in self.options.limit_by:
            if name not in (names := self.parameters.names):
                raise ValueError(
                    f'limit_by names "{name}", which is no parameter{suggestion(name, names)}'
                )
            schema = self.parameters.schema
            if describes_secret(schema["properties"][name], schema):
                raise ValueError(f'limit_by names "{name}", which is a secret')


class Catalog:
    """Imports the application's code, and holds its jobs by name."""

    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self.jobs: dict[str, Job] = {}
        self._digests = SourceDigests()
        if sources.defaults.preview:
            raise ConfigError("preview is no default: set it on each job that honours ctx.preview")
        # Taken once, since a module may change the directory when it is imported.
        home = Path.cwd()
        os.environ.update(sources.variables)
        hooks.call_setup(sources.setup, home)
        self.middleware = hooks.load_middleware(sources.middleware, home)
        for function in modules.marked_functions(sources.modules, home):
            self._add_function(function, "function", getattr(function, MARK))
        for rule, target in sources.webhooks.items():
            name = webhook.job_name(rule)
            deliver = webhook.define(target, sources.tables.get(name, JobTable()))
            self._add_function(deliver, "webhook", {"name": name, **webhook.OPTIONS})
        for name, table in sources.tables.items():
            if table.command:
                self._add_command(name, table)
            elif name not in self.jobs:
                raise ConfigError(
                    f"[jobs.{name}] names no known job{suggestion(name, self.jobs)}: "
                    "load its module, or give it a command"
                )

    def get(self, name: str) -> Job:
        if name not in self.jobs:
            shown = name[: limits.NAME_BYTES]
            raise Invalid("unknown_job", f'unknown job "{shown}"{suggestion(name, self.jobs)}')
        return self.jobs[name]

    def _add_function(
        self, function: Callable[..., Any], kind: Kind, given: dict[str, Any]
    ) -> None:
        given = dict(given)
        inner = signatures.underlying(function)
        name = str(given.pop("name", signatures.name_of(function)))
        with self._defining(name):
            is_django_task = "variant_of" in given
            table = self._table(name, given.pop("variant_of", name))
            is_async = inspect.iscoroutinefunction(function)
            if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
                raise ValueError("a generator would never execute: return instead of yielding")
            options = self._options(is_async, Options(**given), table)
            if options.preview and is_django_task:
                raise ValueError("a Django task cannot read ctx.preview: write it as a @job")
            params, context = parameters.of_function(name, function)
            documented = inner if isinstance(function, partial) else function
            description = table.description or inspect.getdoc(documented) or ""
            source = self._digests.of_function(function)
            self.jobs[name] = Job(
                name, kind, description, options, params, function, context, source
            )

    def _table(self, name: str, original: str) -> JobTable:
        """The job's `[jobs.NAME]`. A job's variant for another queue falls back on the job's."""
        tables = self.sources.tables
        if name in tables or original not in tables:
            return tables.get(name, JobTable())
        inherited = tables[original].model_fields_set - {"queue"}
        return JobTable(**{field: getattr(tables[original], field) for field in inherited})

    def _add_command(self, name: str, table: JobTable) -> None:
        with self._defining(name):
            function, params = command.define(name, table)
            options = self._options(False, table)
            self.jobs[name] = Job(
                *(name, "command", table.description or "", options, params, function),
                command.CONTEXT,
                self._digests.of_command(table),
            )

    def _options(self, is_async: bool, *layers: Options) -> Options:
        if not is_async:
            if any(layer.shared for layer in layers):
                raise ValueError("only an `async def` job can be shared")
            layers = (*layers, Options(shared=False))
        return merge([self.sources.defaults, *layers])

    @contextmanager
    def _defining(self, name: str) -> Iterator[None]:
        if name in self.jobs:
            raise ConfigError(f'two jobs are called "{name}": rename one, as in @job(name=...)')
        if not re.fullmatch(NAME_PATTERN, name):
            raise ConfigError(f'job "{name}": a name is 1 to 100 letters, digits and _ . : -')
        try:
            yield
        except ValidationError as error:
            raise ConfigError(f'job "{name}": {sentence(field_errors(error.errors()))}') from None
        except PydanticUserError as error:
            cause = error.message.partition(". ")[0]
            raise ConfigError(f'job "{name}": a parameter cannot come from JSON: {cause}') from None
        except Exception as error:
            raise ConfigError(f'job "{name}": {error}') from error
