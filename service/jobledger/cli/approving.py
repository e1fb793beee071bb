"""Commands that approve and reject a run."""

import sys
from typing import TYPE_CHECKING, Annotated

from typer import Option, confirm

from jobledger.cli.options import DEFAULT_URL, AsJson, Token, Url
from jobledger.cli.runs import RunId, connect, log_line, show_run
from jobledger.model.errors import JobledgerError

if TYPE_CHECKING:
    from jobledger.client import Client

Reason = Annotated[str | None, Option(help="Why. The run's timeline keeps it.")]


def approve(
    run_id: RunId,
    digest: Annotated[
        str | None, Option(help="The digest of what you reviewed, as `status` shows it.")
    ] = None,
    reason: Reason = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """Approve a run. Without --digest, it shows the run and its preview, and asks."""
    client = connect(url, token)
    show_run(client.approve(run_id, digest or _review(client, run_id), reason), as_json)


def reject(
    run_id: RunId,
    reason: Reason = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
    as_json: AsJson = False,
) -> None:
    """Reject a run that waits for approval. That cancels it, and releases its guard."""
    show_run(connect(url, token).reject(run_id, reason), as_json)


def _review(client: "Client", run_id: str) -> str:
    """Shows what an approval would cover, and returns its digest once the user agrees."""
    from jobledger.client import NotFound

    run = client.get(run_id)
    if (approval := run.approval) is None or approval.status != "waiting":
        raise JobledgerError(f"run {run.id} is {run.state}, and does not wait for approval")
    show_run(run, as_json=False)
    if approval.preview_id is not None:
        print("\nIts preview:")
        try:
            show_run(client.get(approval.preview_id), as_json=False)
            for line in client.logs(approval.preview_id):
                print(log_line(line))
        except NotFound:
            print("it has not been submitted yet, or is gone")
    if not sys.stdin.isatty():
        raise JobledgerError(
            f"nothing was approved: to approve this, add --digest {approval.digest}"
        )
    confirm("\nApprove this run?", abort=True)
    return approval.digest
