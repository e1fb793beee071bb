import pytest


@pytest.fixture(params=["local"])
def engine(request, launch):
    """Makes `launch` start its processes on each engine in turn."""
    launch.settings["engine"] = request.param
    return request.param
