"""The client keeps up with the API."""

import inspect
import os
import re

import pytest

from jobledger.api.app import build_app
from jobledger.client import answers, operations
from jobledger.config.settings import Settings

# Probes and metrics are for other programs, and the client follows a log by long polls.
NOT_FOR_CLIENTS = {"GET /healthz", "GET /readyz", "GET /metrics", "GET /v1/runs/{id}/logs/stream"}
# Only a browser can take these steps.
NOT_FOR_CLIENTS |= {
    "GET /v1/sign-on",
    *(f"POST /v1/sign-on/{it}" for it in ("start", "finish", "renew")),
}


@pytest.fixture(scope="module")
def document():
    return build_app(Settings(config=os.devnull), None).openapi()


def test_each_route_has_a_method(document):
    served = {f"{verb.upper()} {path}" for path, it in document["paths"].items() for verb in it}
    called = set(re.findall(r'"((?:GET|POST|DELETE) /\S+)"', inspect.getsource(operations)))

    assert called == served - NOT_FOR_CLIENTS


def test_each_answer_has_the_fields_of_its_schema(document):
    schemas = document["components"]["schemas"]
    kinds = [it for it in answers.Answer.__subclasses__() if it is not answers.Page]

    assert {it.__name__: set(it.model_fields) for it in kinds} == {
        it.__name__: set(schemas[it.__name__]["properties"]) for it in kinds
    }
