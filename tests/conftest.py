import pytest

pytest.register_assert_rewrite("tests.store.samples", "tests.store.reference")

pytest_plugins = [
    "tests.servers.fixtures",
    "tests.store.azure.fixtures",
    "tests.stores",
    "tests.inprocess",
    "tests.processes",
]
