"""Commands that pause and resume, and that list the queues."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from jobledger.cli import output
from jobledger.cli.options import DEFAULT_URL, AsJson, Token, Url
from jobledger.cli.runs import as_sent, connect, show_run
from jobledger.model.errors import JobledgerError

if TYPE_CHECKING:
    from jobledger.client import answers
    from jobledger.ledger.core import pauses

RunId = Annotated[str | None, Argument(metavar="[RUN_ID]")]
Name = Annotated[str | None, Option(metavar="NAME")]
Reason = Annotated[str | None, Option(help="Why, for whoever comes across it.")]


def _command(action: str, summary: str) -> Callable[..., None]:
    def command(
        run_id: RunId = None,
        queue: Name = None,
        job: Name = None,
        schedule: Name = None,
        automation: Name = None,
        reason: Reason = None,
        url: Url = DEFAULT_URL,
        token: Token = None,
        as_json: AsJson = False,
    ) -> None:
        names = {
            "run": run_id,
            "queue": queue,
            "job": job,
            "schedule": schedule,
            "automation": automation,
        }
        if len(given := [(kind, name) for kind, name in names.items() if name]) != 1:
            raise JobledgerError(
                f"name one thing to {action}: a run's id, --queue, --job, --schedule or "
                "--automation"
            )
        [(kind, name)], client = given, connect(url, token)
        if kind == "run":
            show_run(getattr(client, action)(name, reason), as_json)
            return
        state = getattr(client, f"{action}_{kind}")(name, reason)
        if as_json:
            output.print_json(as_sent(state))
            return
        how = f"paused {since(state.paused)}" if state.paused else "not paused"
        print(output.plain(f'The {kind} "{name}" is {how}'))

    command.__name__, command.__doc__ = action, summary
    return command


pause = _command("pause", "Pause a run, queue, job, schedule or automation.")
resume = _command("resume", "Resume a run, queue, job, schedule or automation.")


def queues(url: Url = DEFAULT_URL, token: Token = None, as_json: AsJson = False) -> None:
    """List the queues, with their depth, their workers and any pause."""
    found = list(connect(url, token).queues())
    if as_json:
        output.print_json({"items": list(map(as_sent, found))})
        return
    rows = (
        (
            it.name,
            it.kind,
            *(
                (None, it.running, None)
                if it.problem and not it.measured_at
                else (it.waiting, it.running, it.workers)
            ),
            None if it.oldest_seconds is None else f"{it.oldest_seconds:,.0f} s",
            it.paused and since(it.paused),
        )
        for it in found
    )
    headings = ("QUEUE", "KIND", "WAITING", "RUNNING", "WORKERS", "LONGEST WAIT", "PAUSED")
    output.print_table(headings, rows)
    for problem in {it.problem for it in found if it.problem}:
        output.warn(f"Celery's queues cannot be measured now: {problem}")


def since(paused: "answers.Paused | pauses.Paused") -> str:
    why = f": {paused.reason}" if paused.reason else ""
    return f"since {output.local_time(paused.since)}, by {paused.by}{why}"
