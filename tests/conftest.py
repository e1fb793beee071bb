import pytest

pytest.register_assert_rewrite("tests.ports.samples", "tests.ports.reference")

pytest_plugins = [
    "tests.pacing",
    "tests.servers.fixtures",
    "tests.adapters.azure.fixtures",
    "tests.stores",
    "tests.inprocess",
    "tests.processes",
    "tests.config.fixtures",
    "tests.adapters.celery.fixtures",
]
