import psutil
import pytest

from jobledger.worker import messages
from jobledger.worker.masking import Masker
from jobledger.worker.output import Splitter
from tests.processes import eventually
from tests.stores import on_sqlite


@pytest.mark.slow
def test_all_output_reaches_the_log_in_order(launch, engine):
    service = launch.serve()

    run = service.run("speak_every_way")

    lines = service.get(f"/v1/runs/{run['id']}/logs")["items"]
    assert [(line["level"], line["logger"], line["message"]) for line in lines] == [
        ("INFO", "stdout", "print"),
        ("WARNING", "job.speak_every_way", "ctx.log"),
        ("INFO", "stderr", "stderr"),
        ("INFO", "library", "logging"),
        ("INFO", "output", "subprocess"),
        ("INFO", "output", "descriptor \\xff"),
        ("INFO", "stdout", "nul \\x00 surrogate \\ud800"),
        ("INFO", "stdout", "no line break"),
    ]
    assert service.messages(service.run("echo")["id"]) == []


@pytest.mark.slow
@on_sqlite
def test_a_million_lines_cost_bounded_memory_and_few_writes(launch):
    service = launch.serve()
    service.run("chatter", lines=1000)
    before = psutil.Process(service.pid).memory_info().rss

    run_id = service.submit("chatter", lines=1_000_000, width=100)
    while not service.get(f"/v1/runs/{run_id}", wait=60)["finished_at"]:
        pass

    log = service.get(f"/v1/runs/{run_id}/logs")
    assert (log["dropped"], len(log["items"]), log["next_after"]) == (999_500, 500, 1_000_000)
    assert log["items"][0]["message"].startswith("line 999501.")
    assert psutil.Process(service.pid).memory_info().rss - before < 30 * 2**20
    counter = 'jobledger_store_seconds_count{operation="append_logs"} '
    writes = service.http.get("/metrics").text.partition(counter)[2].split()[0]
    assert float(writes) < 1000


@pytest.mark.slow
@on_sqlite
def test_the_stream_delivers_lines_while_the_job_runs(launch, gate):
    service = launch.serve()
    run_id = service.submit("hold", folder=gate.folder)

    with service.http.stream("GET", f"/v1/runs/{run_id}/logs/stream") as stream:
        lines = stream.iter_lines()
        next(line for line in lines if "holding" in line)
        gate.open()
        rest = "\n".join(lines)

    assert rest.index("released") < rest.index("event: end")


@pytest.mark.slow
@on_sqlite
def test_a_secret_reaches_the_job_and_is_masked_in_all_that_it_produces(launch, engine):
    service = launch.serve()
    secret = "hunter2 'é\"\nsecond-line-of-the-key"

    done, failed = (service.run("leak", password=secret, fail=fail) for fail in (False, True))

    assert done["result"] == {"length": len(secret), "echo": "**********"}
    assert failed["error"]["message"] == "refused **********"
    assert service.messages(done["id"])[:2] == ["print **********", "log '**********'"]
    paths = [f"/v1/runs/{failed['id']}{part}" for part in ("", "/logs", "/timeline")]
    everything = service.log + "".join(service.http.get(path).text for path in paths)
    assert "hunter2" not in everything
    assert "second-line" not in everything


@pytest.mark.slow
@on_sqlite
def test_log_levels_reach_the_service_and_a_running_job_when_a_symlink_is_swapped(launch, gate):
    def publish(version, text):
        """As Kubernetes updates a ConfigMap."""
        (launch.folder / version).mkdir()
        (launch.folder / version / "levels").write_text(text)
        (launch.folder / "next").symlink_to(version)
        (launch.folder / "next").rename(launch.folder / "data")

    publish("v1", "# nothing yet\n")
    (launch.folder / "levels").symlink_to("data/levels")
    service = launch.serve("--log-levels", "levels")
    run_id = service.submit("log_until_released", folder=gate.folder)
    gate.await_pids()

    def count():
        return service.get(f"/v1/runs/{run_id}/logs")["next_after"]

    assert count() == 0
    publish("v2", "library debug\nuvicorn.access INFO\n")
    eventually(count)
    service.await_log("uvicorn.access.*GET /v1/runs")
    publish("v3", "library INFO\nother LOUD\n")
    service.await_log('levels line 2: unknown level "LOUD"')
    so_far = count()
    eventually(lambda: count() > so_far + 20)
    publish("v4", "")
    eventually(lambda: not service.get(f"/v1/runs/{run_id}/logs", after=count(), wait=2)["items"])


def test_an_endless_line_is_cut_without_losing_the_note_behind_it():
    notes, plain = [], []
    splitter = Splitter("\x1emark", notes.append, lambda *line: plain.append(line))
    stream = b"x" * 3_000_000 + b"\x1emark" + messages.encode(messages.Note(7)) + b"\nrest"

    for start in range(0, len(stream), 60_001):
        splitter.feed(stream[start : start + 60_001])
    splitter.flush()

    assert notes == [messages.Note(7)]
    assert [len(line) + unseen for line, unseen in plain] == [3_000_000, 0, 4]
    assert len(plain[0][0]) < 100_000


def test_a_secret_is_masked_when_it_is_escaped_or_in_a_url():
    masker = Masker(["p@ss/w\\rd", ""])

    assert (
        masker.text("db://u:p%40ss%2Fw%5Crd@h 'p@ss/w\\\\rd'") == "db://u:**********@h '**********'"
    )
