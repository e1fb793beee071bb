import logging
from types import SimpleNamespace

from celery.utils.log import LoggingProxy

from jobledger.integrations.celery import task_logs


def test_a_print_of_several_values_is_one_line_of_a_tasks_log(caplog):
    stdout = LoggingProxy(logging.getLogger("celery.redirected"), "WARNING")
    print("adding", 1, 2, file=stdout)
    print("done", file=stdout)
    logging.getLogger("shop").warning(" ")
    task = SimpleNamespace(name="add", request=SimpleNamespace(id="a", retries=0))
    unsent = task_logs._Unsent(task)

    size = sum(unsent.append((0, "WARNING", it.name, it.message)) for it in caplog.records)

    assert [it[3] for it in unsent.lines] == ["adding 1 2", "done", " "]
    assert size == sum(map(task_logs._size, unsent.lines))
