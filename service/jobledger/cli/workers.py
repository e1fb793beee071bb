"""Commands that list the workers, show one, and give one a command."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from jobledger.cli import output
from jobledger.cli.options import DEFAULT_URL, AsJson, Token, Url
from jobledger.cli.runs import as_sent, connect

if TYPE_CHECKING:
    from jobledger.client import answers

_HEADINGS = ("WORKER", "KIND", "STATUS", "RUNNING", "CONCURRENCY", "QUEUES")
_COMMANDS = (
    "For jobledger's workers: drain. For Celery's: shutdown, grow, shrink, autoscale, "
    "restart-pool, add-queue, remove-queue, rate-limit or time-limit."
)


def workers(
    name: Annotated[str | None, Argument(metavar="[NAME]")] = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """List the workers, or show one with its tasks."""
    client = connect(url, token)
    if name is not None:
        detail = client.worker(name)
        if as_json:
            output.print_json(as_sent(detail))
        else:
            _show(detail)
    elif as_json:
        output.print_json({"items": list(map(as_sent, client.workers()))})
    else:
        output.print_table(_HEADINGS, map(_row, client.workers()))


def control(
    worker: Annotated[str, Argument()],
    command: Annotated[str, Argument(help=_COMMANDS)],
    by: Annotated[int | None, Option(help="For grow and shrink.", show_default="1")] = None,
    least: Annotated[int | None, Option("--min", help="For autoscale.")] = None,
    most: Annotated[int | None, Option("--max", help="For autoscale.")] = None,
    queue: Annotated[str | None, Option(help="For add-queue and remove-queue.")] = None,
    task: Annotated[str | None, Option(help="For rate-limit and time-limit.")] = None,
    rate: Annotated[str | None, Option(help="Such as 100/m. 0 lifts the limit.")] = None,
    soft_seconds: Annotated[float | None, Option(help="For time-limit.")] = None,
    hard_seconds: Annotated[float | None, Option(help="For time-limit.")] = None,
    reason: Annotated[str | None, Option(help="Why, for the audit list.")] = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """Give a worker a command, such as drain, shutdown or grow."""
    done = connect(url, token).control_worker(
        worker,
        command.replace("-", "_"),
        by=by,
        min=least,
        max=most,
        queue=queue,
        task=task,
        rate=rate,
        soft_seconds=soft_seconds,
        hard_seconds=hard_seconds,
        reason=reason,
    )
    if as_json:
        output.print_json(as_sent(done))
    else:
        print(output.plain(f"{done.worker}: {done.detail}"))


def _row(it: "answers.Worker") -> tuple[object, ...]:
    status = "draining" if it.draining else it.reason or it.status
    return it.name, it.kind, status, it.running, it.concurrency, ", ".join(it.queues)


def _show(detail: "answers.WorkerDetail") -> None:
    output.print_table(_HEADINGS, [_row(detail.worker)])
    for problem in filter(None, (*detail.worker.problems, detail.problem)):
        output.warn(problem.message)
    if (it := detail.inspection) is None:
        return
    held = {"active": it.active, "reserved": it.reserved, "scheduled": it.scheduled}
    print(output.plain(f"\n{it.pool} pool: "), end="")
    print(", ".join(f"{tasks.count:,} {state}" for state, tasks in held.items()))
    if rows := [
        (x.run_id, x.name, state, x.queue, output.local_time(x.run_at or x.started_at))
        for state, tasks in held.items()
        for x in tasks.items
    ]:
        print()
        output.print_table(("ID", "TASK", "STATE", "QUEUE", "STARTED OR DUE"), rows)
    print()
    totals = it.statistics.get("total", {})
    output.print_table(
        ("REGISTERED TASK", "STARTED", "RATE LIMIT", "SOFT TIME LIMIT", "HARD TIME LIMIT"),
        (
            (x.name, totals.get(x.name, 0), x.rate_limit, x.soft_time_limit, x.hard_time_limit)
            for x in it.registered
        ),
    )
