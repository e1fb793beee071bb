"""The commands that send a Celery task and show its family."""

import json
from typing import Annotated, Any

from typer import Argument, Option

from jobledger.cli import output
from jobledger.cli.options import DEFAULT_URL, AsJson, Token, Url
from jobledger.cli.runs import (
    Follow,
    Labels,
    RunId,
    as_sent,
    connect,
    key_values,
    submitted,
    with_zone,
)
from jobledger.model.errors import JobledgerError


def send(
    task: Annotated[str, Argument(help="A name that celery_send allows.")],
    args: Annotated[str, Option(metavar="JSON", help="Positional arguments: [1, 2].")] = "[]",
    kwargs: Annotated[str, Option(metavar="JSON", help='Keyword arguments: {"a": 1}.')] = "{}",
    queue: Annotated[str | None, Option(show_default="celery")] = None,
    countdown: Annotated[float | None, Option(metavar="SECONDS", help="Wait this long.")] = None,
    eta: Annotated[str | None, Option(metavar="TIME", help="Not before this ISO time.")] = None,
    expires: Annotated[
        str | None, Option(metavar="SECONDS|TIME", help="Cancel it unless it starts by then.")
    ] = None,
    priority: Annotated[int | None, Option(help="As the broker reads it.")] = None,
    label: Labels = None,
    idempotency_key: Annotated[
        str | None, Option(metavar="KEY", help="The same key gives the same run.")
    ] = None,
    follow: Follow = False,
    url: Url = DEFAULT_URL,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """Send a task to the monitored Celery app. With --follow, exit with 0 only if it succeeds."""
    client = connect(url, token)
    is_seconds = expires is not None and expires.replace(".", "", 1).isdecimal()
    run = client.using(idempotency_key=idempotency_key, labels=key_values(label)).send_task(
        task,
        _parse("--args", args, list, "[1, 2]"),
        _parse("--kwargs", kwargs, dict, '{"a": 1}'),
        queue=queue,
        countdown=countdown,
        eta=with_zone(eta),
        expires=float(expires or 0) if is_seconds else with_zone(expires),
        priority=priority,
    )
    submitted(client, run, follow, as_json)


def family(
    run_id: RunId, url: Url = DEFAULT_URL, token: Token = None, as_json: AsJson = False
) -> None:
    """Show the Celery tasks in a task's chain, group or chord."""
    found = connect(url, token).family(run_id)
    if as_json:
        return output.print_json(as_sent(found))
    if not found.items:
        return output.warn("this run is in no chain, group or chord")
    if not found.complete:
        output.warn("the family is larger than this: list it by the labels of its runs")
    rows = [(it.id, it.step, it.job, it.state, it.group_id) for it in found.items]
    return output.print_table(("ID", "STEP", "TASK", "STATE", "GROUP"), rows)


def _parse(flag: str, text: str, kind: type, example: str) -> Any:
    try:
        value = json.loads(text, parse_constant=int)
    except ValueError:
        value = None
    if not isinstance(value, kind):
        raise JobledgerError(f"{flag} takes JSON such as '{example}'")
    return value
