"""The time of `explain`, `partial_dependence` and `BorutaSelector`, beside that of other libraries.

Every library gets one thread. The peers are shap, scikit-learn and, if they are installed, XGBoost, shapiq and
Boruta. Times on the CPU are CPU time, which other work on the machine changes little.
"""

import argparse
import importlib
import importlib.util
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn import datasets, ensemble, inspection

from benchmarks.features.importance import available
from benchmarks.harness.formats import ABSENT, duration, markdown_table, three_digits
from sample_data import tables

TABLES = ("california", "bank", "adult", "flights", "covertype", "letter")
PARTS = ("shap", "dependence", "boruta")
ROWS, BACKGROUND_ROWS, PEER_ROWS, CHECKED_ROWS = 1024, 100, 2, 16
# scikit-learn's partial dependence takes half a minute or more on each of the others.
DEPENDENCE_TABLES = ("bank", "letter")


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.device, self.n_trees, self.most_rows = options.device, options.trees, options.training_rows
        self.n_rows, self.with_peers, self.full = min(ROWS, self.most_rows), not options.no_peers, options.full
        self.clock = time.process_time if self.device == "cpu" else time.perf_counter

    def seconds(self, call: Callable[[], Any]) -> float:
        began = self.clock()
        call()
        return self.clock() - began

    def has(self, peer: str) -> bool:
        return self.with_peers and importlib.util.find_spec(peer) is not None

    def fit(self, table: tables.Table, library: Any, n_trees: int | None = None) -> Any:
        kind = library.RandomForestRegressor if table.is_regression else library.RandomForestClassifier
        forest = kind(n_trees or self.n_trees, random_state=0, n_jobs=-1)
        return forest.fit(table.X_train[: self.most_rows], table.y_train[: self.most_rows]).set_params(n_jobs=1)

    def on_device(self, forest: Any, result: Callable[[], np.ndarray], tolerance: float = 0) -> None:
        """Move the forest to the device and load its kernels. A GPU's result must be the CPU's."""
        forest.set_params(device="cpu")
        expected = result()
        forest.set_params(device=self.device)
        np.testing.assert_allclose(result(), expected, rtol=tolerance)

    def shap(self, table: tables.Table) -> list[str]:
        gpuforest = importlib.import_module("gpuforest")
        forest, X = self.fit(table, gpuforest), table.X_test[: self.n_rows // (2 if self.device == "cpu" else 1)]
        few, background = X[:CHECKED_ROWS], table.X_train[: min(BACKGROUND_ROWS, self.most_rows // 10)]
        self.on_device(forest, lambda: forest.explain(few[:2], interactions=True).interaction_values)
        self.on_device(forest, lambda: forest.explain(few[:2], background).values)
        # A GPU needs many rows to be kept busy.
        paired, compared = (few, few[:4]) if self.device == "cpu" else (X, X)
        row, one_row = self.seconds(partial(forest.explain, X)) / len(X), self.seconds(partial(forest.explain, X[:1]))
        pairs = self.seconds(partial(forest.explain, paired, interactions=True)) / len(paired)
        contrast = self.seconds(partial(forest.explain, compared, background)) / len(compared)
        cells = [table.name, f"{forest.n_nodes_:,}", *map(duration, (row, one_row, pairs, contrast)), ABSENT]
        if self.has("shap"):
            explainer, found = importlib.import_module("shap").TreeExplainer(gpuforest.export.to_shap(forest)), []
            theirs = self.seconds(lambda: found.append(explainer.shap_values(X[:PEER_ROWS]))) / PEER_ROWS
            np.testing.assert_allclose(
                forest.explain(X[:PEER_ROWS]).values, found[0], atol=1e-6 * np.ptp(table.y_train)
            )
            cells[-1] = ratio(theirs, row)
        # These two give one output at a time.
        for peer, node_seconds in (("xgboost", self.xgboost_seconds), ("shapiq", self.shapiq_seconds)):
            is_timed = self.has(peer) and (table.is_regression or table.y_train.max() == 1)
            cells.append(f"{three_digits(node_seconds(table) * forest.n_nodes_ / row)}x" if is_timed else ABSENT)
        return cells

    def shapiq_seconds(self, table: tables.Table) -> float:
        """For each node and row, on fully grown trees of scikit-learn's."""
        forest, rows = self.fit(table, ensemble, 2), table.X_test[:CHECKED_ROWS]
        explainer = importlib.import_module("shapiq.tree.quadrature").QuadratureTreeSHAP(forest)
        n_nodes = sum(tree.tree_.node_count for tree in forest)
        return self.seconds(lambda: list(map(explainer.explain, rows))) / n_nodes / len(rows)

    def xgboost_seconds(self, table: tables.Table) -> float:
        """For each node and row, on fully grown trees of its own."""
        xgboost = importlib.import_module("xgboost")
        settings = {"max_depth": 0, "num_parallel_tree": 3, "subsample": 0.632, "reg_lambda": 0, "nthread": 1}
        settings["colsample_bynode"] = 1 if table.is_regression else table.X_train.shape[1] ** -0.5
        data = xgboost.DMatrix(table.X_train[: self.most_rows], table.y_train[: self.most_rows])
        booster, rows = xgboost.train(settings, data, 1), xgboost.DMatrix(table.X_test[:64])
        n_nodes = sum(tree.count("\n") for tree in booster.get_dump())
        return self.seconds(partial(booster.predict, rows, pred_contribs=True)) / n_nodes / rows.num_row()

    def dependence(self, table: tables.Table) -> list[str]:
        forest, X = self.fit(table, importlib.import_module("gpuforest")), table.X_test[: self.n_rows]
        self.on_device(forest, lambda: forest.partial_dependence(X[:CHECKED_ROWS], (0, 1), 3).average, 1e-12)
        features = np.flatnonzero(np.ptp(np.nan_to_num(X), axis=0)).tolist()
        grids = [forest.partial_dependence(X, feature).grid[0] for feature in features]
        ours = self.seconds(lambda: [forest.partial_dependence(X, feature) for feature in features])

        def brute_force(model: Any) -> None:
            predict = model.predict if table.is_regression else model.predict_proba
            for feature, grid in zip(features, grids, strict=True):
                changed = X.copy()
                for value in grid:
                    changed[:, feature] = value
                    predict(changed).mean(axis=0)

        def scikit_learn(model: Any) -> None:
            for feature, grid in zip(features, grids, strict=True):
                inspection.partial_dependence(model, X, [feature], custom_values={feature: grid}, method="brute")

        theirs = (
            ratio(self.seconds(partial(scikit_learn, self.fit(table, ensemble))), ours) if self.with_peers else ABSENT
        )
        own = ratio(self.seconds(partial(brute_force, forest)), ours)
        return [f"{table.name}, {len(X):,} x {len(features)}", duration(ours), own, theirs]

    def boruta(self, n_rows: int, n_features: int, with_peer: bool) -> list[str]:
        """Ten features are planted. Both libraries get the depth of 5 that the Boruta package advises."""
        gpuforest = importlib.import_module("gpuforest")
        X, y = datasets.make_blobs(n_rows, centers=np.outer([0, 1], np.arange(n_features) < 10), random_state=0)
        forest = gpuforest.RandomForestClassifier(max_depth=5, n_jobs=1, device=self.device, random_state=0)
        one_round = gpuforest.BorutaSelector(forest, n_rounds=1, alpha=0.5)
        self.on_device(forest, lambda: one_round.fit(X[:, :10], y).importances_, 1e-12)
        selector = gpuforest.BorutaSelector(forest)
        ours = self.seconds(partial(selector.fit, X, y))
        cells = [f"{n_rows:,} x {n_features:,}", duration(ours), kept(selector.get_support())]
        if not (with_peer and self.has("boruta")):
            return [*cells, ABSENT, ABSENT]
        peer = importlib.import_module("boruta").BorutaPy(
            ensemble.RandomForestClassifier(max_depth=5), n_estimators="auto", random_state=0
        )
        return [*cells, ratio(self.seconds(partial(peer.fit, X, y)), ours), kept(peer.support_)]

    def run(self, part: str, names: Sequence[str] | None) -> str:
        if part == "boruta":
            cases = [(300, 50, True)] + self.full * [(2000, 100, True), (300, 2000, True), (300, 20_000, False)]
            header = ["table", "BorutaSelector", "planted + noise kept", "Boruta package", "it kept"]
            return markdown_table(header, [self.boruta(*case) for case in cases])
        if part == "dependence":
            header = ["table", "all features", "brute force on predict", "scikit-learn's forest"]
            names = names or (TABLES if self.full else DEPENDENCE_TABLES)
            return markdown_table(header, list(map(self.dependence, available(names))))
        header = ["table", "nodes", "each row", "one row alone", "with interactions", "with background", "shap"]
        header += ["XGBoost, per node", "shapiq, per node"]
        return markdown_table(header, list(map(self.shap, available(names or TABLES))))


def ratio(theirs: float, ours: float) -> str:
    return f"{duration(theirs)} ({three_digits(theirs / ours)}x)"


def kept(support: np.ndarray) -> str:
    return f"{support[:10].sum()} + {support[10:].sum()}"


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.features.explain", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--tables", nargs="+", choices=tables.NAMES)
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument("--training-rows", type=int, default=50_000, help="the most that a forest is fitted on")
    parser.add_argument("--full", action="store_true", help="also the cases on which a library takes minutes")
    parser.add_argument("--no-peers", action="store_true", help="leave out the other libraries, which take longest")
    parser.add_argument("--preload", metavar="MODULE", help="import this first, such as a stand-in for the GPU")
    options = parser.parse_args(argv)
    if options.preload:
        importlib.import_module(options.preload)
    for part in options.parts:
        print(Bench(options).run(part, options.tables), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
