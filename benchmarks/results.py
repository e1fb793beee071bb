"""Repeats measurements in turn, and reports medians with their ranges."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

HEADING = "| work | jobledger | beside | that | ratio | target | met |\n" + "|---" * 7 + "|"


@dataclass
class Row:
    # Empty if it is that of the row above.
    work: str
    unit: str
    ours: list[float]
    beside: str = ""
    theirs: list[float] | None = None
    # Of ours to theirs: at least this for a rate, and at most this for a time or a size.
    target: float | None = None

    def __str__(self):
        cells = [
            self.work,
            self.work and f"{_spread(self.ours)} {self.unit}",
            self.beside,
            "",
            "",
            "",
            "",
        ]
        if self.theirs is not None:
            # Each is of two neighbouring measurements, so that the machine's drift cancels out.
            ratios = [ours / theirs for ours, theirs in zip(self.ours, self.theirs, strict=True)]
            cells[3:5] = _spread(self.theirs), _spread(ratios)
            if self.target is not None:
                is_rate = self.unit.endswith("/s")
                met = median(ratios) >= self.target if is_rate else median(ratios) <= self.target
                cells[5:] = (
                    f"{'≥' if is_rate else '≤'} {self.target:.3g}",
                    "yes" if met else "**no**",
                )
        return f"| {' | '.join(cells)} |"


class Peer(NamedTuple):
    """Something to measure beside jobledger, and the ratio that jobledger should reach."""

    name: str
    measure: Callable[[], float]
    target: float | None = None


def compared(rounds, work, unit, measure, *peers):
    """A row for each peer. All take turns with one measurement of jobledger."""
    ours, *theirs = interleaved(rounds, measure, *(peer.measure for peer in peers))
    for peer, values in zip(peers, theirs, strict=True):
        yield Row(work if peer is peers[0] else "", unit, ours, peer.name, values, peer.target)


def interleaved(rounds, *measurements):
    """A list of results for each measurement. Every other round takes them in reverse."""
    results = {measure: [] for measure in measurements}
    for number in range(rounds):
        for measure in measurements[:: -1 if number % 2 else 1]:
            results[measure].append(measure())
    return list(results.values())


def _spread(values):
    if min(values) == max(values):
        return _figure(values[0])
    return f"{_figure(median(values))} ({_figure(min(values))} to {_figure(max(values))})"


def _figure(value):
    return f"{float(f'{value:.3g}'):,g}"
