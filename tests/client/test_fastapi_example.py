"""The example of docs/how-to/use-with-fastapi.md, beside a real service."""

import runpy

import httpx
import pytest

from jobledger import Client
from tests.docs.pages import code_of
from tests.inprocess import ROOT

EXAMPLE = ROOT / "examples" / "fastapi_shop.py"


@pytest.mark.slow
@pytest.mark.servers
@pytest.mark.parametrize("address", ["postgres"], indirect=True)
async def test_only_a_stored_order_gets_a_receipt(address, launch, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", f"postgresql+asyncpg:{address.url.partition(':')[2]}")
    monkeypatch.setenv("JOBLEDGER_STORE_PREFIX", address.prefix)
    service = launch.serve(jobs=EXAMPLE)
    example = runpy.run_path(str(EXAMPLE))
    app = example["app"]
    shop = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")
    async with app.router.lifespan_context(app), shop:
        placed = await shop.post("/orders/7", params={"email": "a@example.com"})
        again = await shop.post("/orders/7", params={"email": "b@example.com"})
        with Client(service.url) as client:
            run = client.wait(placed.json()["run"], timeout=60)
            assert [it.id for it in client.runs()] == [run.id]
        async with example["engine"].begin() as connection:
            await connection.run_sync(example["Base"].metadata.drop_all)
    assert (run.result, again.status_code) == ("sent to a@example.com", 409)
    assert run.created_by.startswith("db:")


def test_page_quotes_the_example():
    blocks = [it for it in code_of("docs/how-to/use-with-fastapi.md") if "create_app" not in it]
    assert blocks
    for block in blocks:
        assert block in EXAMPLE.read_text()
