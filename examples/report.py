"""Runs a command and reports it to jobledger, with its output as the log.

    python examples/report.py JOB COMMAND [ARGUMENT]...

It needs only the standard library. The command runs even if jobledger does not answer.
"""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
import uuid
from collections import deque

URL = os.environ.get("JOBLEDGER_URL", "http://127.0.0.1:8080")


def post(path: str, body: object) -> None:
    headers = {"Content-Type": "application/json"}
    if token := os.environ.get("JOBLEDGER_TOKEN"):
        headers["Authorization"] = f"Bearer {token}"
    request = urllib.request.Request(URL + path, json.dumps(body).encode(), headers)
    try:
        with urllib.request.urlopen(request, timeout=10) as answer:
            for rejection in json.load(answer).get("rejected", []):
                print(f"jobledger rejected an event: {rejection['detail']}", file=sys.stderr)
    except OSError as error:
        print(f"not reported to {URL}: {error}", file=sys.stderr)


def main(job: str, command: list[str]) -> int:
    run_id = str(uuid.uuid4())

    def report(type: str, **data: object) -> None:
        event = {"type": type, "run_id": run_id, "job": job, "worker": socket.gethostname()}
        post("/v1/events", {"events": [event | {"timestamp": time.time(), "data": data}]})

    report("run.started", params={"command": command})
    lines: deque[dict[str, object]] = deque(maxlen=500)
    try:
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
        ) as process:
            for line in process.stdout or ():
                print(line, end="")
                lines.append({"message": line.rstrip("\n"), "time": time.time()})
        status = process.returncode
    except OSError as error:
        print(error, file=sys.stderr)
        lines.append({"message": str(error), "level": "ERROR"})
        status = 127
    # The log goes first, since those who follow it stop at the run's end.
    post(f"/v1/runs/{run_id}/logs", {"lines": list(lines)})
    if status == 0:
        report("run.succeeded")
    else:
        report("run.failed", error={"type": "ExitStatus", "message": str(status)})
    print(f"run {run_id}", file=sys.stderr)
    return status


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    sys.exit(main(sys.argv[1], sys.argv[2:]))
