"""What `jobledger exec` does with spooled records that are always refused."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

from jobledger.cli.wrapper import sending
from jobledger.cli.wrapper.service import NotDelivered, Service
from jobledger.cli.wrapper.spool import Record, Spool
from tests.api.teams import FOREIGN, OWN, TOKENS, bearer
from tests.stores import on_sqlite


class Firewall(BaseHTTPRequestHandler):
    """A proxy that answers bodies with one of `server.refused` itself, as nginx or a WAF does."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status = next((it for word, it in self.server.refused.items() if word in body), None)
        content = b"<html>No</html>"
        if status is None:
            answer = self.server.http.post(self.path, content=body, headers=dict(self.headers))
            status, content = answer.status_code, answer.content
        self.send_response(status)
        self.end_headers()
        self.wfile.write(content)


@pytest.fixture
def firewall():
    with HTTPServer(("127.0.0.1", 0), Firewall) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@on_sqlite
@pytest.mark.slow
def test_what_is_always_refused_holds_up_no_later_batch_or_record(launch, firewall, tmp_path):
    replica = launch.serve("--no-worker", tokens=TOKENS)
    replica.http.headers.update(bearer("root"))
    url = f"http://127.0.0.1:{firewall.server_port}"
    spool = Spool(tmp_path, url)

    def add(run_id, team, *messages):
        end = {"id": run_id, "type": "run.succeeded", "run_id": run_id, "job": f"{team}.job"}
        spool.add(Record(run_id, None, [(it, [{"message": it}]) for it in messages], end)).close()

    def flush(team):
        with pytest.raises(NotDelivered):
            sending.flush(Service(url, f"secret-of-the-{team}"), spool)
        return [it.read().run_id for it in spool.waiting()]

    add("huge", OWN)
    add("theirs", FOREIGN, "kept")
    add("mixed", OWN, "before", "DROP TABLE", "after")
    with httpx.Client(base_url=replica.url) as firewall.http:
        # Neither an outage nor a refusal of every log loses a line.
        firewall.refused = {b"": 503}
        assert flush(OWN) == ["huge", "theirs", "mixed"]
        firewall.refused = {b"huge": 413, b"lines": 500}
        assert flush(OWN) == ["huge", "theirs", "mixed"]
        firewall.refused = {b"huge": 413, b"DROP": 403}
        assert flush(OWN) == ["huge", "theirs"]
        assert flush(FOREIGN) == ["huge"]

    before, notice, after = replica.messages("mixed")
    assert (before, after, replica.messages("theirs")) == ("before", "after", ["kept"])
    assert "1 lines were refused" in notice and "403" in notice
