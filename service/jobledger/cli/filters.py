"""The flags that select runs, for `list` and `bulk`."""

from typing import Annotated

from typer import Option

from jobledger.cli.runs import Json, key_values, with_zone

States = Annotated[list[str] | None, Option(help="Only runs in this state. Repeatable.")]
Job = Annotated[str | None, Option(help="Only runs of this job.")]
Origin = Annotated[str | None, Option(help="Only runs of this origin.")]
Parent = Annotated[str | None, Option(metavar="ID", help="Only runs with this parent.")]
ErrorGroup = Annotated[str | None, Option(metavar="ID", help="Only this group's runs.")]
Queue = Annotated[str | None, Option(help="Only runs of this queue.")]
Worker = Annotated[str | None, Option(help="Only runs on this worker.")]
WaitingFor = Annotated[
    str | None, Option(metavar="KIND", help="resume, approval, runs, time, limit or worker.")
]
Preview = Annotated[
    bool | None, Option("--preview/--real", help="Only previews, or only real runs.")
]
Search = Annotated[
    str | None,
    Option("--search", "-q", metavar="TEXT", help="In the id, job, params, result or error."),
]
Since = Annotated[str | None, Option(metavar="TIME", help="From this ISO time.")]
Until = Annotated[str | None, Option(metavar="TIME", help="Up to this ISO time.")]
Order = Annotated[str, Option(help="By the time created, or finished.")]

_SAME_NAMES = "state", "job", "origin", "error_group", "queue", "worker", "waiting_for", "order"


def wanted(flags: Json) -> Json:
    """The client's filter, from a command's arguments by name."""
    return {name: flags[name] for name in _SAME_NAMES} | {
        "labels": key_values(flags["label"]),
        "parent_id": flags["parent"],
        "preview": flags["preview"],
        "q": flags["search"],
        "since": with_zone(flags["since"]),
        "until": with_zone(flags["until"]),
    }
