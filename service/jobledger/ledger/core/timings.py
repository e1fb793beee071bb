"""A Prometheus histogram that is cheap enough to observe for every run and every store call."""

import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client import Metric
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector


class _Series:
    """The observations of one value of the label."""

    def __init__(self, bounds: Sequence[float]) -> None:
        self._bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.total = 0.0
        self.created = time.time()

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(self._bounds, seconds)] += 1
        self.total += seconds


class Timings(Collector):
    """A histogram with one label, for one thread. The library's locks twice for each value."""

    def __init__(self, name: str, text: str, label: str, bounds: Sequence[float]) -> None:
        self._name, self._text, self._label = name, text, label
        self._limits = [*(str(float(bound)) for bound in bounds), "+Inf"]
        self.series: dict[str, _Series] = defaultdict(lambda: _Series(bounds))

    def collect(self) -> Iterator[Metric]:
        family = HistogramMetricFamily(self._name, self._text, labels=[self._label])
        for value, series in list(self.series.items()):
            buckets = list(zip(self._limits, accumulate(series.counts), strict=True))
            family.add_metric([value], buckets, series.total)
            family.add_sample(f"{self._name}_created", {self._label: value}, series.created)
        yield family
