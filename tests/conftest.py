pytest_plugins = [
    "tests.servers.fixtures",
    "tests.store.azure.fixtures",
    "tests.stores",
    "tests.inprocess",
    "tests.processes",
]
