"""A Celery app on Redis that keeps its results. with_celery.py fill COUNT | ping COUNT"""

import os
import sys
import time

from celery import Celery
from marks import is_mark, mark

app = Celery("with_celery", broker=os.environ["URL"], backend=os.environ["URL"])
app.conf.task_default_queue = os.environ["NAME"]


@app.task(name="nothing")
def nothing():
    pass


@app.task(name="marker")
def marker():
    mark()


if __name__ == "__main__":
    action, count = sys.argv[1], int(sys.argv[2])
    for position in range(count):
        if action == "fill":
            (marker if is_mark(position, count) else nothing).delay()
        else:
            time.sleep(0.05)
            print(time.time())
            marker.delay().get()
