"""What limits and dependencies cost."""

import time
from datetime import datetime
from functools import partial

from benchmarks.executing import _median_delay, _peer_environment, _rate
from benchmarks.lab import HERE, Http, peer, wait_for
from benchmarks.peers.marks import is_mark
from benchmarks.results import Row, interleaved

_JOBS = {"jobs": HERE / "held_jobs.py"}
_KEYS = 100
_PINGS = 40


def held(lab, rounds):
    count = lab.size(100_000)
    with (
        lab.launcher(lab.address("postgres")) as full,
        lab.launcher(lab.address("postgres")) as empty,
    ):
        behind, usual = (Http(it.serve("--no-worker", **_JOBS).url) for it in (full, empty))
        for launcher in (full, empty):
            launcher.worker(**_JOBS)
        behind.post("/v1/runs", {"job": "limited", "params": {"seconds": 3600}})
        _submit(behind, [{"job": "limited"}] * count)
        # Each of those has left a wake-up, and this run's is swept after the last of them.
        behind.get(f"/v1/runs/{_submit(behind, [_run('limited', 1)] * 2)[-1]}?wait=60")
        ours, theirs = interleaved(
            rounds, partial(_ping, lab, behind, "limited"), partial(_ping, lab, usual, "free")
        )
    work = f"submit to start, with {count:,} runs held for another key, PostgreSQL"
    yield Row(work, "ms", ours, "no limit, and an empty store", theirs, 1.5)


def limited(lab, rounds):
    count, fewer = lab.size(10_000), lab.size(1000)
    jobs = "limited_plain", "free_plain", "limited_to_two", "free", "limited"
    dbos, plain, free_plain, two, free, one = interleaved(
        rounds,
        partial(_drain_dbos, lab, fewer),
        *(partial(_drain_keys, lab, job, count) for job in jobs),
    )
    work = f"drain {count:,} plain runs over {_KEYS} keys, one at a time for each, PostgreSQL"
    yield Row(work, "runs/s", plain, "no limit", free_plain, 1 / 3)
    yield Row("", "runs/s", plain, f"DBOS, {fewer:,} runs", dbos, 1)
    yield Row("`shared` runs, two at a time for each", "runs/s", two, "no limit", free, 1 / 3)
    yield Row("`shared` runs, one at a time for each", "runs/s", one, "no limit", free, 1 / 3)
    yield Row("", "runs/s", one, f"DBOS, {fewer:,} runs", dbos, 1)


def fan_in(lab, rounds):
    small = lab.size(1000)
    sizes = small * 10, small
    large, little = interleaved(rounds, *(partial(_fan_in, lab, count) for count in sizes))
    (cost, delay), (small_cost, _) = (zip(*it, strict=True) for it in (large, little))
    work = f"run {sizes[0]:,} and then one that waits for them, PostgreSQL"
    yield Row(work, "s", cost, f"{small:,}", small_cost, 12)
    yield Row("from the last one's end to that start", "s", delay, "a second", [1] * rounds, 1)
    yield Row(
        "`ctx.asubmit` in a loop", "runs/s", *interleaved(rounds, partial(_fan_out, lab, small))
    )


def _run(job, key, path=""):
    return {"job": job, "params": {"key": key, "path": str(path)}}


def _submit(http, runs):
    batches = (runs[first : first + 1000] for first in range(0, len(runs), 1000))
    answers = [http.post("/v1/runs/batch", {"runs": batch}) for batch in batches]
    return [item["run"]["id"] for answer in answers for item in answer["items"]]


def _ping(lab, http, job):
    marks, sent = lab.new_path(), []
    for _ in range(_PINGS):
        time.sleep(0.05)
        sent.append(time.time())
        run = http.post("/v1/runs", _run(job, time.time_ns(), marks))
        time.sleep(0.02)
        http.get(f"/v1/runs/{run['id']}?wait=60")
    return _median_delay(sent, marks)


def _drain_keys(lab, job, count):
    marks = lab.new_path()
    runs = [_run(job, n % _KEYS, marks if is_mark(n, count) else "") for n in range(count)]
    with lab.launcher(lab.address("postgres")) as launcher:
        http = Http(launcher.serve("--no-worker", **_JOBS).url)
        _submit(http, runs)
        launcher.worker(**_JOBS)
        rate = _rate(marks, count)
        wait_for(lambda: http.get("/v1/stats")["states"]["succeeded"] == count, 30)
    return rate


def _drain_dbos(lab, count):
    marks, env = _peer_environment(lab, "postgres")
    with lab.process(peer("dbos"), "with_dbos.py", count, _KEYS, **env):
        return _rate(marks, count)


def _seconds(run, field):
    return datetime.fromisoformat(run[field]).timestamp()


def _fan_in(lab, count):
    """The seconds from the waiting run's submit to its start, and from the last end to that."""
    with lab.launcher(lab.address("postgres")) as launcher:
        http = Http(launcher.serve("--no-worker", **_JOBS).url)
        launcher.worker(**_JOBS)
        http.post("/v1/queues/default/pause", {})
        time.sleep(2)
        last = http.post(
            "/v1/runs", {"job": "free", "after": _submit(http, [_run("free", 0)] * count)}
        )
        http.post("/v1/queues/default/resume", {})
        wait_for(lambda: http.get(f"/v1/runs/{last['id']}?wait=60")["finished_at"])
        last, before = http.get("/v1/runs?order=finished&limit=2")["items"]
    started = _seconds(last, "started_at")
    return started - _seconds(last, "created_at"), started - _seconds(before, "finished_at")


def _fan_out(lab, count):
    with lab.launcher(lab.address("postgres")) as launcher:
        http = Http(launcher.serve(**_JOBS).url)
        run = http.post("/v1/runs", {"job": "fan_out", "params": {"count": count}})
        run = http.get(f"/v1/runs/{run['id']}?wait=60")
    return count / (_seconds(run, "finished_at") - _seconds(run, "started_at"))
