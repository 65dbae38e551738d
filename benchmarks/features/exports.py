"""The time and size of each export, for forests of about a million nodes."""

import argparse
import pickle
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from benchmarks.harness.formats import duration, markdown_table, megabytes
from gpuforest import RandomForestClassifier, RandomForestRegressor, export

# Each export, and how it is saved.
EXPORTS: dict[str, tuple[Callable[[Any], Any], Callable[[Any], bytes]]] = {
    "ONNX": (export.to_onnx, lambda model: model.SerializeToString()),
    "Treelite": (export.to_treelite, lambda model: model.serialize_bytes()),
    "SHAP": (export.to_shap, pickle.dumps),
    "scikit-learn": (export.to_sklearn, pickle.dumps),
}
N_ROWS = 10_000


def forests(n_nodes: int) -> Iterator[tuple[str, Any]]:
    """Forests with enough trees to have `n_nodes` nodes."""
    random = np.random.default_rng(0)
    X = random.standard_normal((N_ROWS, 10), np.float32)
    X[:, 9] = random.integers(0, 8, N_ROWS)
    y = X[:, 0] * X[:, 1] + np.sin(X[:, 9]) + random.standard_normal(N_ROWS)
    letters = np.argsort(np.argsort(y)) * 26 // N_ROWS
    for name, forest, targets in (
        ("regression", RandomForestRegressor(), y),
        ("2 classes", RandomForestClassifier(), y > 0),
        ("26 classes", RandomForestClassifier(), letters),
        ("26 classes, mixed leaves", RandomForestClassifier(min_samples_leaf=5), letters),
        ("2 classes, a column of 8 levels", RandomForestClassifier(categorical_features=[9]), y > 0),
    ):
        forest.set_params(n_estimators=4, device="cpu", random_state=0).fit(X, targets)
        yield name, forest.set_params(n_estimators=-(-4 * n_nodes // forest.n_nodes_)).fit(X, targets)


def measure(forest: Any, to_format: Callable[[Any], Any], save: Callable[[Any], bytes]) -> str:
    """The fastest of three calls, which leaves out imports and compiling."""
    times = []
    for _ in range(3):
        began = time.perf_counter()
        model = to_format(forest)
        times.append(time.perf_counter() - began)
    return f"{duration(min(times))}, {megabytes(len(save(model)))}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1_000_000)
    rows = [
        [name, f"{forest.n_nodes_:,}", *(measure(forest, *functions) for functions in EXPORTS.values())]
        for name, forest in forests(parser.parse_args().nodes)
    ]
    print(markdown_table(["forest", "nodes", *EXPORTS], rows))


if __name__ == "__main__":
    main()
