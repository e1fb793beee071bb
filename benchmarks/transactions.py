"""Submits in the caller's PostgreSQL transaction: how many a second, and how soon one starts."""

import time
from functools import partial

import psycopg

from benchmarks import jobs
from benchmarks.executing import _PINGS, _median_delay, _ping
from benchmarks.lab import Http, run_peer
from benchmarks.results import Row, interleaved
from jobledger import Client


def transaction(lab, rounds):
    """Neither side has a consumer while it is timed: the rate is what the application pays."""
    for each, work in ((1, "one submit in each transaction"), (100, "the same, 100 in each")):
        size = lab.size(1500) // each, each
        ours, theirs = interleaved(rounds, partial(_ours, lab, *size), partial(_theirs, lab, *size))
        yield Row(work, "submits/s", ours, "Procrastinate's `defer`", theirs, 1)
    ours, usual = interleaved(
        rounds, partial(_commit_to_start, lab), partial(_ping, lab, "postgres")
    )
    yield Row("commit to start when idle", "ms", ours, "a submit over HTTP", usual, 2)


def _ours(lab, transactions, each):
    address = lab.address("postgres")
    with lab.launcher(address) as launcher:
        launcher.serve("--no-worker").stop()
    with Client() as client, psycopg.connect(address.url) as connection:
        client = client.using(store_prefix=address.prefix)

        def commit(count):
            for _ in range(count):
                client.using(connection=connection).submit(jobs.plain_mark, path="never/executed")
            connection.commit()

        commit(20)
        start = time.perf_counter()
        for _ in range(transactions):
            commit(each)
        return transactions * each / (time.perf_counter() - start)


def _theirs(lab, transactions, each):
    script = "with_procrastinate.py", transactions, each
    return float(run_peer("procrastinate", *script, URL=lab.postgres.url))


def _commit_to_start(lab):
    """To a worker in another process, as `_ping` does."""
    address, marks, sent = lab.address("postgres"), lab.new_path(), []
    with lab.launcher(address) as launcher, Client() as client:
        http = Http(launcher.serve("--no-worker").url)
        launcher.worker()
        with psycopg.connect(address.url) as connection:
            client = client.using(connection=connection, store_prefix=address.prefix)
            for _ in range(_PINGS):
                time.sleep(0.05)
                run = client.submit(jobs.plain_mark, str(marks))
                sent.append(time.time())
                connection.commit()
                time.sleep(0.02)
                http.get(f"/v1/runs/{run.id}?wait=60")
    return _median_delay(sent, marks)
