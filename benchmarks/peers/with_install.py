"""A Celery app that sends events, with or without jobledger's line. with_install.py COUNT"""

import logging
import os
import sys
import time
from pathlib import Path

from celery import Celery

from jobledger.integrations.celery import install

app = Celery("with_install", broker=os.environ["URL"])
app.conf.worker_send_task_events = True
if os.environ["INSTALL"]:
    install(app, hide=["password"])


@app.task(name="nothing")
def nothing(order, note):
    pass


@app.task(name="one_line")
def one_line(order, note):
    logging.getLogger("shop").warning("order %d", order)


@app.task(name="marker")
def marker():
    with Path(os.environ["MARKS"]).open("a") as marks:
        print(time.time(), file=marks)


if __name__ == "__main__":
    marker.delay()
    for order in range(int(sys.argv[1])):
        app.send_task(os.environ["TASK"], [order], {"note": "a few words"})
    marker.delay()
