import pytest

# The engine does not know its store, so each broker is tried with one.
CELERY_STORES = {"rabbitmq": "sqlite", "redis": "redis"}


def pytest_collection_modifyitems(items):
    def is_wanted(item):
        params = item.callspec.params if hasattr(item, "callspec") else {}
        _, _, broker = str(params.get("engine")).partition("celery-")
        return not broker or params.get("address") == CELERY_STORES[broker]

    items[:] = filter(is_wanted, items)


@pytest.fixture(
    params=[
        "local",
        *(pytest.param(f"celery-{it}", marks=pytest.mark.servers) for it in CELERY_STORES),
    ]
)
def engine(request, launch):
    """Makes `launch` start its processes on each engine in turn."""
    kind, _, broker = request.param.partition("-")
    launch.settings["engine"] = kind
    if broker:
        launch.settings["broker_url"] = request.getfixturevalue(f"{broker}_url")
    return kind
