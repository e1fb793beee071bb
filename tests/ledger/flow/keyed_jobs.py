"""Jobs whose `limit_by` value can be written in several ways."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Annotated

from pydantic import AfterValidator, Base64Bytes, BaseModel

from jobledger import job

one_at_a_time = job(max_running=1, limit_by="key")


class Customer:
    def __init__(self, number):
        self.number = number


@dataclass
class Scope:
    shards: set[int]


class Target(BaseModel):
    scopes: dict[str, Scope]


@one_at_a_time
def by_float(key: float = 1): ...


@one_at_a_time
def by_decimal(key: Decimal): ...


@one_at_a_time
def by_time(key: datetime): ...


@one_at_a_time
def by_bytes(key: Base64Bytes): ...


@one_at_a_time
def by_set(key: set[int]): ...


@one_at_a_time
def by_model(key: Target): ...


@one_at_a_time
def by_object(key: Annotated[int, AfterValidator(Customer)]): ...
