"""What the API makes of decimals, secrets and bad values among a run's parameters."""

import json
from decimal import Decimal

import pytest
from pydantic import BaseModel, SecretStr

from jobledger import job
from jobledger.cli.runs import _is_text
from tests.inprocess import api_of
from tests.stores import on_sqlite

pytestmark = on_sqlite

LONG = "99999999999999.99"


class Line(BaseModel):
    price: Decimal
    weight: float = 1


class Login(BaseModel):
    user: str = "app"
    password: SecretStr


@job(adhoc=True)
def pay(
    amount: Decimal | None = None,
    lines: tuple[Line, ...] = (),
    rates: dict[str, Decimal] | None = None,
    either: Decimal | str = "",
    ratio: float = 0,
):
    pass


@job
def log_in(
    keys: list[SecretStr] = ("hunter2",),
    login: Login = {"password": "hunter2"},  # noqa: B006
    default: int = 3,
):
    pass


@pytest.fixture
async def ledger(new_ledger, tmp_path):
    manifest, schedules = tmp_path / "manifest.json", tmp_path / "schedules.yaml"
    manifest.write_text(f'[{{"id": "a", "job": "pay", "params": {{"amount": {LONG}}}}}]')
    schedules.write_text(
        f'a:\n  task: pay\n  schedule: {{cron: "@daily"}}\n  kwargs:\n    amount: {LONG}\n'
    )
    return await new_ledger(jobs=[__file__], manifest=manifest, schedules=schedules)


def post(api, path, text):
    return api.post(path, content=text, headers={"Content-Type": "application/json"})


async def test_a_decimal_that_is_sent_as_a_number_keeps_every_digit(ledger):
    params = f"""{{"amount": {LONG}, "lines": [{{"price": 1.10, "weight": 1.10}}],
        "rates": {{"eur": 0.1234567890123456789}}, "either": 1.50, "ratio": 0.50}}"""
    request, api = f'{{"job": "pay", "params": {params}}}', api_of(ledger)

    one = (await post(api, "/v1/runs", request)).json()
    batch = (await post(api, "/v1/runs/batch", f'{{"runs": [{request}]}}')).json()

    assert one["params"] == batch["items"][0]["run"]["params"]
    stored = await ledger.get(one["id"])
    got = ledger.deployment.catalog.get("pay").parameters.arguments(stored.params)
    assert (str(got["amount"]), str(got["lines"][0].price)) == (LONG, "1.10")
    assert got["rates"] == {"eur": Decimal("0.1234567890123456789")}
    assert (one["params"]["ratio"], one["params"]["lines"][0]["weight"]) == (0.5, 1.1)
    assert got["either"] == Decimal("1.5")


async def test_a_decimal_keeps_its_digits_from_files_and_from_the_command_line(ledger, api):
    for path in ("/v1/manifest", "/v1/schedules"):
        assert (await api.get(path)).json()["items"][0]["params"] == {"amount": LONG}
    schema = ledger.deployment.catalog.get("pay").parameters.schema
    assert _is_text(schema["properties"]["amount"], schema, float(LONG))
    assert not _is_text(schema["properties"]["ratio"], schema, float(LONG))


async def test_no_default_shows_a_secret_that_is_inside_a_list_or_a_model(api):
    schema = (await api.get("/v1/jobs")).json()["items"][0]["params_schema"]

    assert "hunter2" not in json.dumps(schema)
    assert schema["properties"]["default"]["default"] == 3
    assert schema["$defs"]["Login"]["properties"]["user"]["default"] == "app"


@pytest.mark.parametrize(
    ("part", "field", "words"),
    [
        ('"params": {"ratio": 1e999}', "ratio", "must be finite"),
        ('"once": "manifest:a"', "once", "prefix"),
        ('"labels": {"a=b": "c"}', "labels", "cannot be empty or hold"),
    ],
)
async def test_a_refusal_names_its_field(api, part, field, words):
    [error] = (await post(api, "/v1/runs", f'{{"job": "pay", {part}}}')).json()["errors"]

    assert error["field"] == field
    assert words in error["message"]
