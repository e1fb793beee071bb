"""A Celery app with jobledger's optional line."""

import logging
import os
import time
from pathlib import Path

from celery import Celery
from celery.utils.log import get_task_logger

from jobledger.integrations.celery import install

log = get_task_logger(__name__)


def make_app(url, queue, results):
    app = Celery("bank", broker=url, backend=results, set_as_current=False)
    app.conf.update(task_default_queue=queue, accept_content=["json", "yaml"])
    install(app, hide={"*": ["password"], "bank.pay": ["card"]})

    @app.task(name="bank.echo", shared=False)
    def echo(*values, **named):
        return ",".join(type(it).__name__ for it in (*values, *named.values()))

    @app.task(name="bank.add", shared=False)
    def add(a, b):
        return a + b

    @app.task(name="bank.total", shared=False)
    def total(parts):
        return sum(parts)

    @app.task(name="bank.pay", bind=True, autoretry_for=(OSError,), shared=False)
    def pay(self, order, card, **more):
        return len(card)

    @app.task(name="bank.talk", shared=False)
    def talk(gate, lines):
        log.info("waiting for %s", "the gate")
        while not Path(gate).exists():
            time.sleep(0.02)
        for number in range(lines):
            logging.getLogger("bank.books").info("line %d", number)
        print("done")

    @app.task(name="bank.flaky", bind=True, shared=False)
    def flaky(self, *values):
        log.warning("try %d", self.request.retries)
        if not self.request.retries:
            raise self.retry(countdown=0)

    @app.task(name="bank.book", bind=True, shared=False)
    def book(self, ledger, entry):
        with Path(ledger).open("a") as file:
            print(entry, file=file)
        return self.request.delivery_info["priority"]

    return app


if "RESULTS_URL" in os.environ:
    app = make_app(os.environ["BROKER_URL"], os.environ["QUEUE"], os.environ["RESULTS_URL"])
