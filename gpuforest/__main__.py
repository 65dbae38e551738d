"""`python -m gpuforest`: train on scikit-learn's digits, and on a GPU check the forest against the CPU's."""

import argparse
import sys
import time
from typing import Any

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from . import RandomForestClassifier
from ._compiling import compile_everything
from ._execution import RunOptions
from ._parameters import DEVICE_NAME


def _same_forest(one: Any, other: Any, X: np.ndarray) -> bool:
    same_trees = all(map(np.array_equal, one._fitted.trees, other._fitted.trees))
    return same_trees and np.array_equal(one.predict_proba(X), other.predict_proba(X))


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m gpuforest", description=__doc__)
    parser.add_argument("--device", default="auto", help="auto (a GPU if one is usable), cpu, cuda or cuda:N")
    parser.add_argument("--trees", type=int, default=100)
    parser.add_argument("--compile", action="store_true", help="instead, build and cache every kernel for this machine")
    options = parser.parse_args(arguments)
    if not DEVICE_NAME.fullmatch(options.device) or options.trees < 1:
        parser.error("--device takes auto, cpu, cuda or cuda:N, and --trees a number above 0")
    try:
        # The digits are too few for "auto" to take a GPU, but trying it is the point here.
        execution = RunOptions(options.device).choose(sys.maxsize, fitting=True)
    except RuntimeError as error:
        print(error, file=sys.stderr)
        return 1
    if options.compile:
        compile_everything(sorted({"cpu", execution.name}), execution.n_threads)
        return 0
    found_gpu = options.device == "auto" and execution.gpu is not None
    print(f"Device:        {execution.name}, because {'it is a usable GPU' if found_gpu else execution.reason}")

    X_train, X_test, y_train, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
    print(
        f"Data:          digits, {len(X_train):,} training and {len(X_test):,} test rows of {X_train.shape[1]} pixels"
    )
    forest = RandomForestClassifier(options.trees, oob_score=True, random_state=0, device=execution.name)
    for label in ("First run:", "Second run:"):
        began = time.perf_counter()
        forest.fit(X_train, y_train)
        fitted = time.perf_counter()
        predicted = forest.predict(X_test)
        times = f"fit {1e3 * (fitted - began):,.1f} ms, predict {1e3 * (time.perf_counter() - fitted):,.1f} ms"
        print(f"{label:<15}{times}{' (with loading or compiling the kernels)' if label == 'First run:' else ''}")
    print(f"Forest:        {len(forest):,} trees, {forest.n_nodes_:,} nodes")
    print(f"OOB accuracy:  {forest.oob_score_:.4f}")
    print(f"Test accuracy: {np.mean(predicted == y_test):.4f}")
    if execution.gpu is None:
        return 0
    on_cpu = RandomForestClassifier(options.trees, random_state=0, device="cpu").fit(X_train, y_train)
    same = _same_forest(forest, on_cpu, X_test)
    print(f"CPU check:     {'the same trees and predictions, bit for bit' if same else 'FAILED: the forests differ'}")
    return 0 if same else 1


if __name__ == "__main__":
    sys.exit(main())
