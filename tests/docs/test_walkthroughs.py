"""Follows each page that has `sh tested` blocks as a reader would, beside a real service."""

import os
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.docs.pages import PAGES, blocks_of
from tests.inprocess import ROOT
from tests.processes import PATIENCE
from tests.stores import on_sqlite

# What a page's last step must have printed.
ENDINGS = {
    "README.md": "fixing customers 1 to 1",
    "docs/tutorial.md": "1000 customers to delete",
    "docs/how-to/report-runs.md": "examples",
    "docs/how-to/run-a-job-once.md": "first-shop",
    "docs/how-to/schedule-jobs.md": "nightly_checksum",
    "docs/reference/commands.md": '"sha256"',
    "docs/reference/jobs.md": "read mine.py",
}
# How many customers a page leaves in shop.db.
CUSTOMERS = {"README.md": 1, "docs/tutorial.md": 199_000}


class Reader:
    """Types commands in one folder. A `jobledger serve` replaces the service before it."""

    def __init__(self, launch):
        self._launch = launch
        self._service = None
        launch.settings = {"concurrency": 1}
        shutil.copytree(ROOT / "examples", launch.folder / "examples")

    def serve(self, arguments):
        if self._service:
            assert self._service.stop() == 0
        self._service = self._launch.serve(*shlex.split(arguments, comments=True))

    def type(self, script):
        """Gives what the script printed."""
        printed = ""
        for n, part in enumerate(re.split(r"^jobledger serve(.*)\n", script, flags=re.MULTILINE)):
            if n % 2:
                self.serve(part)
            elif part:
                printed += self._run(part)
        return printed

    def _run(self, script):
        url = self._service.url if self._service else ""
        script = script.replace("http://127.0.0.1:8080", url)
        if "RUN_ID" in script:
            script = script.replace("RUN_ID", self._newest_run(script))
        env = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "JOBLEDGER_URL": url,
            "JOBLEDGER_SPOOL": "spool",
        }
        # A question is asked only at a terminal, and gets a yes.
        keyboard, terminal = os.openpty()
        with open(keyboard, "wb", buffering=0) as keys, open(terminal, "rb") as stdin:  # noqa: PTH123
            keys.write(b"y\n")
            done = subprocess.run(
                ["bash", "-ec", f'curl() {{ command curl --fail-with-body "$@"; }}\n{script}'],
                env=os.environ | env,
                cwd=self._launch.folder,
                stdin=stdin,
                capture_output=True,
                text=True,
                timeout=PATIENCE,
                check=False,
            )
        assert done.returncode == 0, f"{script}\n{done.stdout}\n{done.stderr}"
        return done.stdout + done.stderr

    def _newest_run(self, script):
        token = re.search(r"--token (\S+)", script)
        headers = {"Authorization": f"Bearer {token[1]}"} if token else {}
        page = self._service.http.get("/v1/runs?preview=false", headers=headers)
        return page.json()["items"][0]["id"]


@pytest.mark.slow
@on_sqlite
@pytest.mark.parametrize("page", [it for it in PAGES if any(b.tested for b in blocks_of(it))])
def test_the_commands_of_a_page_work_in_order(page, launch):
    reader = Reader(launch)
    if page == "README.md":
        makefile = (ROOT / "Makefile").read_text()
        reader.serve(re.search(r"^run:.*\n.*jobledger serve (.*) \$\(ARGS\)", makefile, re.M)[1])

    for block in blocks_of(page):
        if block.file:
            (launch.folder / block.file).write_text(block.code)
        if block.tested:
            printed = reader.type(block.code)

    assert ENDINGS[page] in printed
    if page in CUSTOMERS:
        with closing(sqlite3.connect(launch.folder / "shop.db")) as db:
            assert db.execute("SELECT count(*) FROM customers").fetchall() == [(CUSTOMERS[page],)]
