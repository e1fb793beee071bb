import re

import pytest

from jobledger.config.settings import Settings, load_settings
from jobledger.model.errors import ConfigError
from tests.inprocess import ROOT

TOML = """
port = 1
lease_seconds = 11
run_retention_days = 0.5

[defaults]
  max_retries = 7
  max_log_lines = 70
  retry_max_delay = 77

[jobs.flaky]
  retry_max_delay = 3
"""


def test_a_flag_beats_the_environment_which_beats_the_file(load, monkeypatch):
    monkeypatch.setenv("JOBLEDGER_PORT", "2")
    monkeypatch.setenv("JOBLEDGER_LEASE_SECONDS", "22")
    monkeypatch.setenv("JOBLEDGER_QUEUE", "a, b")

    it = load(config=TOML, port=3, host=None).settings

    assert (it.port, it.lease_seconds, it.run_retention_days) == (3, 22, 0.5)
    assert (it.host, it.queue) == ("127.0.0.1", ("a", "b"))


def test_a_jobs_table_beats_its_decorator_which_beats_the_defaults(load, saved):
    it = load(config=saved(TOML)).catalog.get("flaky").options

    assert (it.retry_max_delay, it.max_retries, it.max_log_lines) == (3, 2, 70)
    assert it.soft_time_limit == 18_000


def test_paths_in_the_file_are_relative_to_the_file(tmp_path):
    path = tmp_path / "other.toml"
    path.write_text('job_modules = ["mine.py", "a.b"]\nmanifest = "m.json"\n[jobs.x]\n')

    it = load_settings(config=path)

    assert (it.jobs, it.manifest) == ((str(tmp_path / "mine.py"), "a.b"), tmp_path / "m.json")
    assert list(it.job_options) == ["x"]


def test_the_port_that_kubernetes_sets_for_a_service_called_jobledger_is_ignored(load, monkeypatch):
    monkeypatch.setenv("JOBLEDGER_PORT", "tcp://10.0.0.1:80")

    assert load().settings.port == 8080


RULE = '[[automations]]\nname = "r"\non = "run.failed"\n'


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        (
            "lease_second = 3",
            'jobledger.toml: unknown key "lease_second" (did you mean "lease_seconds"?)',
        ),
        ("port = \n", "jobledger.toml: Invalid value (at line 1, column 8)"),
        ("lease_seconds = -1", "lease_seconds: Input should be greater"),
        ("event_retention_days = nan", "event_retention_days: Input should be a finite"),
        (
            "[defaults]\nmax_retry = 1",
            'defaults: unknown key "max_retry" (did you mean "max_retries"?)',
        ),
        ("[jobs.add]\nqueu = 'a'", 'jobs.add: unknown key "queu" (did you mean "queue"?)'),
        ("[jobs.ad]\nqueue = 'a'", '[jobs.ad] names no known job (did you mean "add"?)'),
        ("[jobs.add]\nshared = true", 'job "add": only an `async def` job can be shared'),
        ("[jobs.add]\nsoft_time_limit = 30000", "is above hard_time_limit"),
        ("[jobs.add]\ncommand = ['ls']", 'two jobs are called "add"'),
        ("[jobs.x]\ncommand = 'ls -l'", "command is a list of arguments"),
        ("[jobs.x]\ncommand = ['ls', '{pth}']\nparams.path = {}", '(did you mean "path"?)'),
        ("[jobs.x]\ncommand = ['{p}']\nparams.p = {}", "cannot choose the program"),
        ("[jobs.x]\ncommand = ['ls']\nparams.p = {type='integer', default='a'}", "default"),
        (RULE, "either a job or a webhook"),
        (RULE + "job = 'ad'", 'automation "r": unknown job "ad"'),
        (RULE + "job = 'add'", "a: is required"),
        (RULE + "webhook = 'file:///etc/passwd'", "http:// or https://"),
        (RULE + "job = 'echo'\nmatch = {jbo = 'x'}", '(did you mean "job"?)'),
        ("engine = 'celery'", "needs a broker_url"),
        ("retention_cron = 'daily'", "is not a cron expression"),
        ("[[tokens]]\nname = 'a'\nsecret = 'hunter2'\nscopes = ['read']", "16 or more"),
    ],
)
def test_a_mistake_in_the_file_is_named(load, toml, cause):
    with pytest.raises(ConfigError, match=re.escape(cause)) as refusal:
        load(config=toml)

    assert "hunter2" not in str(refusal.value)


def test_a_variable_that_is_not_json_is_named(load, monkeypatch):
    monkeypatch.setenv("JOBLEDGER_TOKENS", "hunter2")

    with pytest.raises(ConfigError, match=r'not valid JSON.*"tokens"'):
        load()


def test_every_setting_is_documented():
    manual = (ROOT / "docs/reference/settings.md").read_text()

    assert [name for name in Settings.model_fields if f"`{name}`" not in manual] == []
