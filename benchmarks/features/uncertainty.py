"""Quantiles beside quantile-forest's, if that is installed; the coverage of intervals; calibration; and groups."""

import argparse
import importlib
import importlib.util
import pickle
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness.formats import duration, markdown_table
from benchmarks.harness.timing import fastest, seconds_of
from sample_data import tables

LEVELS = [0.05, 0.5, 0.95]
# Flights are cut to this many training rows and test rows, since quantile-forest takes minutes on them all.
MOST_ROWS = 50_000
QUICK_ROWS, QUICK_TREES = 300, 25


class Run(NamedTuple):
    device: str
    n_trees: int
    most_rows: int
    seconds: float  # for which a timed call repeats
    peer: bool

    def forest(self, name: str, **parameters: Any) -> Any:
        import gpuforest

        return getattr(gpuforest, name)(self.n_trees, device=self.device, random_state=0, **parameters)

    def split(self, name: str) -> list[Any]:
        """Raw frames and targets: those to fit on, and those to test on."""
        frame, y, *parts = tables.load_frame(name)
        return [each for rows in parts for each in (frame.iloc[rows[: self.most_rows]], y[rows[: self.most_rows]])]

    def warm_time(self, call: Callable[[], Any]) -> float:
        call()  # compiles
        return fastest(call, self.seconds)


def quantiles(run: Run) -> Iterator[list[str]]:
    yield ["table", "library", "fit", "predict", "pinball loss", "pickle"]
    for name in ("california", "flights"):
        X, y, X_test, y_test = (array[: run.most_rows] for array in tables.load(name)[1:5])
        forests = {"gpuforest": run.forest("RandomForestQuantileRegressor")}
        if run.peer:
            kind = importlib.import_module("quantile_forest").RandomForestQuantileRegressor
            forests["quantile-forest"] = kind(run.n_trees, n_jobs=-1, random_state=0)
        for library, forest in forests.items():
            fit = (run.warm_time if library == "gpuforest" else seconds_of)(partial(forest.fit, X, y))
            predict = run.warm_time(partial(forest.predict, X_test, LEVELS))
            errors = y_test[:, None] - forest.predict(X_test, LEVELS)
            loss = np.maximum(errors * LEVELS, errors * np.subtract(LEVELS, 1)).mean()
            size = f"{len(pickle.dumps(forest)) / 1e6:,.1f} MB"
            yield [name, library, duration(fit), duration(predict), f"{loss:.4f}", size]


def intervals(run: Run) -> Iterator[list[str]]:
    yield ["table", "plain 5% to 95%", "90% interval", "its worst fifth"]
    random, n_rows = np.random.default_rng(0), min(run.most_rows, 10_000)
    X = random.uniform(0, 10, (2, n_rows, 3))
    y = X[..., 0] * (1 + random.normal(size=(2, n_rows)) / 3)
    cases = {name: run.split(name) for name in ("california", "flights")} | {"growing noise": [X[0], y[0], X[1], y[1]]}
    for name, (X, y, X_test, y_test) in cases.items():
        forest = run.forest("RandomForestQuantileRegressor").fit(X, y)
        predicted = forest.predict(X_test, LEVELS)
        plain, covered = (
            (ends[:, 0] <= y_test) & (y_test <= ends[:, -1]) for ends in (predicted, forest.predict_interval(X_test))
        )
        worst = min(fifth.mean() for fifth in np.array_split(covered[np.argsort(predicted[:, 1])], 5))
        yield [name, *(f"{share:.1%}" for share in (plain.mean(), covered.mean(), worst))]


def calibration(run: Run) -> Iterator[list[str]]:
    yield [
        "table",
        "plain log loss",
        "calibrated",
        "95% sets cover",
        "labels a set",
        "out-of-bag fit",
        "calibrated fit",
    ]
    cases: list[tuple[str, dict[str, str]]] = [("letter", {}), ("adult", {}), ("covertype", {})]
    for name, settings in [*cases, ("bank", {"class_weight": "balanced"}), ("bank", {"max_samples": "balanced"})]:
        X, y, X_test, y_test = run.split(name)
        forests = [
            run.forest("RandomForestClassifier", oob_score=True, calibrate=on, **settings) for on in (False, True)
        ]
        times = [duration(run.warm_time(partial(forest.fit, X, y))) for forest in forests]
        losses = [f"{forest.evaluate(X_test, y_test).log_loss:.3f}" for forest in forests]
        sets = forests[1].predict_set(X_test, 0.95)
        covered = (sets & (forests[1].classes_ == y_test[:, None])).any(axis=1)
        title = ", ".join([name, *(f"balanced {key}" for key in settings)])
        yield [title, *losses, f"{covered.mean():.1%}", f"{sets.sum(axis=1).mean():.2f}", *times]


def groups(run: Run) -> Iterator[list[str]]:
    from sklearn.metrics import r2_score
    from sklearn.model_selection import GroupKFold, cross_val_predict

    yield ["R² on flights", "out of bag", "on new days, in ten folds"]
    X, y, *_ = run.split("flights")
    days = (100 * X["month"].astype(int) + X["day"].astype(int)).to_numpy()
    for title, drawn in [("drawing rows", None), ("drawing days", days)]:
        forest, folds = (
            run.forest("RandomForestRegressor"),
            GroupKFold(10, shuffle=True, random_state=0).split(X, y, days),
        )
        predicted = cross_val_predict(forest, X, y, cv=folds, params={"groups": drawn})
        out_of_bag = forest.set_params(oob_score=True).fit(X, y, groups=drawn).oob_score_
        yield [title, f"{out_of_bag:.3f}", f"{r2_score(y, predicted):.3f}"]


def agreement(run: Run) -> Iterator[list[str]]:
    """It raises unless the device gives the CPU's results to the last bit."""
    yield ["result", f"{run.device} and the CPU"]
    X, y, X_test, *_ = tables.noisy(run.most_rows, 8, 3)[1:]
    numbers, shops = X[:, 0] + y, np.arange(len(y)) // 7
    asked = {"predict_interval": ("RandomForestQuantileRegressor", numbers, {"min_samples_leaf": 2})}
    asked |= {name: ("RandomForestClassifier", y, {"calibrate": True}) for name in ("predict_proba", "predict_set")}
    for method, (kind, targets, settings) in asked.items():
        forests = (each.forest(kind, **settings) for each in (run, run._replace(device="cpu")))
        np.testing.assert_array_equal(
            *(getattr(each.fit(X, targets, groups=shops), method)(X_test) for each in forests)
        )
        yield [f"{method}, with groups", "equal"]


def main(argv: Sequence[str] | None = None) -> None:
    parts = {part.__name__: part for part in (quantiles, intervals, calibration, groups, agreement)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.features.uncertainty", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts)[:-1])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rows", type=int, default=MOST_ROWS, help="the most to fit on, and to test on")
    parser.add_argument("--quick", action="store_true", help=f"{QUICK_ROWS} rows and {QUICK_TREES} trees, once each")
    parser.add_argument("--no-peer", action="store_true", help="leave out quantile-forest")
    parser.add_argument("--preload", metavar="MODULE", help="import this first, such as a stand-in for CuPy")
    options = parser.parse_args(argv)
    if options.preload:
        importlib.import_module(options.preload)
    peer = not options.no_peer and importlib.util.find_spec("quantile_forest") is not None
    sizes = (QUICK_TREES, QUICK_ROWS, 0.0) if options.quick else (100, options.rows, 2.0)
    for name in options.parts:
        header, *rows = parts[name](Run(options.device, *sizes, peer))
        print(markdown_table(header, rows), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
