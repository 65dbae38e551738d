"""Data that the tests and the benchmarks both read."""
