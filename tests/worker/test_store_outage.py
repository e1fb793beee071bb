from urllib.parse import urlsplit

import pytest

from tests.processes import eventually, is_alive
from tests.servers.relay import Relay

pytestmark = [
    pytest.mark.servers,
    pytest.mark.parametrize("address", ["redis", "postgres", "azure"], indirect=True),
]


@pytest.fixture
def relay(address, request, monkeypatch):
    """Stands between the test's processes and their store."""
    if address.kind == "azure":
        proxy = request.getfixturevalue("azure_proxy")
        with Relay(proxy.port) as relay:
            through = proxy.connection_string_for(relay.port)
            monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", through)
            relay.password = through.partition("AccountKey=")[2].partition(";")[0]
            yield relay
    else:
        url = urlsplit(address.url)
        with Relay(url.port) as relay:
            address.url = address.url.replace(f":{url.port}", f":{relay.port}")
            relay.password = url.password
            yield relay


def test_an_outage_gives_503_and_afterwards_everything_carries_on(launch, relay, gate):
    service = launch.serve(lease_seconds=6, concurrency=2)
    plain = service.submit("hold", folder=gate.folder)
    gate.await_pids(1)
    exclusive = service.submit("hold_exclusive", folder=gate.folder)
    plain_pid, exclusive_pid = gate.await_pids(2)
    waiting = service.submit("add", a=1)

    relay.cut()

    refused = service.http.post("/v1/runs", json={"job": "echo"})
    assert (refused.status_code, refused.json()["code"]) == (503, "store_unavailable")
    assert refused.headers["Retry-After"]
    assert service.http.get("/readyz").status_code == 503
    assert service.http.get("/healthz").status_code == 200
    eventually(lambda: not is_alive(exclusive_pid), "the exclusive job to be fenced")
    assert is_alive(plain_pid)
    gate.open()

    relay.restore()

    eventually(lambda: service.http.get("/readyz").status_code == 200)
    assert service.finished(plain)["result"] == "released"
    assert service.messages(plain) == ["holding", "released"]
    assert service.finished(exclusive)["reason"] == "worker_lost"
    assert service.finished(waiting)["result"] == 2
    assert relay.password not in service.log + refused.text
    assert "Traceback" not in service.log
