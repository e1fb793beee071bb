import socket

import pytest

from tests.processes import cli

pytestmark = pytest.mark.slow


@pytest.fixture
def taken_port():
    """Bound, so that nothing else has it, and not listening."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("serve --port 0 --jobs missing.py", "the jobs file missing.py does not exist"),
        ("serve --port 0 --store reddis://:hunter2@x", '"reddis" (did you mean "redis"?)'),
        ("serve --port 0 --store redis://:hunter2@127.0.0.1:{port}", "127.0.0.1:{port}"),
        ("serve --port 0 --store postgresql://u:hunter2@127.0.0.1:{port}/d", "127.0.0.1:{port}"),
        ("serve --port 0 --log-levels missing", "missing cannot be read"),
        ("serve --port {port}", "cannot listen on 127.0.0.1 port {port}"),
        ("serve --port {port} --host 0.0.0.0", "set tokens or [oidc], or pass --allow-anonymous"),
        ("worker", "a worker needs jobs"),
        ("list --url http://u:hunter2@127.0.0.1:{port}", "no answer from http://127.0.0.1:{port}"),
    ],
)
def test_a_start_that_cannot_work_names_the_cause(words, cause, taken_port, tmp_path):
    done = cli(*words.format(port=taken_port).split(), cwd=tmp_path)

    assert done.returncode == 2
    assert cause.format(port=taken_port) in done.stderr
    assert "Traceback" not in done.stderr
    assert "hunter2" not in done.stderr
