"""The backend for Django's `TASKS` setting: it enqueues a task as a run, and reads its result."""

import os
import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from django.core.exceptions import ImproperlyConfigured
from django.db import connections, transaction
from django.utils import timezone
from pydantic import Field, ValidationError

from jobledger.client import Client, NotFound
from jobledger.client.session import encode
from jobledger.integrations.django import discovery, framework, results
from jobledger.jobs.validation import Table, field_errors, sentence
from jobledger.model import limits
from jobledger.model.ids import idempotent_id, is_id, job_key


class _Options(Table):
    URL: str | None = None
    TOKEN: str | None = Field(None, repr=False)
    RETRY_SECONDS: float = Field(5, ge=0)
    MODULES: tuple[str, ...] | None = None
    DATABASE: str = "default"
    IN_TRANSACTION: bool = False
    STORE_PREFIX: str | None = None


class TaskJob(NamedTuple):
    """A task as its module defines it, on one of the queues that it may be sent to."""

    task: Any
    queue: str


class _OnCommit:
    """An enqueued task whose transaction is still open, and what is left to do when it commits."""

    def __init__(self, result: Any, submit: Callable[[], object] | None) -> None:
        self.result = result
        self._submit = submit
        _uncommitted[result.id] = self

    def commit(self) -> None:
        del _uncommitted[self.result.id]
        if self._submit is not None:
            self._submit()


# Weak, so that an entry goes when a rollback makes Django drop its callback.
_uncommitted: WeakValueDictionary[str, _OnCommit] = WeakValueDictionary()


class JobledgerBackend(framework.BaseTaskBackend):  # type: ignore[misc]
    """Enqueues Django tasks through jobledger's client, and reads their results."""

    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: Mapping[str, Any]) -> None:
        super().__init__(alias, params)
        try:
            self._options = _Options(**self.options)
        except ValidationError as error:
            cause = sentence(field_errors(error.errors()))
            raise ImproperlyConfigured(f'TASKS["{alias}"]["OPTIONS"]: {cause}') from None

    @property
    def jobs(self) -> Mapping[str, TaskJob]:
        """The only tasks that can be enqueued, run or read, by the names of their jobs."""
        return _jobs(self._options.MODULES, frozenset(self.queues))

    def enqueue(self, task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self.validate_task(task)
        options, job = self._options, self._job_of(task)
        key = job_key(job, uuid.uuid4().hex)
        result = results.unstarted(task, idempotent_id(key), args, kwargs, timezone.now())
        params = results.to_params(result)
        # Checked now, since a refusal after the commit could not undo the transaction.
        if (size := len(encode(params))) > limits.PARAMS_BYTES:
            raise ValueError(
                f"the arguments of {task.module_path} take {size} bytes, and the limit is "
                f"{limits.PARAMS_BYTES}: pass a reference to large data"
            )
        client = self._client.using(
            priority="high" if task.priority > 0 else "low" if task.priority < 0 else None,
            run_at=results.aware(task.run_after),
        )
        if options.IN_TRANSACTION:
            connection = connections[options.DATABASE]
            client = client.using(connection=connection, store_prefix=options.STORE_PREFIX)
            results.update(result, id=client.submit(job, **params).id)
            pending = _OnCommit(result, None)
        else:
            client = client.using(idempotency_key=key)
            pending = _OnCommit(result, lambda: client.submit(job, **params))
        transaction.on_commit(pending.commit, using=options.DATABASE)
        framework.signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        result_id = str(result_id)
        if (pending := _uncommitted.get(result_id)) is not None:
            return pending.result
        try:
            run = self._client.get(result_id) if is_id(result_id) else None
        except NotFound:
            run = None
        if run is None or run.job not in self.jobs:
            raise framework.TaskResultDoesNotExist(result_id)
        task, queue = self.jobs[run.job]
        return results.from_run(task.using(backend=self.alias, queue_name=queue), run)

    @property
    def _client(self) -> Client:
        it = self._options
        return _client(it.URL, it.TOKEN, it.RETRY_SECONDS, os.getpid())

    def _job_of(self, task: Any) -> str:
        names = _names(self._options.MODULES, frozenset(self.queues))
        if (name := names.get((task.module_path, task.queue_name))) is not None:
            return name
        place = f'TASKS["{self.alias}"]'
        if any(path == task.module_path for path, _ in names):
            raise framework.InvalidTask(
                f'{task.module_path} cannot be sent to the queue "{task.queue_name}": '
                f'list the queues in {place}["QUEUES"]'
            )
        raise framework.InvalidTask(
            f"no worker would know {task.module_path}: import it in an installed app's tasks.py, "
            f'or list its module in {place}["OPTIONS"]["MODULES"]'
        )


# These three are cached for the process, since Django makes a backend for each thread or request.
@cache
def _client(url: str | None, token: str | None, retry_seconds: float, pid: int) -> Client:
    """`pid` gives a forked web worker connections of its own."""
    return Client(url, token, retry_seconds=retry_seconds)


@cache
def _jobs(modules: tuple[str, ...] | None, queues: frozenset[str]) -> dict[str, TaskJob]:
    tasks: dict[str, Any] = {}
    for task in discovery.tasks_in(modules):
        # The first is the definition. A later one is a variant, as `using` gives.
        tasks.setdefault(task.module_path, task)
    return {
        discovery.job_name(task, queue): TaskJob(task, queue)
        for task in tasks.values()
        for queue in sorted(queues or {task.queue_name})
    }


@cache
def _names(modules: tuple[str, ...] | None, queues: frozenset[str]) -> dict[tuple[str, str], str]:
    return {(it.task.module_path, it.queue): name for name, it in _jobs(modules, queues).items()}
