"""Queues, inspection and commands, with one `serve` and one real Celery worker for each broker."""

import contextlib
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from jobledger.client import Client
from jobledger.client.errors import ClientError
from tests.ledger.reported.celery_rig import Shop, reaches
from tests.processes import PATIENCE, Launcher, cli, eventually
from tests.servers.redis import Redis, Sentinel
from tests.servers.relay import Relay
from tests.stores import Address

pytestmark = [pytest.mark.slow, pytest.mark.servers]

ADMIN, READER, LIMITED = "secret-of-the-admin", "secret-of-the-reader", "secret-of-one-team"
TOKENS = [
    {"name": "ada", "secret": ADMIN, "scopes": ["admin"]},
    {"name": "bob", "secret": READER, "scopes": ["read", "run"]},
    {"name": "cy", "secret": LIMITED, "scopes": ["admin"], "jobs": ["shop.*"]},
]
EXCHANGES = {"event_exchange": "shop-events", "control_exchange": "shop"}

on_redis = pytest.mark.parametrize("site", ["redis"], indirect=True, scope="module")


def broker_of(request, stack):
    """Its URL, and the settings that the app and jobledger must agree on."""
    if request.param == "redis":
        return stack.enter_context(Redis()).url, {}, {}
    if request.param == "rabbitmq":
        return request.getfixturevalue("rabbitmq_url"), {}, EXCHANGES
    master = stack.enter_context(Redis())
    sentinel = stack.enter_context(Sentinel("shop", master))
    # Nothing listens at the first.
    ports = (sentinel.reserve_port(), sentinel.port)
    url = ";".join(f"sentinel://:{master.password}@{master.host}:{port}/1" for port in ports)
    options = {
        "master_name": "shop",
        "sentinel_kwargs": {"password": master.password},
        "sentinel_fanout_compat": True,
        "global_keyprefix": "shop:",
        "priority_steps": list(range(10)),
        "sep": ":",
    }
    return url, options, EXCHANGES


@pytest.fixture(scope="module", params=["redis", "rabbitmq", "sentinel"])
def site(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("celery")
    with contextlib.ExitStack() as stack:
        url, options, exchanges = broker_of(request, stack)
        settings = {"broker_transport_options": options, "worker_pool_restarts": True, **exchanges}
        shop = stack.enter_context(contextlib.closing(Shop(url, folder)))
        shop.app.conf.update(settings, task_send_sent_event=False)
        relay = None
        if request.param != "sentinel":
            relay = stack.enter_context(Relay(port := urlsplit(url).port))
            url = url.replace(f":{port}", f":{relay.port}")
        address = Address("sqlite", f"sqlite:///{folder}/store.db")
        replica = stack.enter_context(contextlib.closing(Launcher(address, folder))).serve(
            "--no-worker",
            celery_events=url,
            celery_queues=f"{shop.queue}-idle",
            celery_transport_options=options,
            tokens=TOKENS,
            lease_seconds=600,
            **{f"celery_{name}": it for name, it in exchanges.items()},
        )
        stack.callback(lambda: print(replica.log))
        replica.http.headers["Authorization"] = f"Bearer {ADMIN}"
        replica.await_log("receiving Celery events\n")
        # They wait in the broker before any worker or event has named their queue.
        for priority in range(10):
            shop.send("add", 1, 1, queue=f"{shop.queue}-idle", priority=priority)
        first = shop.send("add", 1, 2)

        env = {
            "CELERY_CONFIG_MODULE": "tests.ledger.reported.app_settings",
            "APP_SETTINGS": json.dumps(settings),
        }
        worker = shop.worker("-E", **env)

        client = stack.enter_context(Client(replica.url, ADMIN, retry_seconds=0))
        site = SimpleNamespace(shop=shop, replica=replica, client=client, relay=relay, first=first)
        site.name, site.worker, site.env = shop.hostname, worker, env
        site.password = urlsplit(url.split(";")[0]).password
        eventually(lambda: [it for it in client.workers() if it.name == site.name and it.queues])
        yield site


def queue(site, name, **fields):
    """The Celery queue, once it has these fields."""

    def look():
        found = [it for it in site.client.queues() if (it.kind, it.name) == ("celery", name)]
        return next((it for it in found if fields.items() <= dict(it).items()), None)

    return eventually(look, f"{name} to have {fields}")


def refusal(site, command, **arguments):
    with pytest.raises(ClientError) as raised:
        site.client.control_worker(site.name, command, **arguments)
    return raised.value.code, str(raised.value)


def test_a_task_has_its_real_queue_without_a_sent_event(site):
    reaches(site.replica, site.first, "succeeded", queue=site.shop.queue)


def test_a_queue_without_workers_shows_its_messages_of_every_priority(site):
    name = f"{site.shop.queue}-idle"
    found = queue(site, name, waiting=10)
    assert (found.workers, found.running, found.problem) == (0, 0, None)
    metrics = site.replica.http.get("/metrics").text
    assert f'jobledger_celery_queue_messages{{queue="{name}"}} 10.0' in metrics
    assert f'jobledger_celery_queue_consumers{{queue="{name}"}} 0.0' in metrics
    assert name in [it["name"] for it in site.replica.get("/v1/overview")["unserved"]]
    assert site.replica.http.post(f"/v1/queues/{name}/pause").status_code == 404


def test_a_worker_shows_its_pool_and_its_tasks_but_no_secret(site):
    shop = site.shop
    later = shop.send("add", "hunter2", 1, countdown=600, argsrepr="(hidden)")
    active = shop.send("export", 600)
    reaches(site.replica, active, "running")
    waiting = [shop.send("add", n, n) for n in range(5)]
    # One process prefetches four messages, and a scheduled one does not count.
    eventually(lambda: site.client.worker(site.name).inspection.reserved.count >= 3)
    detail = site.client.worker(site.name)
    seen = detail.inspection

    assert (detail.worker.queues, detail.worker.concurrency) == ([shop.queue], 1)
    assert (seen.pool, seen.statistics["pid"]) == ("prefork", site.worker.pid)
    assert "shop.refund" in [it.name for it in seen.registered]
    assert [(it.run_id, it.name, it.queue) for it in seen.active.items] == [
        (active, "shop.export", shop.queue)
    ]
    assert {it.run_id for it in seen.reserved.items} <= set(waiting)
    [scheduled] = seen.scheduled.items
    assert (scheduled.run_id, scheduled.run_at) == (later, site.client.get(later).run_at)
    assert "hunter2" not in (text := detail.model_dump_json())
    assert site.password not in text

    def adds_up():
        reserved = site.client.worker(site.name).inspection.reserved.count
        return queue(site, shop.queue, running=1, workers=1).waiting + reserved == len(waiting)

    eventually(adds_up, "each task to be in the broker or reserved")
    site.client.cancel(active)
    reaches(site.replica, waiting[-1], "succeeded")


# On one broker, since Celery adjusts a pool only every five seconds.
@on_redis
def test_a_pool_grows_shrinks_and_restarts(site):
    client, name = site.client, site.name

    def pids():
        return set(client.worker(name).inspection.statistics["pool"]["processes"])

    client.control_worker(name, "grow")
    eventually(lambda: client.worker(name).worker.concurrency == 2)
    assert refusal(site, "shrink", by=2)[0] == "pool_too_small"
    client.control_worker(name, "shrink")
    eventually(lambda: client.worker(name).worker.concurrency == 1)
    before = pids()
    client.control_worker(name, "restart_pool")
    # An idle process notices the restart when it next wakes.
    site.shop.send("add", 0, 0)
    eventually(lambda: pids() - before, "a new process")


def test_commands_change_the_worker_and_are_on_record(site):
    client, name, extra = site.client, site.name, f"{site.shop.queue}-extra"
    client.control_worker(name, "add_queue", queue=extra, reason="a sale")
    eventually(lambda: extra in client.worker(name).worker.queues)
    # With two queues, no event says which of them a task came through.
    reaches(site.replica, site.shop.send("add", 1, 1, queue=extra), "succeeded", queue="(unknown)")
    queue(site, extra, workers=1)
    client.control_worker(name, "remove_queue", queue=extra)
    eventually(lambda: client.worker(name).worker.queues == [site.shop.queue])
    assert refusal(site, "remove_queue", queue=extra)[0] == "queue_not_consumed"

    client.control_worker(name, "rate_limit", task="shop.refund", rate="10/m")
    client.control_worker(name, "time_limit", task="shop.refund", hard_seconds=30)
    [task] = [it for it in client.worker(name).inspection.registered if it.name == "shop.refund"]
    assert (task.rate_limit, task.soft_time_limit, task.hard_time_limit) == ("10/m", None, "30.0")
    assert "unknown task" in refusal(site, "rate_limit", task="shop.nonesuch", rate="1/s")[1]
    assert "--autoscale" in refusal(site, "autoscale", min=1, max=2)[1]

    entries = site.replica.get("/v1/audit")["items"]
    [added] = [it for it in entries if it["action"] == "worker.add_queue"]
    assert (added["by"], added["target"], added["reason"]) == ("ada", name, "a sale")
    assert added["detail"] == {"queue": extra, "answer": f"add consumer {extra}"}
    assert "Autoscale not enabled" in entries[0]["detail"]["error"]
    counted = 'jobledger_worker_commands_total{command="add_queue",outcome="accepted"} 1.0'
    assert counted in site.replica.http.get("/metrics").text


def test_a_queue_that_another_tool_adds_is_not_taken_for_the_workers_first(site):
    shop, extra = site.shop, f"{site.shop.queue}-other"
    control = shop.app.control
    reaches(site.replica, shop.send("add", 1, 1), "succeeded", queue=shop.queue)
    control.add_consumer(extra, destination=[site.name], reply=True, timeout=PATIENCE)
    reaches(site.replica, shop.send("add", 1, 1, queue=extra), "succeeded", queue="(unknown)")
    site.client.control_worker(site.name, "remove_queue", queue=extra)


@on_redis
def test_a_wrong_command_or_caller_is_refused_with_the_cause(site):
    for command, arguments, cause in [
        ("grwo", {}, 'did you mean "grow"'),
        ("drain", {}, "is a celery worker"),
        ("grow", {"by": 0}, "by"),
        ("grow", {"queue": "x"}, "queue: is not used by grow"),
        ("add_queue", {}, "queue: is needed by add_queue"),
        ("rate_limit", {"task": "shop.add", "rate": "10/day"}, "such as 10/s"),
        ("add_queue", {"queue": ""}, "queue: must not be empty"),
        ("add_queue", {"queue": "amq.mail"}, "RabbitMQ reserves"),
        ("add_queue", {"queue": "é" * 150}, "longer than 200 bytes"),
        ("autoscale", {"min": 3, "max": 2}, "min: is greater than max"),
    ]:
        assert cause in refusal(site, command, **arguments)[1]
    missing = site.replica.http.get(f"/v1/workers/{site.name}x")
    assert (missing.status_code, "did you mean" in missing.text) == (404, True)
    with Client(site.replica.url, READER) as reader:
        assert reader.worker(site.name).commands == []
        with pytest.raises(ClientError, match="admin"):
            reader.control_worker(site.name, "shutdown")
    with Client(site.replica.url, LIMITED) as limited:
        assert "celery" not in [it.kind for it in limited.queues()]
        with pytest.raises(ClientError, match="cannot be limited"):
            limited.worker(site.name)
        with pytest.raises(ClientError, match="cannot be limited"):
            limited.control_worker(site.name, "shutdown")


@on_redis
def test_the_command_line_shows_and_commands_a_worker(site):
    def run(*arguments):
        ended = cli(*arguments, "--url", site.replica.url, "--token", ADMIN)
        assert ended.returncode == 0, ended.stderr
        return [line.split() for line in ended.stdout.splitlines()]

    run("control", site.name, "rate-limit", "--task", "shop.charge", "--rate", "5/h")
    assert ["shop.charge", "0", "5/h"] in run("workers", site.name)
    queue(site, f"{site.shop.queue}-idle", waiting=10)
    assert [f"{site.shop.queue}-idle", "celery", "10", "0", "0"] in run("queues")


@on_redis
def test_a_frozen_worker_holds_up_nothing_and_obeys_nothing_later(site):
    os.kill(site.worker.pid, signal.SIGSTOP)
    try:
        with ThreadPoolExecutor(20) as pool:
            details = [pool.submit(site.client.worker, site.name) for _ in range(19)]
            refused = pool.submit(refusal, site, "shutdown")
            assert queue(site, site.shop.queue).problem is None
            assert {it.result().problem.code for it in details} == {"worker_silent"}
            assert refused.result()[0] == "worker_silent"
    finally:
        os.kill(site.worker.pid, signal.SIGCONT)
    reaches(site.replica, site.shop.send("add", 1, 1), "succeeded")
    assert eventually(lambda: site.client.worker(site.name).inspection).pool == "prefork"


@pytest.mark.parametrize("site", ["redis", "rabbitmq"], indirect=True, scope="module")
def test_a_stalled_broker_leaves_the_last_figures_and_the_other_queues(site):
    name = f"{site.shop.queue}-idle"
    queue(site, name, waiting=10)
    site.relay.stall()
    try:
        assert site.client.worker(site.name).problem.code == "broker_unavailable"
        eventually(lambda: queue(site, name, waiting=10).problem, "the queue to say so")
        assert ("jobledger", "default") in [(it.kind, it.name) for it in site.client.queues()]
        metrics = site.replica.http.get("/metrics").text
        assert "jobledger_celery_queue_messages{" not in metrics
        assert "jobledger_celery_broker_up 0.0" in metrics
    finally:
        site.relay.restore()
    queue(site, name, waiting=10, problem=None)


def test_shutdown_ends_the_worker_and_its_queue_stays_listed(site):
    site.client.control_worker(site.name, "shutdown")
    site.worker.wait(60)
    assert "Got shutdown from remote" in site.worker.log.read_text()
    site.shop.send("add", 1, 1)
    # The scheduled task may have gone back to the broker too.
    eventually(lambda: queue(site, site.shop.queue).waiting)
    eventually(lambda: site.client.worker(site.name).worker.reason == "stopped")
    queue(site, site.shop.queue, workers=0)
    assert refusal(site, "grow")[0] == "worker_offline"


@pytest.mark.parametrize("site", ["rabbitmq"], indirect=True, scope="module")
def test_a_threads_pool_is_not_resized_and_a_queue_that_stops_the_worker_is_no_success(site):
    shop, urgent = site.shop, f"{site.shop.queue}-urgent"
    with shop.app.connection_for_write() as connection:
        connection.default_channel.queue_declare(
            urgent, durable=True, auto_delete=False, arguments={"x-max-priority": 9}
        )
    name = f"threads-{site.name}"
    worker = shop.worker("-E", "-P", "threads", "-n", name, "-Q", f"{shop.queue}-mail", **site.env)
    eventually(lambda: name in [it.name for it in site.client.workers()])
    with pytest.raises(ClientError, match="has a threads pool"):
        site.client.control_worker(name, "grow")
    with pytest.raises(ClientError, match="other arguments"):
        site.client.control_worker(name, "add_queue", queue=urgent)
    assert "PRECONDITION_FAILED" in worker.log.read_text()
