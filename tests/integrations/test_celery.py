import logging
from types import SimpleNamespace

import pytest
from celery.utils.log import LoggingProxy
from celery.utils.saferepr import saferepr

from jobledger.integrations.celery import task_logs
from jobledger.integrations.celery.hiding import is_overridden

LONG_WORD = "x" * 3000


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


@pytest.mark.parametrize(
    "args",
    [
        (f"Dear {LONG_WORD}", 7),
        (f" {LONG_WORD}",),
        ({"a": "w " * 300, "b": f"it's a {'y' * 500} z", "c": 3},),
        ("w " * 3000,),
        (LONG_WORD, 7),
    ],
)
def test_a_repr_that_celery_cut_is_not_taken_for_the_senders_own(args):
    assert not is_overridden(saferepr(args, 1024), args, 1024)


@pytest.mark.parametrize("shown", ["('Bearer ...',)", "('Bearer...',)", "('...',)"])
def test_a_repr_that_the_sender_cut_is_its_own(shown):
    assert is_overridden(shown, (f"Bearer token {LONG_WORD}",), 1024)
