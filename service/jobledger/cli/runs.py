"""Commands that submit, show, cancel and rerun runs through the service's API."""

import contextlib
import json
import math
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from jobledger.cli import output
from jobledger.cli.options import DEFAULT_URL, AsJson, Token, Url
from jobledger.model.errors import JobledgerError

if TYPE_CHECKING:
    from jobledger.client import Client, Run
    from jobledger.client.answers import Answer, Approval, LogLine, ManifestEntry

Json = dict[str, Any]
RunId = Annotated[str, Argument(metavar="RUN_ID")]
Follow = Annotated[bool, Option("--follow", "-f", help="Show the log until the run ends.")]
Preview = Annotated[bool, Option("--preview", help="Tell the job to change nothing.")]
Labels = Annotated[list[str] | None, Option("--label", metavar="KEY=VALUE", help="Repeatable.")]

_RETRY_SECONDS = 2
# How long following a run outlasts a service that does not answer, as during a deploy.
_PATIENCE_SECONDS = 60


def run(
    job: str,
    params: Annotated[list[str] | None, Argument(metavar="[KEY=VALUE]...")] = None,
    follow: Follow = False,
    preview: Preview = False,
    once: Annotated[str | None, Option(metavar="KEY", help="Allow this key only one run.")] = None,
    run_at: Annotated[str | None, Option(metavar="TIME", help="Not before this ISO time.")] = None,
    label: Labels = None,
    priority: Annotated[str | None, Option(help="high, normal or low.")] = None,
    after: Annotated[
        list[str] | None, Option(metavar="RUN_ID", help="Wait for this run's success. Repeatable.")
    ] = None,
    after_failure: Annotated[
        str | None, Option(help="If one of those fails: cancel this run, or run it.")
    ] = None,
    start_by: Annotated[
        str | None, Option(metavar="TIME", help="Cancel it unless it starts by this ISO time.")
    ] = None,
    idempotency_key: Annotated[
        str | None, Option(metavar="KEY", help="The same key gives the same run.")
    ] = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """Submit a run. With --follow, exit with 0 only if it succeeds."""
    client = connect(url, token)
    holds: Json = {"priority": priority, "after": after, "after_failure": after_failure}
    holds |= {"start_by": with_zone(start_by), "preview": preview or None}
    options = client.using(
        once=once,
        run_at=with_zone(run_at),
        labels=key_values(label),
        idempotency_key=idempotency_key,
        **{name: value for name, value in holds.items() if value is not None},
    )
    submitted(
        client, options.submit(job, **_typed(client, job, key_values(params))), follow, as_json
    )


def status(
    run_id: RunId, url: Url = DEFAULT_URL, token: Token = None, as_json: AsJson = False
) -> None:
    """Show a run."""
    show_run(connect(url, token).get(run_id), as_json)


def logs(
    run_id: RunId,
    follow: Follow = False,
    url: Url = DEFAULT_URL,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """Show a run's log. With --json, each line is an object."""
    for line in _lines(connect(url, token), run_id, follow):
        if as_json:
            output.print_json(as_sent(line))
        else:
            print(log_line(line), flush=True)


def rerun(
    run_id: RunId,
    from_checkpoint: Annotated[
        bool, Option("--from-checkpoint", help="Go on where a failed or canceled run stopped.")
    ] = False,
    follow: Follow = False,
    url: Url = DEFAULT_URL,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """Submit a run again, with the same parameters and labels."""
    client = connect(url, token)
    submitted(client, client.rerun(run_id, from_checkpoint=from_checkpoint), follow, as_json)


def cancel(
    run_id: RunId,
    children: Annotated[bool, Option("--children", help="Also its descendants.")] = False,
    url: Url = DEFAULT_URL,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """Cancel a run."""
    show_run(connect(url, token).cancel(run_id, children=children), as_json)


_GuardedRun = Annotated[
    str | None, Option(metavar="ID", help="Release only if this is the key's latest run.")
]


def release(
    key: Annotated[str, Argument(help="The key that was given to --once.")],
    reason: Annotated[str, Option(help="Why it may run once more.")],
    url: Url = DEFAULT_URL,
    token: Token = None,
    as_json: AsJson = False,
    run_id: _GuardedRun = None,
) -> None:
    """Release a run-once key, so that it allows one more run."""
    guard = connect(url, token).release(key, reason, run_id=run_id)
    if as_json:
        return output.print_json(as_sent(guard))
    return print(f"{output.plain(key.removeprefix('manifest:'))} may run once more")


def manifest(
    words: Annotated[list[str] | None, Argument(metavar="[run ID | release ID]")] = None,
    follow: Follow = False,
    preview: Preview = False,
    reason: Annotated[str | None, Option(help="Why the entry may run once more.")] = None,
    run_id: _GuardedRun = None,
    version: Annotated[
        str | None, Option(help="Run only if the entry has this version, as --json lists it.")
    ] = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """List the manifest's entries, run one, or release one so that it may run again."""
    client = connect(url, token)
    match words or ["list"]:
        case ["list"]:
            _show_manifest(list(client.manifest()), as_json)
        case ["run", entry]:
            run = client.using(preview=preview).run_manifest_entry(entry, version=version)
            submitted(client, run, follow, as_json)
        case ["release", entry] if reason and not preview:
            release(f"manifest:{entry}", reason, url, token, as_json, run_id)
        case _:
            raise JobledgerError(
                "write: manifest, manifest run ID, or manifest release ID --reason WHY"
            )


def connect(url: str, token: str | None) -> "Client":
    # Imported here, so that the commands that need no client start quickly.
    from jobledger.client import Client

    return Client(url, token, retry_seconds=_RETRY_SECONDS)


def as_sent(answer: "Answer") -> Json:
    return answer.model_dump(mode="json", exclude_unset=True)


def submitted(client: "Client", run: "Run", follow: bool, as_json: bool) -> None:
    if follow:
        output.warn(f"following run {run.id}")
        if run.approval is not None and run.approval.status == "waiting":
            output.warn("it waits until someone else approves it")
        for line in _lines(client, run.id, follow=True):
            # With --json, standard output holds the run alone.
            (output.warn if as_json else partial(print, flush=True))(log_line(line))
        run = client.using(retry_seconds=_PATIENCE_SECONDS).get(run.id)
    show_run(run, as_json)
    if run.state in ("failed", "canceled"):
        raise Exit(1)


def _lines(client: "Client", run_id: str, follow: bool) -> Iterator["LogLine"]:
    # A wrong URL fails here, before the long patience begins.
    client.get(run_id)
    client = client.using(retry_seconds=_PATIENCE_SECONDS)
    seen = 0
    for line in client.logs(run_id, follow=follow):
        if line.seq > seen + 1:
            output.warn(f"[{line.seq - seen - 1} lines dropped]")
        seen = line.seq
        yield line


def key_values(words: list[str] | None) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for word in words or ():
        key, equals, value = word.partition("=")
        if not equals or not key:
            raise JobledgerError(f'"{word}" is not KEY=VALUE')
        if key in pairs:
            raise JobledgerError(f'"{key}" is given twice')
        pairs[key] = value
    return pairs


def _typed(client: "Client", job: str, pairs: dict[str, str]) -> Json:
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
            jobs = list(client.jobs())
    for found in jobs:
        schema = found.params_schema
        for key, field in schema.get("properties", {}).items():
            if found.name == job and key in pairs and _is_text(field, schema, typed[key]):
                typed[key] = pairs[key]
    return typed


def _is_text(field: Json, schema: Json, parsed: Any) -> bool:
    choices = [
        schema["$defs"][choice["$ref"].rpartition("/")[2]] if "$ref" in choice else choice
        for choice in field.get("anyOf", [field])
    ]
    # A Decimal keeps every digit only as text.
    kinds = {"string" if it.get("format") == "decimal" else it.get("type") for it in choices}
    return kinds - {"null"} == {"string"} and not (parsed is None and "null" in kinds)


def with_zone(moment: str | None) -> datetime | None:
    """Parses an ISO time. One without a zone is local, as the tables show it."""
    try:
        return datetime.fromisoformat(moment).astimezone() if moment else None
    except (ValueError, OverflowError):
        raise JobledgerError(f'"{moment}" is not a time such as 2030-01-31T09:00') from None


def log_line(line: "LogLine") -> str:
    return output.plain(f"{output.local_time(line.time)} {line.level:7} {line.message}")


def state_of(run: "Run") -> str:
    return f"{run.state} (preview)" if run.preview else run.state


def took(run: "Run") -> str:
    if not (run.started_at and run.finished_at):
        return ""
    return f"{(run.finished_at - run.started_at).total_seconds():.2f} s"


def _json_text(value: Any) -> str | None:
    return None if value is None else json.dumps(value, ensure_ascii=False)


def show_run(run: "Run", as_json: bool) -> None:
    if as_json:
        return output.print_json(as_sent(run))
    progress = (run.progress.done, run.progress.total) if run.progress else ()
    waiting, pause = run.waiting_for, run.pause
    rows = {
        "id": run.id,
        "job": run.job,
        "state": state_of(run),
        "reason": run.reason,
        "waiting": waiting and waiting.detail,
        "due": waiting and output.local_time(waiting.until),
        "pause": pause
        and f"asked for by {pause.by} at {output.local_time(pause.time)}"
        + (f": {pause.reason}" if pause.reason else ""),
        **(_approval_rows(run.approval) if run.approval else {}),
        "priority": None if run.priority == "normal" else run.priority,
        "cancel": "requested" if run.cancel_requested and not run.finished else None,
        "params": json.dumps(run.params, ensure_ascii=False) if run.params else None,
        "labels": " ".join(f"{key}={value}" for key, value in run.labels.items()),
        "attempt": run.attempt if run.attempt > 1 else None,
        "progress": " of ".join(str(n) for n in progress if n is not None),
        "time left": run.seconds_left and f"about {timedelta(seconds=math.ceil(run.seconds_left))}",
        "checkpoint": _json_text(run.checkpoint),
        "rerun as": run.rerun_id,
        "by": run.created_by,
        "worker": run.worker,
        "created": output.local_time(run.created_at),
        "run at": output.local_time(run.run_at),
        "start by": output.local_time(run.start_by),
        "took": took(run),
        "result": _json_text(run.result),
        "error" if run.finished else "last error": run.error
        and f"{run.error.type}: {run.error.message}",
    }
    return output.print_table(None, ((name, value) for name, value in rows.items() if value))


def _approval_rows(it: "Approval") -> Json:
    decided = f" by {it.by} at {output.local_time(it.time)}" if it.by else ""
    return {
        "approval": it.status + decided + (f": {it.reason}" if it.reason else ""),
        "digest": it.digest if it.status == "waiting" else None,
        "source": it.source_digest,
        "preview": it.preview_id,
    }


def _show_manifest(entries: list["ManifestEntry"], as_json: bool) -> None:
    if as_json:
        return output.print_json({"items": list(map(as_sent, entries))})
    if not entries:
        return output.warn("the service has no manifest entries")
    rows = []
    for entry in entries:
        guard = entry.guard
        state = entry.run.state if entry.run else (guard and guard.outcome) or "not run"
        state += ", changed since" if entry.changed else ""
        used = (
            (output.local_time(guard.created_at), guard.created_by, guard.run_id) if guard else ()
        )
        rows.append((entry.id, entry.job, state, "yes" if entry.can_run else "no", *used))
    return output.print_table(("ID", "JOB", "STATE", "CAN RUN", "WHEN", "BY", "RUN"), rows)
