"""An ordinary Celery app, which knows nothing of jobledger.

celery -A examples.celery_app worker
python -m examples.celery_app
"""

import os
import time

from celery import Celery, Task

app = Celery("shop", broker=os.environ.get("BROKER_URL", "redis://127.0.0.1:6379/0"))
# Optional: a task is then listed as soon as it is sent, not only once a worker has it.
app.conf.task_send_sent_event = True


@app.task(name="shop.add")
def add(a: int, b: int) -> int:
    return a + b


@app.task(name="shop.charge", bind=True)
def charge(self: Task, order: int) -> str:
    if self.request.retries < 2:
        raise self.retry(exc=ConnectionError("the bank is busy"), countdown=0)
    return f"order {order} is paid"


@app.task(name="shop.refund")
def refund(order: int) -> None:
    raise LookupError(f"order {order} was never paid")


@app.task(name="shop.export")
def export(seconds: float) -> None:
    time.sleep(seconds)


if __name__ == "__main__":
    (add.s(1, 2) | add.s(10)).delay()
    charge.delay(17)
    refund.delay(18)
    print("a long task, to cancel:", export.delay(600).id)
