"""Input past each stated limit is refused by a real process whose memory is capped."""

import json
import resource

import httpx
import psutil
import pytest

from tests.stores import on_sqlite

MIB = 2**20
JSON = {"Content-Type": "application/json"}


def endless():
    for _ in range(4096):
        yield b" " * MIB


def run(**fields):
    return json.dumps({"job": "echo", **fields})


def many(name, item):
    """Nearly 16 MiB of the smallest items, which is the most that parsing can be made to build."""
    return f'{{"{name}":[{",".join([item] * (15 * MIB // (len(item) + 1)))}]}}'


PAST_LIMITS = [
    ("/v1/runs", lambda: b" " * (16 * MIB + 1), "body_too_large"),
    ("/v1/runs", endless, "body_too_large"),
    ("/v1/runs", lambda: b"[" * (15 * MIB), "too_many_items"),
    ("/v1/runs", lambda: b"[" * 900_000, "body_too_deep"),
    ("/v1/runs", lambda: run(params={"value": [{}] * 490_000}), "params_too_large"),
    ("/v1/runs", lambda: run(params={"value": "x" * (15 * MIB)}), "params_too_large"),
    ("/v1/runs", lambda: run(params={"value": [0] * 900_000}), "params_too_large"),
    ("/v1/runs", lambda: run(labels={"a": "x" * (15 * MIB)}), "labels_too_large"),
    ("/v1/runs", lambda: run(labels=dict.fromkeys(range(900_000), 0)), "labels_too_large"),
    ("/v1/runs", lambda: run(once="x" * (15 * MIB)), "invalid_once"),
    ("/v1/runs", lambda: run(job="x" * (15 * MIB)), "unknown_job"),
    ("/v1/runs", lambda: run(**dict.fromkeys(map(str, range(900_000)), 0)), "invalid_request"),
    ("/v1/runs/batch", lambda: many("runs", "{}"), "too_many_items"),
    ("/v1/events", lambda: many("events", "[]"), "too_many_items"),
    ("/v1/events/celery", lambda: many("events", "0"), "too_many_items"),
    ("/v1/runs/x/logs", lambda: many("lines", '"[["'), "too_many_items"),
    ("/v1/runs/x/logs", lambda: json.dumps({"lines": [0] * 900_000}), "too_many_items"),
]


@pytest.mark.slow
@on_sqlite
def test_input_past_each_limit_is_refused_under_a_memory_cap(launch):
    service = launch.serve("--no-worker")
    service.submit("echo")
    process = psutil.Process(service.pid)
    cap = process.memory_info().data + 256 * MIB
    process.rlimit(resource.RLIMIT_DATA, (cap, cap))

    codes = []
    for path, body, _ in PAST_LIMITS:
        codes.append(
            httpx.post(service.url + path, content=body(), headers=JSON, timeout=60).json()["code"]
        )

    assert codes == [code for *_, code in PAST_LIMITS]
    assert len(service.get("/v1/runs")["items"]) == 1
