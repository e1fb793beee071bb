"""Dramatiq on Redis, keeping its results. with_dramatiq.py fill COUNT"""

import os
import sys

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.results import Results
from dramatiq.results.backends import RedisBackend
from marks import is_mark, mark

broker = RedisBroker(url=os.environ["URL"], namespace=os.environ["NAME"])
broker.add_middleware(Results(backend=RedisBackend(url=os.environ["URL"]), store_results=True))
dramatiq.set_broker(broker)


@dramatiq.actor
def nothing():
    pass


@dramatiq.actor
def marker():
    mark()


if __name__ == "__main__":
    for position in range(count := int(sys.argv[2])):
        (marker if is_mark(position, count) else nothing).send()
