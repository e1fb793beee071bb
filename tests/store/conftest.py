import pytest


@pytest.fixture
async def replica(address, store):
    """A second connection to the deployment of `store`, as another process would have."""
    opened = await address.open()
    yield opened
    await opened.close()
