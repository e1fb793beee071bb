"""A pytest plugin: shared servers, each started when a test first asks for it.

A test that stops or reconfigures a server starts one of its own, and marks itself `servers`.
"""

import os
from types import SimpleNamespace

import pytest

from tests.servers.azurite import Azurite
from tests.servers.kubernetes import KubeApiServer
from tests.servers.postgres import PgBouncer, Postgres
from tests.servers.rabbitmq import RabbitMQ
from tests.servers.redis import Redis, RedisCluster

SERVER_FIXTURES = {
    "postgres_url",
    "pgbouncer_url",
    "redis_url",
    "redis_cluster_url",
    "azurite",
    "rabbitmq_url",
    "kube_api",
}


# First, so that the marks are there when `-m` selects.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SERVER_FIXTURES.intersection(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.servers)


def _own_or_throwaway(variable, server):
    if url := os.environ.get(variable):
        yield url
    else:
        with server:
            yield server.url


@pytest.fixture(scope="session")
def postgres_url():
    yield from _own_or_throwaway("JOBLEDGER_TEST_POSTGRES_URL", Postgres())


@pytest.fixture(scope="session")
def pgbouncer_url():
    with Postgres() as postgres, PgBouncer(postgres) as pgbouncer:
        yield pgbouncer.url


@pytest.fixture(scope="session")
def redis_url():
    yield from _own_or_throwaway("JOBLEDGER_TEST_REDIS_URL", Redis())


@pytest.fixture(scope="session")
def redis_cluster_url():
    with RedisCluster() as cluster:
        yield cluster.url


@pytest.fixture(scope="session")
def azurite():
    if connection_string := os.environ.get("JOBLEDGER_TEST_AZURE_CONNECTION_STRING"):
        yield SimpleNamespace(connection_string=connection_string)
    else:
        with Azurite() as server:
            yield server


@pytest.fixture(scope="session")
def rabbitmq_url():
    yield from _own_or_throwaway("JOBLEDGER_TEST_RABBITMQ_URL", RabbitMQ())


@pytest.fixture(scope="session")
def kube_api():
    with KubeApiServer() as server:
        yield server
