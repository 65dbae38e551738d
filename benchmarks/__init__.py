"""Throughput benchmarks against other random forests: see `python -m benchmarks --help`."""
