"""A pytest plugin that keeps the suite short: test sizes, test order and garbage collection."""

import gc

import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--full-size", action="store_true", help="run the costliest tests at full size"
    )


@pytest.fixture
def full_size(request):
    """Whether a test should use its full size, and not the least that shows its behaviour."""
    return request.config.getoption("--full-size")


def pytest_collection_modifyitems(items):
    # A test with a timeout of its own is long. At the end, it would leave the other workers idle.
    items.sort(key=lambda item: item.get_closest_marker("timeout") is None)


def pytest_configure():
    # As in the service. At the default of 700, collections slow every import and test.
    gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()
