"""Jobs whose parameters and logs put the console to work."""

import enum
import time
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, SecretStr

from jobledger import Context, job


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


class PageRequest(BaseModel):
    days: int


@job
def export(
    account: Annotated[int, Field(ge=1, description="Whose data.")],
    title: str = "untitled",
    ratio: float = 0.5,
    verify: bool = True,
    speed: Speed = Speed.SLOW,
    shard: Literal[1, 9007199254740993] = 1,
    note: str | None = None,
    ids: list[int] | None = None,
    window: PageRequest | None = None,
    password: SecretStr | None = None,
):
    """Exports an account."""
    return {"account": account, "password_length": len(password or "")}


class Login(BaseModel):
    password: SecretStr


@job
def pay(amount: Decimal, keys: list[SecretStr] = ("hunter2",), login: Login | None = None):
    secrets = [*keys, login.password] if login else keys
    return {"amount": str(amount), "lengths": [len(it) for it in secrets]}


@job(max_log_lines=5)
def burst(ctx: Context, folder: str):
    """Logs three lines, waits for the file `go`, then logs nine more."""
    for n in range(1, 13):
        print(f"line {n}")
        while n == 3 and not Path(folder, "go").exists():
            ctx.progress(3, 12)
            time.sleep(0.05)
    return "done"


@job
def shout(text: str):
    """<script>window.injected = true</script>"""
    print(text)
    raise ValueError(text)


@job
def copy_rows(ctx: Context, folder: str):
    """Saves its place until there is a file `go`, and returns the place at which it began."""
    began = ctx.checkpoint
    row = began["row"] if began else 0
    while not Path(folder, "go").exists():
        row += 1
        ctx.progress(row, 100_000)
        ctx.save({"row": row, "id": 2**53 + 1})
        time.sleep(0.05)
    return began
