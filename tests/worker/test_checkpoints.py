"""Checkpoints, snoozes, pauses and shutdowns, with real children under a worker in this process."""

import asyncio
import contextlib
import gc
import json
from datetime import timedelta
from functools import partial
from pathlib import Path

import pytest

from jobledger import Context, Snooze
from jobledger.host.engines import working
from jobledger.ledger.runs.pause import pause, resume
from jobledger.model import lifecycle
from jobledger.model.run import Pause, Progress
from jobledger.model.times import SECOND
from jobledger.worker.attempt import Attempt
from jobledger.worker.executor import Executor
from jobledger.worker.progress import RateMeter
from tests.callers import OPS
from tests.docs.pages import code_of
from tests.inprocess import api_of, start, submit
from tests.stores import on_sqlite
from tests.worker import long_jobs
from tests.worker.test_rollouts import finished, until

pytestmark = pytest.mark.slow


class Site:
    """A deployment of tests/worker/long_jobs.py."""

    def __init__(self, ledger):
        self.ledger = ledger
        self.api = api_of(ledger)

    @contextlib.asynccontextmanager
    async def worker(self):
        """Leaving the block shuts the worker down, as a deploy does."""
        async with working(self.ledger, executor := Executor(self.ledger)):
            yield executor

    async def submit(self, job, **params):
        return (await submit(self.api, job, params))["id"]

    async def run(self, job, **params):
        return (await finished(self.ledger, await self.submit(job, **params)))[0]

    async def when(self, run_id, condition):
        async def met():
            return condition(run := await self.ledger.get(run_id)) and run

        return await until(met)

    async def messages(self, run_id):
        lines = (await self.api.get(f"/v1/runs/{run_id}/logs")).json()["items"]
        return [line["message"] for line in lines]


@pytest.fixture
def new_site(new_ledger):
    async def make(**settings):
        own = {"jobs": [long_jobs.__file__], "concurrency": 1}
        return Site(await new_ledger(**(own | settings)))

    return make


def value(raw):
    return json.loads(bytes(raw))


def words(path):
    return path.read_text().split() if path.exists() else []


def test_a_plain_context_keeps_checkpoints_as_json_gives_them_back():
    ctx = Context(checkpoint=5)
    assert (Context().checkpoint, ctx.checkpoint) == (None, 5)
    ctx.save({1: (2, 3)})
    assert ctx.checkpoint == {"1": [2, 3]}
    asyncio.run(ctx.asave(7))
    with pytest.raises(TypeError, match="must be JSON"):
        ctx.save({1})
    assert ctx.checkpoint == 7
    with pytest.raises(ValueError, match="finite number of seconds"):
        Snooze(-1)
    with pytest.raises(TypeError, match="number of seconds, not timedelta"):
        Snooze(timedelta(minutes=1))


def test_the_rate_counts_only_this_attempts_work_and_starts_anew_when_progress_falls():
    meter = RateMeter(Progress(500), 0)
    reports = [(500, 0), (505, 0.5), (540, 2), (10, 3), (30, 7)]
    rates = [meter.with_rate(Progress(done), round(at * SECOND)).rate for done, at in reports]
    assert rates == [None, None, 20, None, 5]


async def test_crashes_resume_from_the_checkpoint_with_their_logs_and_spend_no_lasting_retry(
    new_site,
):
    site = await new_site()
    async with site.worker():
        run = await site.run("crash_after_each_save", token="hunter2-hunter2")

    assert (run.state, run.attempt, value(run.result)) == ("succeeded", 4, True)
    assert value(run.masked_checkpoint) == [3, "db://**********"]
    assert (run.progress.done, run.progress.total) == (3, 3)
    steps = [it for it in await site.messages(run.id) if it.startswith("step")]
    assert steps == ["step 1", "step 2", "step 3"]


@on_sqlite
async def test_a_bad_checkpoint_raises_in_the_job_and_the_last_good_one_stays(new_site):
    site = await new_site()
    async with site.worker():
        run = await site.run("save_badly")
        threads = await site.run("save_from_threads")

    result = value(run.result)
    assert value(run.checkpoint) == result["checkpoint"] == {"good": [1, "é\0"]}
    causes = [
        "limit is 65536",
        "type date",
        "must be JSON",
        "must be JSON",
        "nested",
    ]
    for cause, error in zip(causes, result["errors"], strict=True):
        assert cause in error
    assert "only the job's own process" in "".join(await site.messages(run.id))
    assert (threads.state, len(threads.checkpoint)) == ("succeeded", 65536)


@on_sqlite
async def test_format_1_refuses_a_save_and_a_snooze_and_names_the_command(format_1, new_site):
    site = await new_site()
    async with site.worker():
        runs = [await site.run("save_from_threads"), await site.run("snooze", times=1)]

    for run in runs:
        assert (run.state, value(run.checkpoint)) == ("failed", None)
        assert "jobledger upgrade --old-stopped" in run.error.message


@on_sqlite
async def test_snoozes_spend_no_retry_and_the_record_stays_bounded(new_site, clock):
    site = await new_site()
    async with site.worker():
        run = await site.run("snooze", times=110)
        assert (run.state, run.attempt, len(run.timeline)) == ("succeeded", 111, 200)

        ids = [await site.submit("snooze", times=1, seconds=30), await site.submit("retry_later")]
        runs = [await site.when(id, lambda it: it.attempt and not it.worker) for id in ids]
    waits = [(run.state, (run.due_at - clock()) / SECOND) for run in runs]
    assert waits == [("queued", 30), ("retrying", 77)]


@pytest.mark.parametrize(
    ("address", "broker"),
    [
        ("sqlite", None),
        *(
            pytest.param(*it, marks=pytest.mark.servers)
            for it in (("postgres", None), ("azure", None), ("redis", "redis"))
        ),
    ],
    indirect=["address"],
)
async def test_a_pause_and_a_shutdown_stop_each_kind_of_job_at_a_save_and_nothing_repeats(
    new_site, clock, tmp_path, request, broker
):
    engine = broker and {"engine": "celery", "broker_url": request.getfixturevalue("redis_url")}
    site = await new_site(concurrency=3, **(engine or {}))
    jobs = ("count", "count_in_thread", "count_async", "count_shared")
    paths = {await site.submit(job, path=str(tmp_path / job)): tmp_path / job for job in jobs}

    def has_passed(reached, run):
        if run.state == "queued":
            # A message that a stopping worker took with it is sent again only after some time.
            clock.advance(0.02)
        return (value(run.checkpoint) or 0) > reached

    async def all_go_on():
        clock.advance(1)
        for run_id, path in paths.items():
            await site.when(run_id, partial(has_passed, len(words(path))))

    async def all_stopped(attempt, detail):
        for run_id, path in paths.items():
            run = await site.when(run_id, lambda it: it.state != "running")
            assert (run.state, run.attempt, run.failures) == ("queued", attempt, 0)
            assert run.timeline[-1].detail == detail
            assert value(run.checkpoint) == run.progress.done == len(words(path))

    async with site.worker():
        await all_go_on()
        await all_go_on()
        assert (await site.ledger.get(next(iter(paths)))).progress.rate > 0
        for run_id in paths:
            await pause(site.ledger, run_id, OPS)
        await all_stopped(1, "paused at a checkpoint")
        for run_id in paths:
            await resume(site.ledger, run_id, OPS)
        await all_go_on()
    await all_stopped(2, "suspended at a checkpoint")

    async with site.worker():
        await all_go_on()
        for path in paths.values():
            Path(f"{path}.end").touch()
        runs = await finished(site.ledger, *paths)

    for run, path in zip(runs, paths.values(), strict=True):
        assert (run.state, run.attempt) == ("succeeded", 3)
        assert words(path) == [str(n + 1) for n in range(value(run.checkpoint))]


@on_sqlite
async def test_a_job_that_never_saves_is_signalled_before_the_kill_and_never_passes_for_done(
    new_site, tmp_path
):
    site = await new_site(concurrency=3, shutdown_grace_seconds=0, cancel_grace_seconds=2)
    paths = [tmp_path / how for how in ("plain", "exit", "ignore", "shared")]
    ids = [await site.submit("never_save", path=str(it), how=it.name) for it in paths[:3]]
    ids.append(await site.submit("never_save_shared", path=str(paths[3])))
    async with site.worker():
        for run_id, path in zip(ids, paths, strict=True):
            await site.when(run_id, lambda _, path=path: words(path))

    assert ["finally" in words(path) for path in paths] == [True, True, False, True]
    *repeatable, other = [await site.ledger.get(run_id) for run_id in ids]
    assert {(run.state, run.failures) for run in repeatable} == {("queued", 0)}
    assert (other.state, other.reason) == ("failed", "worker_lost")


@on_sqlite
async def test_a_run_that_is_paused_during_its_claim_is_not_called(new_site, clock, tmp_path):
    site = await new_site()
    await site.submit("count", path=str(tmp_path / "steps"))
    [run] = await start(site.ledger)
    run = await site.ledger.update(run, lambda it: lifecycle.pause(it, Pause("ops", clock())))
    async with site.worker() as executor:
        await executor.execute(run, executor.supplies[0])

    run = await site.ledger.get(run.id)
    assert (run.state, run.attempt, run.pause.by) == ("queued", 0, "ops")
    assert words(tmp_path / "steps") == []


@on_sqlite
async def test_an_attempt_that_saved_is_freed_without_a_collection(new_site, tmp_path, request):
    site = await new_site()
    gc.disable()
    request.addfinalizer(gc.enable)

    async with site.worker():
        run_id = await site.submit("count", path=str(tmp_path / "steps"))
        await site.when(run_id, lambda it: value(it.checkpoint))
        (tmp_path / "steps.end").touch()
        await finished(site.ledger, run_id)

    assert [it for it in gc.get_objects() if type(it) is Attempt and it.run.id == run_id] == []


@on_sqlite
async def test_a_worker_that_was_cut_off_reads_the_pauses_before_it_claims(
    new_site, clock, tmp_path
):
    behind, other = await new_site(), await new_site()
    (await other.api.post("/v1/jobs/count/pause")).raise_for_status()
    run_id = await other.submit("count", path=str(tmp_path / "steps"))
    clock.advance(2)

    async with behind.worker():
        run = await other.when(run_id, lambda it: it.job_paused or it.finished)

    assert (run.state, words(tmp_path / "steps")) == ("queued", [])


@on_sqlite
async def test_a_job_is_not_called_if_its_worker_cannot_find_the_secrets(new_site, tmp_path):
    site = await new_site()
    run_id = await site.submit("show", token="hunter2", path=str(tmp_path / "down"))
    (tmp_path / "down").touch()
    async with site.worker():
        [run] = await finished(site.ledger, run_id)

    assert "hunter2" not in str(await site.messages(run_id))
    assert run.state == "failed"
    assert "a validator raised ConnectionError" in run.error.message


@on_sqlite
async def test_a_shell_script_saves_snoozes_and_stops_as_the_docs_say(new_site, clock, tmp_path):
    *_, script = code_of("docs/how-to/resume-long-jobs.md", "sh")
    (tmp_path / "compress.sh").write_text(script)
    text = {"type": "string"}
    tables = {
        "compress": {"command": ["sh", str(tmp_path / "compress.sh"), str(tmp_path), "4"]},
        "say": {
            "command": ["sh", "-c", 'printf "$0" > "$JOBLEDGER_REQUEST"', "{lines}"],
            "params": {"lines": text},
        },
    }
    site = await new_site(job_options=tables)
    (tmp_path / "part-1").touch()
    async with site.worker():
        for lines, cause in (("sav 2", "write `save TEXT`"), ("save %070000d", "limit is 65536")):
            run = await site.run("say", lines=f'save it\'s "é"\r\n\n{lines}')
            assert (run.state, value(run.checkpoint)) == ("failed", 'it\'s "é"')
            assert cause in run.error.message

        run_id = await site.submit("compress")
        run = await site.when(run_id, lambda it: it.attempt and not it.worker)
        assert (value(run.checkpoint), run.timeline[-1].detail) == ("1", "snoozed for 60 s")
        for part in (2, 3, 4):
            (tmp_path / f"part-{part}").touch()

    clock.advance(60)
    [run] = await start(site.ledger)
    async with site.worker() as executor:
        # The shutdown begins before the script does.
        executor.execute(run, executor.supplies[0])
    run = await site.ledger.get(run_id)
    assert (value(run.checkpoint), run.timeline[-1].detail) == ("2", "suspended at a checkpoint")

    async with site.worker():
        [run] = await finished(site.ledger, run_id)
    assert (run.state, run.attempt, run.progress.done, run.progress.total) == ("succeeded", 3, 4, 4)
    assert len(list(tmp_path.glob("part-?.gz"))) == 4


@on_sqlite
async def test_a_canceled_or_lost_attempt_stops_saving_and_its_run_keeps_the_checkpoint(
    new_site, clock, tmp_path
):
    site = await new_site()

    def cancel(run):
        return lifecycle.cancel(run, clock(), "ops")

    def rescue(run):
        return lifecycle.settle(run, lifecycle.Outcome("worker_lost"), clock(), "other", 0)

    ended = []
    async with site.worker():
        for end in (cancel, rescue):
            run_id = await site.submit("count", path=str(tmp_path / end.__name__))
            saving = await site.when(run_id, lambda it: value(it.checkpoint))
            ended.append(await site.ledger.update(saving, end))

    canceled, lost = [await site.ledger.get(run.id) for run in ended]
    assert canceled.state == "canceled"
    assert value(canceled.checkpoint) >= value(ended[0].checkpoint)
    assert (lost.state, lost.revision) == ("failed", ended[1].revision)
