"""A drain is timed from a job a tenth of the way down the queue to the last job."""

import os
import time
from pathlib import Path


def is_mark(position, count):
    return position in (count // 10, count - 1)


def mark():
    with Path(os.environ["MARKS"]).open("a") as marks:
        marks.write(f"{time.time()}\n")
