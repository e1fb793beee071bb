from collections.abc import Iterator

from jobledger.ledger.core import Ledger
from jobledger.ledger.loops import Loop


def loops(ledger: Ledger) -> Iterator[Loop]:
    yield from ()
