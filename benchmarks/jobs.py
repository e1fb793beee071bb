"""The benchmarks' jobs. Each peer has the same ones."""

import time
from pathlib import Path

from jobledger import job


def _mark(path):
    with Path(path).open("a") as marks:
        marks.write(f"{time.time()}\n")


@job
def plain():
    pass


@job
def plain_mark(path: str):
    _mark(path)


@job(shared=True)
async def shared():
    pass


@job(shared=True)
async def shared_mark(path: str):
    _mark(path)
