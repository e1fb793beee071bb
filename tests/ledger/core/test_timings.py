"""`Timings` shows what the library's own histogram would."""

from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry, Histogram, generate_latest

from jobledger.ledger.core.timings import Timings

BOUNDS = (0.01, 1, 60)
SECONDS = st.sampled_from((0, *BOUNDS)) | st.floats(0, 100)


def scraped(registry):
    lines = generate_latest(registry).decode().splitlines()
    return [it.rpartition(" ")[0] if it.startswith("t_created") else it for it in lines]


@given(st.lists(st.tuples(st.sampled_from(("a", 'b "\n')), SECONDS)))
def test_a_scrape_is_the_same_text(observed):
    ours, theirs = CollectorRegistry(), CollectorRegistry()
    ours.register(timings := Timings("t", "Text.", "job", BOUNDS))
    histogram = Histogram("t", "Text.", ["job"], buckets=BOUNDS, registry=theirs)
    for job, seconds in observed:
        timings.series[job].observe(seconds)
        histogram.labels(job).observe(seconds)

    assert scraped(ours) == scraped(theirs)
