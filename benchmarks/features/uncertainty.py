"""Quantiles beside quantile-forest's, if that is installed; the coverage of intervals; calibration; and groups."""

import argparse
import importlib
import importlib.util
import pickle
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness.formats import duration, markdown_table, megabytes
from benchmarks.harness.timing import fastest, seconds_of
from sample_data import tables

LEVELS = [0.05, 0.5, 0.95]
# Larger tables are cut to this many training rows and test rows, as quantile-forest takes minutes on all the flights.
MOST_ROWS = 40_000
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
        forests, measured = {"gpuforest": run.forest("RandomForestQuantileRegressor")}, []
        if run.peer:
            kind = importlib.import_module("quantile_forest").RandomForestQuantileRegressor
            forests["quantile-forest"] = kind(run.n_trees, n_jobs=-1, random_state=0)
        for library, forest in forests.items():
            fit = (run.warm_time if library == "gpuforest" else seconds_of)(partial(forest.fit, X, y))
            predict = run.warm_time(partial(forest.predict, X_test, LEVELS))
            errors = y_test[:, None] - forest.predict(X_test, LEVELS)
            loss = np.maximum(errors * LEVELS, errors * np.subtract(LEVELS, 1)).mean()
            size = len(pickle.dumps(forest))
            measured.append([fit, predict, loss, size])
            yield [name, library, duration(fit), duration(predict), f"{loss:.4f}", megabytes(size)]
        if run.peer:
            yield [name, "theirs over ours", *(f"{ratio:.3g}x" for ratio in np.divide(*measured[::-1]))]


def intervals(run: Run) -> Iterator[list[str]]:
    yield ["table", "plain 5% to 95%", "90% interval", "its worst fifth"]
    random, n_rows = np.random.default_rng(0), min(run.most_rows, 10_000)
    X = random.uniform(0, 10, (2, n_rows, 3))
    y = X[..., 0] * (1 + random.normal(size=(2, n_rows)) / 3)
    cases = {name: run.split(name) for name in ("california", "flights")} | {"growing noise": [X[0], y[0], X[1], y[1]]}
    cases["skewed target"] = [X[0], np.exp(y[0]), X[1], np.exp(y[1])]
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
    for name, balanced in [("letter", []), ("adult", []), ("bank", ["class_weight"]), ("bank", ["max_samples"])]:
        (X, y, X_test, y_test), settings = run.split(name), dict.fromkeys(balanced, "balanced")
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

    yield ["R² on flights", "out of bag", "on new days, in five folds"]
    X, y, *_ = run.split("flights")
    days = (100 * X["month"].astype(int) + X["day"].astype(int)).to_numpy()
    for title, drawn in [("drawing rows", None), ("drawing days", days)]:
        forest = run.forest("RandomForestRegressor")
        folds = GroupKFold(5, shuffle=True, random_state=0).split(X, y, days)
        predicted = cross_val_predict(forest, X, y, cv=folds, params={"groups": drawn})
        out_of_bag = forest.set_params(oob_score=True).fit(X, y, groups=drawn).oob_score_
        yield [title, f"{out_of_bag:.3f}", f"{r2_score(y, predicted):.3f}"]


def agreement(run: Run) -> Iterator[list[str]]:
    """It raises unless the device, given rows that it holds, finds the CPU's results."""
    yield ["result, with groups", f"{run.device} and the CPU"]
    X, y, X_test, y_test = tables.noisy(run.most_rows, 8, 3)[1:5]
    shops, found = np.arange(len(y)) // 7, []
    for each in (run, run._replace(device="cpu")):
        xp = importlib.import_module("cupy" if each.device == "cuda" else "numpy")
        regressor = each.forest("RandomForestQuantileRegressor", min_samples_leaf=2).fit(X, X[:, 0] + y, groups=shops)
        classifier = each.forest("RandomForestClassifier", calibrate=True).fit(X, y, groups=shops)
        rows = xp.asarray(X_test)
        report = classifier.evaluate(rows, xp.asarray(y_test))
        results = {
            "quantiles": regressor.predict(rows, LEVELS),
            "out-of-bag quantiles": regressor.predict(xp.asarray(X), LEVELS, oob_score=True),
            "intervals": regressor.predict_interval(rows),
            "calibrated probabilities": classifier.predict_proba(rows),
            "sets of labels": classifier.predict_set(rows),
            "report": xp.asarray([report.auc, report.average_precision, report.log_loss, report.brier]),
        }
        found.append({name: result if xp is np else result.get() for name, result in results.items()})
    for name in found[0]:
        # Only a report adds floats in an order that depends on the device.
        np.testing.assert_allclose(found[0][name], found[1][name], rtol=1e-10 if name == "report" else 0, err_msg=name)
        yield [name, "equal"]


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
    sizes = (QUICK_TREES, QUICK_ROWS, 0.0) if options.quick else (100, options.rows, 1.5)
    for name in options.parts:
        header, *rows = parts[name](Run(options.device, *sizes, peer))
        print(markdown_table(header, rows), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
