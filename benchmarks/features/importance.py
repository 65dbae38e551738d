"""The time of `oob_importance`, beside the fit's and that of scikit-learn's `permutation_importance`."""

import argparse
import importlib
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from benchmarks.harness.formats import ABSENT, duration, markdown_table, three_digits
from benchmarks.harness.timing import fastest
from sample_data import tables

# Each table's trees, and whether scikit-learn is timed: on the others it would take minutes or hours.
CASES = {"covertype": (100, True), "california": (100, True), "noisy": (100, False), "wide": (2000, False)}
QUICK_ROWS, QUICK_FEATURES, QUICK_TREES = 200, 20, 2
# Calls repeat for this long, and the fastest counts.
SECONDS = 2.0


def scikit_learn_seconds(X: np.ndarray, y: np.ndarray, is_regression: bool, n_trees: int) -> float:
    """One shuffle of each feature, not the default five, with the forest predicting on every core."""
    from sklearn import ensemble, inspection

    kind = ensemble.RandomForestRegressor if is_regression else ensemble.RandomForestClassifier
    forest = kind(n_trees, n_jobs=-1, random_state=0).fit(X, y)
    began = time.perf_counter()
    inspection.permutation_importance(forest, X, y, n_repeats=1, random_state=0)
    return time.perf_counter() - began


def measure(table: tables.Table, device: str, quick: bool, peer: bool) -> list[str]:
    """A row of the printed table. A GPU's result must be the CPU's."""
    from gpuforest import RandomForestClassifier, RandomForestRegressor

    X, y, (n_trees, affordable) = table.X_train, table.y_train, CASES[table.name]
    if quick:
        X, y, n_trees = X[:QUICK_ROWS, :QUICK_FEATURES], y[:QUICK_ROWS], QUICK_TREES
    kind = RandomForestRegressor if table.is_regression else RandomForestClassifier
    forest = kind(n_trees, device=device, random_state=0)

    def warm_time(call: Callable[[], object]) -> float:
        call()  # compiles
        return fastest(call, 0 if quick else SECONDS)

    fit = warm_time(partial(forest.fit, X, y))
    plain, local = (warm_time(partial(forest.oob_importance, X, y, local=local)) for local in (False, True))
    if device != "cpu":
        found, expected = (forest.set_params(device=each).oob_importance(X, y).mean for each in (device, "cpu"))
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12 * np.abs(expected).max())
    cells = [f"{table.name}, {len(X):,} x {X.shape[1]:,}", f"{n_trees:,}", *map(duration, (fit, plain, local))]
    if not (peer and affordable):
        return [*cells, ABSENT, ABSENT]
    theirs = scikit_learn_seconds(X, y, table.is_regression, n_trees)
    return [*cells, duration(theirs), f"{three_digits(theirs / plain)}x"]


def available(names: Sequence[str]) -> Iterator[tables.Table]:
    for name in names:
        try:
            yield tables.load(name)
        except FileNotFoundError as error:
            print(f"Skipped {name}: {error}")


def run(device: str = "cpu", *, quick: bool = False, names: Sequence[str] = tuple(CASES), peer: bool = True) -> str:
    """The times as a Markdown table. A real table whose file is absent is skipped."""
    header = ["table", "trees", f"fit, {device}", "oob_importance", "with local=True", "scikit-learn", "speed-up"]
    return markdown_table(header, [measure(table, device, quick, peer) for table in available(names)])


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.features.importance", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--tables", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--quick", action="store_true", help="a corner of each table, and two trees")
    parser.add_argument("--no-peer", action="store_true", help="leave out scikit-learn, which takes most of the time")
    parser.add_argument("--preload", metavar="MODULE", help="import this first, such as a stand-in for the GPU")
    options = parser.parse_args(argv)
    if options.preload:
        importlib.import_module(options.preload)
    print(run(options.device, quick=options.quick, names=options.tables, peer=not options.no_peer))


if __name__ == "__main__":
    main()
