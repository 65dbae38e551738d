"""The tests of the product and those of the benchmarks use the same fixtures."""

pytest_plugins = ["tests.support.fixtures"]
