"""Commands that call a service."""

import contextlib
import json
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from typing import Annotated, Any

from typer import Argument, Exit, Option

from jobledger.cli import output
from jobledger.cli.client import WAIT_SECONDS, Client, Unreachable
from jobledger.cli.options import DEFAULT_URL, AsJson, Token, Url
from jobledger.model import limits
from jobledger.model.errors import JobledgerError

Json = dict[str, Any]
RunId = Annotated[str, Argument(metavar="RUN_ID")]
Follow = Annotated[bool, Option("--follow", "-f", help="Show the log until the run ends.")]
Labels = Annotated[list[str] | None, Option("--label", metavar="KEY=VALUE", help="Repeatable.")]

# How long following a run outlasts a service that does not answer, as during a deploy.
_PATIENCE_SECONDS = 60


def run(
    job: str,
    params: Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...")] = None,
    follow: Follow = False,
    once: Annotated[str | None, Option(metavar="KEY", help="Allow this key only one run.")] = None,
    run_at: Annotated[str | None, Option(metavar="TIME", help="Not before this ISO time.")] = None,
    label: Labels = None,
    idempotency_key: Annotated[
        str | None, Option(metavar="KEY", help="The same key gives the same run.")
    ] = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """Submit a run. With --follow, exit with 0 only if it succeeds."""
    client = Client(url, token)
    body = {
        "job": job,
        "params": _typed(client, job, _pairs(params)),
        "once": once,
        "run_at": _with_zone(run_at),
        "labels": _pairs(label),
    }
    _submitted(client, client.post("runs", body=body, key=idempotency_key), follow, as_json)


def status(
    run_id: RunId, url: Url = DEFAULT_URL, token: Token = None, as_json: AsJson = False
) -> None:
    """Show a run."""
    _show(Client(url, token).get("runs", run_id), as_json)


def logs(
    run_id: RunId,
    follow: Follow = False,
    url: Url = DEFAULT_URL,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """Show a run's log. With --json, each line is an object."""
    for line in _lines(Client(url, token), run_id, follow):
        if as_json:
            output.print_json(line)
        else:
            print(_format(line), flush=True)


def list_(
    state: Annotated[str | None, Option(help="Only runs in this state.")] = None,
    job: Annotated[str | None, Option(help="Only runs of this job.")] = None,
    origin: Annotated[str | None, Option(help="Only runs of this origin.")] = None,
    label: Labels = None,
    since: Annotated[str | None, Option(metavar="TIME", help="From this ISO time.")] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="Up to this ISO time.")] = None,
    order: Annotated[str, Option(help="By the time created, or finished.")] = "created",
    limit: Annotated[int, Option(min=1, help="The most runs to show.")] = 20,
    url: Url = DEFAULT_URL,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""
    get = partial(Client(url, token).get, "runs", state=state, job=job, origin=origin, label=label)
    get = partial(get, since=_with_zone(since), until=_with_zone(until), order=order)
    runs: list[Json] = []
    cursor = None
    while len(runs) < limit:
        page = get(limit=min(limit - len(runs), limits.BATCH_ITEMS), cursor=cursor)
        runs += page["items"]
        if (cursor := page["next_cursor"]) is None:
            break
    if as_json:
        output.print_json({"items": runs, "next_cursor": cursor})
    elif not runs:
        output.warn("no runs")
    else:
        output.print_table(
            ("ID", "JOB", "STATE", "CREATED", "TOOK"),
            (
                (r["id"], r["job"], r["state"], output.local_time(r["created_at"]), _took(r))
                for r in runs
            ),
        )


def cancel(
    run_id: RunId, url: Url = DEFAULT_URL, token: Token = None, as_json: AsJson = False
) -> None:
    """Cancel a run."""
    _show(Client(url, token).post("runs", run_id, "cancel"), as_json)


def manifest(
    words: Annotated[list[str] | None, Argument(metavar="[run ID | release ID]")] = None,
    follow: Follow = False,
    reason: Annotated[str | None, Option(help="Why the entry may run once more.")] = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """List the manifest's entries, run one, or release one so that it may run again."""
    client = Client(url, token)
    match words or ["list"]:
        case ["list"]:
            _show_manifest(client.get("manifest"), as_json)
        case ["run", entry]:
            _submitted(client, client.post("manifest", entry, "run"), follow, as_json)
        case ["release", entry] if reason:
            body = {"key": f"manifest:{entry}", "reason": reason}
            guard = client.post("guards", "release", body=body)
            print(json.dumps(guard) if as_json else f"{output.plain(entry)} may run once more")
        case _:
            raise JobledgerError(
                "write: manifest, manifest run ID, or manifest release ID --reason WHY"
            )


def _submitted(client: Client, run: Json, follow: bool, as_json: bool) -> None:
    if follow:
        output.warn(f"following run {run['id']}")
        for line in _lines(client, run["id"], follow=True):
            # With --json, standard output holds the run alone.
            (output.warn if as_json else partial(print, flush=True))(_format(line))
        run = _patiently(partial(client.get, "runs", run["id"]))
    _show(run, as_json)
    if run["state"] in ("failed", "canceled"):
        raise Exit(1)


def _lines(client: Client, run_id: str, follow: bool) -> Iterator[Json]:
    get = partial(client.get, "runs", run_id, "logs")
    after, page = 0, get()
    while True:
        if page["dropped"] > after:
            output.warn(f"[{page['dropped'] - after} lines dropped]")
        yield from page["items"]
        if page["finished"] or not (follow or len(page["items"]) == limits.BATCH_ITEMS):
            return
        after = page["next_after"]
        page = _patiently(partial(get, after=after, wait=WAIT_SECONDS if follow else 0))


def _patiently(call: Callable[[], Json]) -> Json:
    deadline = None
    while True:
        try:
            return call()
        except Unreachable:
            deadline = deadline or time.monotonic() + _PATIENCE_SECONDS
            if time.monotonic() > deadline:
                raise
            time.sleep(1)


def _pairs(words: list[str] | None) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for word in words or ():
        key, equals, value = word.partition("=")
        if not equals or not key:
            raise JobledgerError(f'"{word}" is not KEY=VALUE')
        if key in pairs:
            raise JobledgerError(f'"{key}" is given twice')
        pairs[key] = value
    return pairs


def _typed(client: Client, job: str, pairs: dict[str, str]) -> Json:
    """Reads each value as JSON, unless the job takes it as text: `zip=01234`, `tag=true`."""
    typed: Json = dict(pairs)
    for key, text in pairs.items():
        try:
            typed[key] = json.loads(text, parse_constant=int)
        except ValueError:
            continue
    jobs = []
    if typed != pairs:
        # A token may be allowed to run and not to read. Any other failure shows at the submit.
        with contextlib.suppress(JobledgerError):
            jobs = client.get("jobs")["items"]
    for found in jobs:
        schema = found["params_schema"]
        for key, field in schema.get("properties", {}).items():
            if found["name"] == job and key in pairs and _is_text(field, schema, typed[key]):
                typed[key] = pairs[key]
    return typed


def _is_text(field: Json, schema: Json, parsed: Any) -> bool:
    choices = [
        schema["$defs"][choice["$ref"].rpartition("/")[2]] if "$ref" in choice else choice
        for choice in field.get("anyOf", [field])
    ]
    kinds = {choice.get("type") for choice in choices}
    return kinds - {"null"} == {"string"} and not (parsed is None and "null" in kinds)


def _with_zone(moment: str | None) -> str | None:
    """A time without a zone is local, as the tables show it."""
    try:
        return moment and datetime.fromisoformat(moment).astimezone().isoformat()
    except (ValueError, OverflowError):
        raise JobledgerError(f'"{moment}" is not a time such as 2030-01-31T09:00') from None


def _format(line: Json) -> str:
    return output.plain(f"{output.local_time(line['time'])} {line['level']:7} {line['message']}")


def _took(run: Json) -> str:
    if not (run["started_at"] and run["finished_at"]):
        return ""
    took = datetime.fromisoformat(run["finished_at"]) - datetime.fromisoformat(run["started_at"])
    return f"{took.total_seconds():.2f} s"


def _show(run: Json, as_json: bool) -> None:
    if as_json:
        return output.print_json(run)
    progress, error = run["progress"], run["error"]
    rows = {
        **{name: run[name] for name in ("id", "job", "state", "reason")},
        "cancel": "requested" if run["cancel_requested"] and not run["finished_at"] else None,
        "params": json.dumps(run["params"], ensure_ascii=False) if run["params"] else None,
        "labels": " ".join(f"{key}={value}" for key, value in run["labels"].items()),
        "attempt": run["attempt"] if run["attempt"] > 1 else None,
        "progress": progress and " of ".join(str(n) for n in progress.values() if n is not None),
        "by": run["created_by"],
        "worker": run["worker"],
        "created": output.local_time(run["created_at"]),
        "run at": output.local_time(run["run_at"]),
        "took": _took(run),
        "result": None if run["result"] is None else json.dumps(run["result"], ensure_ascii=False),
        "error": error and f"{error['type']}: {error['message']}",
    }
    return output.print_table(None, ((name, value) for name, value in rows.items() if value))


def _show_manifest(listed: Json, as_json: bool) -> None:
    if as_json:
        return output.print_json(listed)
    if not listed["items"]:
        return output.warn("the service has no manifest entries")
    rows = []
    for entry in listed["items"]:
        guard = entry["guard"] or {}
        state = entry["run"]["state"] if entry["run"] else guard.get("outcome") or "not run"
        rows.append(
            (
                *(entry["id"], entry["job"], state, "yes" if entry["can_run"] else "no"),
                *(output.local_time(guard.get("created_at")), guard.get("created_by")),
                guard.get("run_id"),
            )
        )
    return output.print_table(("ID", "JOB", "STATE", "CAN RUN", "WHEN", "BY", "RUN"), rows)
