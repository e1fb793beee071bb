"""Real Django projects beside a real service: the example, and one that tries everything."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest

from tests.inprocess import ROOT
from tests.processes import PATIENCE
from tests.stores import on_sqlite

VISIT = """
from django.test import Client as Browser
import jobledger

browser = Browser(headers={"host": "localhost"})
id = browser.post("/orders", {"email": "ada@example.com"}).json()["receipt"]
print(jobledger.Client().wait(id, timeout=60).queue, browser.get(f"/receipts/{id}").json())
"""


@pytest.fixture
def python(tmp_path, launch, monkeypatch):
    """Runs Python in a copy of the example, which is also the service's folder."""
    shutil.copytree(ROOT / "examples" / "django_shop", tmp_path, dirs_exist_ok=True)
    monkeypatch.delenv("PGDATABASE", raising=False)
    del launch.settings["jobs"]

    def run(*arguments, **variables):
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=PATIENCE * 4,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture
def database(address, monkeypatch, python):
    """A new database for both the project and the store."""
    with psycopg.connect(address.url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {address.prefix}")
        it = admin.info
        given = {"HOST": it.host, "PORT": it.port, "USER": it.user, "PASSWORD": it.password}
        for name, value in (given | {"DATABASE": address.prefix}).items():
            monkeypatch.setenv(f"PG{name}", str(value))
        address.url = f"postgresql://{it.user}@{it.host}:{it.port}/{address.prefix}"
        yield
        admin.execute(f"DROP DATABASE {address.prefix} WITH (FORCE)")


# Not marked slow, so that the run on the newest Python tries Django's own `django.tasks`.
@on_sqlite
def test_the_example_sends_a_receipt_for_an_order(launch, python):
    python("manage.py", "migrate")
    # Limited to some jobs, since the backend must predict a run's id with such a token too.
    token = {"name": "shop", "secret": "s" * 16, "scopes": ["read", "run"], "jobs": ["*receipt*"]}
    variables = {"JOBLEDGER_URL": launch.serve(tokens=[token]).url, "JOBLEDGER_TOKEN": "s" * 16}
    shown = python("manage.py", "shell", "-v", "0", "-c", VISIT, **variables)
    assert shown == "mail {'status': 'SUCCESSFUL', 'value': 'sent to ada@example.com'}\n"


@pytest.mark.servers
@pytest.mark.parametrize("address", ["postgres"], indirect=True)
def test_tasks_and_jobs_of_a_project_on_postgresql(launch, python, database, tmp_path):
    shutil.copytree(Path(__file__).parent / "django_project", tmp_path, dirs_exist_ok=True)
    python("manage.py", "migrate")
    service = launch.serve(
        django="trial_settings",
        jobs="trials.jobs",
        job_options={"trials.tasks.second_try": {"retry_on": ["OSError"], "retry_max_delay": 0}},
    )
    python(
        *("-m", "pytest", "-q", "trials/as_the_site.py"),
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
        DJANGO_SETTINGS_MODULE="trial_settings",
        JOBLEDGER_URL=service.url,
        JOBLEDGER_STORE_PREFIX=launch.address.prefix,
    )
    service.stop()
    assert "stopping" in service.log, "Django's LOGGING silenced the service"
