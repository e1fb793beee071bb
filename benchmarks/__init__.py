"""Measures jobledger beside its peers: see docs/benchmarks.md."""
