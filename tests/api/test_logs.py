import asyncio
import json

from jobledger.ledger.core import logs
from jobledger.model.logs import log_line
from tests.inprocess import finish, start, submit
from tests.stores import on_sqlite


async def running_with_lines(api, ledger, count, width=0):
    await submit(api)
    [run] = await start(ledger)
    await say(ledger, run, *(f"line {n}".ljust(width) for n in range(1, count + 1)))
    return run


async def say(ledger, run, *messages):
    lines = [log_line(ledger.clock(), "INFO", "job", message, 1) for message in messages]
    assert await logs.append(ledger, run, lines)


def events_of(answer):
    blocks = [block for block in answer.text.split("\n\n") if block and not block.startswith(":")]
    fields = [dict(line.split(": ", 1) for line in block.split("\n")) for block in blocks]
    return [(it.get("event"), it.get("id"), json.loads(it["data"])) for it in fields]


async def test_550_lines_leave_the_last_500_and_a_count(api, ledger):
    run = await running_with_lines(api, ledger, 550)
    await finish(ledger, run)

    head = (await api.get(f"/v1/runs/{run.id}/logs?limit=499")).json()
    tail = (await api.get(f"/v1/runs/{run.id}/logs?after={head['next_after']}")).json()

    assert head["items"][0] == {
        "seq": 51,
        "time": "2030-01-01T00:00:00Z",
        "level": "INFO",
        "logger": "job",
        "message": "line 51",
        "attempt": 1,
    }
    assert (head["dropped"], head["next_after"], head["finished"]) == (50, 549, False)
    assert [line["message"] for line in tail["items"]] == ["line 550"]
    assert (tail["next_after"], tail["finished"]) == (550, True)
    for newest, wanted in {0: [], 2: [549, 550], 9999: list(range(51, 551))}.items():
        end = (await api.get(f"/v1/runs/{run.id}/logs?tail={newest}")).json()
        assert ([line["seq"] for line in end["items"]], end["next_after"]) == (wanted, 550)
    assert (await api.get("/v1/runs/unknown/logs?tail=1")).status_code == 404


async def test_a_log_of_the_longest_lines_lands_whole(api, ledger):
    run = await running_with_lines(api, ledger, 100, width=20_000)

    lines = (await api.get(f"/v1/runs/{run.id}/logs")).json()["items"]

    assert [line["message"].split()[1] for line in lines] == [str(n) for n in range(1, 101)]
    assert {len(line["message"]) for line in lines} == {16 * 1024}
    assert lines[0]["message"].endswith("[cut from 20000 bytes]")


async def test_a_long_poll_returns_a_line_that_another_replica_wrote(api, ledger, new_ledger):
    run = await running_with_lines(api, ledger, 1)
    empty = (await api.get(f"/v1/runs/{run.id}/logs?after=1&wait=0.1")).json()
    poll = asyncio.create_task(api.get(f"/v1/runs/{run.id}/logs?after=1&wait=200"))

    await say(await new_ledger(), run, "news")

    assert empty == {"items": [], "dropped": 0, "next_after": 1, "finished": False}
    assert [line["message"] for line in (await poll).json()["items"]] == ["news"]


@on_sqlite
async def test_the_stream_reports_a_gap_ends_with_the_run_and_resumes(api, ledger):
    run = await running_with_lines(api, ledger, 501)
    await say(ledger, run, "two\n\ndata: lines\r\u2028")
    await finish(ledger, run)
    path = f"/v1/runs/{run.id}/logs/stream"

    whole = await api.get(path)
    resumed = events_of(await api.get(path, headers={"Last-Event-ID": "501"}))

    assert whole.headers["Content-Type"].startswith("text/event-stream")
    assert whole.headers["X-Accel-Buffering"] == "no"
    assert events_of(whole)[0] == ("dropped", None, {"dropped": 2})
    assert [id for _, id, _ in events_of(whole)[1:-1]] == [str(n) for n in range(3, 503)]
    assert [(event, id) for event, id, _ in resumed] == [(None, "502"), ("end", None)]
    assert resumed[0][2]["message"] == "two\n\ndata: lines\r\u2028"
