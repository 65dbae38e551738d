"""Proximities and their uses, as Markdown tables: the dense matrix beside its peers, and large tables beside the fit.

Every time includes sending the rows down the trees. With --check, the results must also equal the CPU's.
"""

import argparse
import importlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.testing import assert_array_equal
from scipy.sparse import csr_matrix

from benchmarks.harness.memory import held_and_scratch_bytes
from benchmarks.harness.results import usable_cores
from benchmarks.harness.timing import seconds_of
from sample_data.tables import noisy

ROWS, DENSE_ROWS, TREES = 1_000_000, 10_000, 100
# Cases other than the noisy table's take this part of the rows.
SMALLER_PART = 5
DENSE_REPEATS = 3
WARM_UP_ROWS, CHECKED_ROWS = 400, 20_000


def by_numpy(forest: Any, X: np.ndarray) -> np.ndarray:
    """In narrow integers and in blocks that stay in the cache, which is NumPy at its best."""
    leaves, result = np.ascontiguousarray(forest.apply(X).T), np.empty((len(X), len(X)))
    leaves = leaves.astype(np.min_scalar_type(leaves.max()))
    for first in range(0, len(X), 32):
        counts = np.zeros(result[first : first + 32].shape, np.min_scalar_type(len(leaves)))
        for tree in leaves:
            counts += (tree[first : first + 32, None] == tree).view(np.uint8)
        np.divide(counts, len(leaves), out=result[first : first + 32])
    return result


def by_numpy_plainly(forest: Any, X: np.ndarray) -> np.ndarray:
    result = np.zeros((len(X), len(X)))
    for tree in np.ascontiguousarray(forest.apply(X).T):
        result += tree[:, None] == tree
    result /= len(forest)
    return result


def by_scipy(forest: Any, X: np.ndarray) -> np.ndarray:
    leaves = forest.apply(X)
    columns = (leaves + np.arange(len(forest)) * (leaves.max() + 1)).ravel()
    indicators = csr_matrix((np.ones(leaves.size), columns, np.arange(len(X) + 1) * len(forest)))
    shared = indicators @ indicators.T
    shared.data /= len(forest)
    return shared.toarray()


def ydf_distance(X: np.ndarray, y: np.ndarray, trees: int) -> Callable[[], np.ndarray]:
    import ydf

    model = ydf.RandomForestLearner(
        label="y",
        num_trees=trees,
        max_depth=-1,
        min_examples=1,
        num_candidate_attributes=int(X.shape[1] ** 0.5),
        compute_oob_performances=False,
        num_threads=usable_cores(),
    ).train({"x": X, "y": y}, verbose=0)
    return partial(model.distance, {"x": X, "y": y})


def dense_table(device: str, rows: int, trees: int, peers: bool) -> None:
    from gpuforest import RandomForestClassifier

    _, X, y, *_ = noisy(rows)
    forest = RandomForestClassifier(trees, device=device, random_state=0).fit(X, y)
    ours = partial(forest.proximity, X)
    ways: dict[str, Callable[[], np.ndarray]] = {"gpuforest": ours}
    if peers:
        for way in (by_numpy_plainly, by_numpy, by_scipy):
            assert_array_equal(way(forest, X[:WARM_UP_ROWS]), forest.proximity(X[:WARM_UP_ROWS]))
        ways["NumPy on `apply`, a tree at a time"] = partial(by_numpy_plainly, forest, X)
        ways["NumPy on `apply`, in blocks of narrow integers"] = partial(by_numpy, forest, X)
        ways["SciPy product of leaf indicators"] = partial(by_scipy, forest, X)
        ways["YDF `distance`, in float32"] = ydf_distance(X, y, trees)
    print(f"| dense matrix of {rows:,} rows | time | over gpuforest's |\n|---|---:|---:|")
    times: list[float] = []
    for name, call in ways.items():
        times.append(min(seconds_of(call) for _ in range(DENSE_REPEATS)))
        print(f"| {name} | {times[-1]:.3g} s | {times[-1] / times[0]:.1f}x |", flush=True)


def easy_classes(rows: int, distinct: int) -> tuple[np.ndarray, np.ndarray]:
    """Two classes so far apart that most rows of each are in one pure leaf of every tree."""
    y = np.arange(distinct) % 2
    X = np.random.default_rng(0).standard_normal((distinct, 28), dtype=np.float32) + np.float32(4) * y[:, None]
    return X[np.arange(rows) % distinct].astype(np.float32), y[np.arange(rows) % distinct]


def uses(forest: Any, X: np.ndarray, y: np.ndarray | None, kind: str = "plain") -> dict[str, Callable[[], Any]]:
    from gpuforest import Proximity

    proximity = partial(Proximity, forest, X, kind)
    return {
        "top-10 neighbours": lambda: proximity().neighbors(10),
        "outlier scores": lambda: proximity().outlier_scores(y),
        "2-D embedding": lambda: proximity().embedding(2),
        **({"5 clusters": lambda: proximity().clusters(5)} if y is None else {}),
    }


def large_table(device: str, rows: int, trees: int, show: Callable[[str], Any]) -> None:
    from gpuforest import ProximityImputer, RandomForestClassifier, UnsupervisedForest

    settings: dict[str, Any] = {"n_estimators": trees, "device": device, "random_state": 0}
    fewer = max(rows // SMALLER_PART, min(rows, WARM_UP_ROWS))

    def report(name: str, n_rows: int, calls: dict[str, Callable[[], Any]]) -> None:
        """The first call is the fit."""
        times: list[float] = []
        for step, call in calls.items():
            peak = sum(held_and_scratch_bytes(lambda call=call: times.append(seconds_of(call))))  # type: ignore[misc]
            figures = f"{times[-1]:.3g} s | {times[-1] / times[0]:.2f} | {peak / 1e9:.2f} GB"
            show(f"| {name} | {n_rows:,} | {step} | {figures} |")

    def fit_and_use(name: str, forest: Any, X: np.ndarray, y: np.ndarray | None) -> None:
        report(name, len(X), {"fit": partial(forest.fit, X, y), **uses(forest, X, y)})

    show("| table | rows | step | time | over the fit's | added host memory |\n|---|---:|---|---:|---:|---:|")
    fit_and_use("noisy", RandomForestClassifier(**settings), *noisy(rows)[1:3])
    fit_and_use("easy classes", RandomForestClassifier(**settings), *easy_classes(fewer, fewer))
    fit_and_use("1,000 distinct rows", RandomForestClassifier(**settings), *easy_classes(rows, 1000))
    _, X, y, *_ = noisy(fewer)
    fit_and_use("noisy, `UnsupervisedForest`", UnsupervisedForest(**settings), X, None)
    holed = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    calls = {
        "fit of a forest": partial(RandomForestClassifier(**settings).fit, holed, y),
        "`ProximityImputer`": partial(ProximityImputer(**settings).fit_transform, holed, y),
    }
    report("noisy, a tenth missing", fewer, calls)


def check(device: str, rows: int, trees: int) -> None:
    """Raise unless the device gives the CPU's results, bit for bit, with small leaves and with huge ones."""
    from gpuforest import Proximity, RandomForestClassifier

    for X, y in (noisy(rows)[1:3], easy_classes(rows, rows)):
        forest = RandomForestClassifier(trees, device="cpu", random_state=0).fit(X, y)
        for kind in ("plain", "oob", "gap"):
            found = []
            for name in ("cpu", device):
                proximity = Proximity(forest.set_params(device=name), X, kind)
                sparse = proximity.against(X[:100]).tocsr()
                matrices = proximity[:100], sparse.indices, sparse.data, proximity @ X[:, 0], proximity @ X[:, :5]
                found.append([*matrices, proximity.votes(y), *proximity.neighbors(10), proximity.outlier_scores(y)])
            for expected, actual in zip(*found, strict=True):
                assert_array_equal(actual, expected, err_msg=f"kind={kind!r}")
    print(f"Proximities of {rows:,} rows on {device} equal the CPU's.\n", flush=True)


def run(device: str, rows: int = ROWS, trees: int = TREES, peers: bool = True, checked: bool = False) -> None:
    """Print both tables, after `check` if `checked`. Only the peers need YDF."""
    if checked:
        check(device, min(rows, CHECKED_ROWS), trees)
    large_table(device, min(rows, WARM_UP_ROWS), min(trees, 10), show=lambda _: None)  # compiles the kernels
    dense_table(device, min(rows, DENSE_ROWS), trees, peers)
    print()
    large_table(device, rows, trees, partial(print, flush=True))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.features.proximity", description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rows", type=int, default=ROWS, help="of the largest table")
    parser.add_argument("--trees", type=int, default=TREES)
    parser.add_argument("--no-peers", action="store_true", help="leave out NumPy, SciPy and YDF")
    parser.add_argument("--check", action="store_true", help="first compare the device's results with the CPU's")
    parser.add_argument("--preload", metavar="MODULE", help="import this first, such as a stand-in for the GPU")
    options = parser.parse_args(argv)
    if options.preload:
        importlib.import_module(options.preload)
    run(options.device, options.rows, options.trees, not options.no_peers, options.check)


if __name__ == "__main__":
    main()
