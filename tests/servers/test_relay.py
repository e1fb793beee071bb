import socket

import pytest

from tests.servers.ports import HOST
from tests.servers.relay import Relay


@pytest.fixture
def target():
    with socket.create_server((HOST, 0)) as listener:
        listener.settimeout(30)
        yield listener


@pytest.fixture
def relay(target):
    with Relay(target.getsockname()[1]) as relay:
        yield relay


def connect(relay):
    return socket.create_connection((HOST, relay.port), timeout=30)


def test_cut_drops_and_refuses_until_restored(relay, target):
    with connect(relay) as client, target.accept()[0]:
        relay.cut()
        assert client.recv(1) == b""
    with pytest.raises(ConnectionRefusedError):
        connect(relay)
    relay.restore()
    with connect(relay) as client, target.accept()[0] as server:
        server.sendall(b"x")
        assert client.recv(1) == b"x"


def test_stall_holds_bytes_back_until_restored(relay, target):
    with connect(relay) as client, target.accept()[0] as server:
        relay.stall()
        connect(relay).close()
        server.sendall(b"x")
        client.settimeout(0.2)
        with pytest.raises(TimeoutError):
            client.recv(1)
        relay.restore()
        client.settimeout(30)
        assert client.recv(1) == b"x"


def test_last_bytes_arrive_before_the_close(relay, target):
    with connect(relay) as client:
        with target.accept()[0] as server:
            server.sendall(b"goodbye")
        with client.makefile("rb") as stream:
            assert stream.read() == b"goodbye"
