"""Fit and predict with each option that changes the path, beside scikit-learn with the same one."""

import argparse
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from benchmarks.harness.formats import duration, markdown_table, three_digits
from benchmarks.harness.timing import fastest

N_TREES = 20
SECONDS = 1.0


class Case(NamedTuple):
    X: Any
    y: np.ndarray
    kind: str = "RandomForestClassifier"
    options: Mapping[str, Any] = {}
    own_options: Mapping[str, Any] = {}  # those that scikit-learn lacks
    weights: np.ndarray | None = None


def numbers(n_rows: int, n_classes: int = 3) -> Case:
    """Twenty correlated columns of mixed scales. With no classes the target is a number."""
    random = np.random.default_rng(7)
    X = random.laplace(size=(n_rows, 20)) @ (np.eye(20) + 0.2 * random.normal(size=(20, 20))) * np.logspace(-2, 4, 20)
    z = X / X.std(axis=0)
    target = np.tanh(z[:, :8]).sum(axis=1) + z[:, 8] * (z[:, 9] > 0) + 0.5 * random.normal(size=n_rows)
    if not n_classes:
        return Case(X, target, "RandomForestRegressor")
    return Case(X, np.searchsorted(np.quantile(target, np.arange(1, n_classes) / n_classes), target))


def with_gaps(n_rows: int) -> Case:
    case = numbers(n_rows)
    return case._replace(X=np.where(np.random.default_rng(8).random(case.X.shape) < 0.15, np.nan, case.X))


def with_levels(n_rows: int) -> Case:
    """scikit-learn takes the level numbers as amounts, which is less work."""
    case = numbers(n_rows)
    for feature, n_levels in enumerate([3, 8, 25, 60, 400]):
        ranks = case.X[:, feature].argsort().argsort()
        case.X[:, feature] = np.random.default_rng(feature).permutation(n_levels)[ranks * n_levels // n_rows]
    return case._replace(own_options={"categorical_features": list(range(5))})


def as_frame(n_rows: int) -> Case:
    import pandas

    case = numbers(n_rows)
    return case._replace(X=pandas.DataFrame(case.X).add_prefix("x").astype({"x18": int, "x19": int}))


def with_outputs(n_rows: int, n_outputs: int = 4) -> Case:
    case = numbers(n_rows, 0)
    others = case.X[:, (10 + np.arange(n_outputs)) % 20]
    return case._replace(y=case.y[:, None] + others / others.std(axis=0))


def with_criterion(n_rows: int, criterion: str) -> Case:
    """For "poisson" the targets are counts."""
    case = numbers(n_rows, 0)._replace(options={"criterion": criterion})
    return case._replace(y=np.random.default_rng(3).poisson(np.exp(case.y / 3))) if criterion == "poisson" else case


def documents(n_rows: int, n_words: int = 50_000) -> Case:
    """Counts of words in documents of about 60. One word in ten tells of the topic."""
    random, n_topics = np.random.default_rng(9), 5
    topics, rows = random.integers(n_topics, size=n_rows), np.repeat(np.arange(n_rows), random.poisson(60, n_rows))
    words = (n_words ** random.random(len(rows))).astype(int)
    words = np.where(random.random(len(rows)) < 0.1, words - words % n_topics + topics[rows], words)
    return Case(sparse.csr_matrix((np.ones(len(rows)), (rows, words)), (n_rows, n_words)), topics)


def dense_documents(n_rows: int) -> Case:
    case = documents(n_rows, 4000)
    return case._replace(X=case.X.astype(np.float32).toarray())


CASES: dict[str, Callable[[int], Case]] = {
    "3 classes": numbers,
    "from pandas": as_frame,
    "entropy": lambda n: numbers(n)._replace(options={"criterion": "entropy"}),
    "100 classes": partial(numbers, n_classes=100),
    "regression": partial(numbers, n_classes=0),
    "poisson": partial(with_criterion, criterion="poisson"),
    "absolute error": partial(with_criterion, criterion="absolute_error"),
    "monotonic": lambda n: numbers(n, 0)._replace(options={"monotonic_cst": [1] * 4 + [0] * 16}),
    "4 outputs": with_outputs,
    "20 outputs": partial(with_outputs, n_outputs=20),
    "extra trees": lambda n: numbers(n)._replace(kind="ExtraTreesClassifier"),
    "out of bag": lambda n: numbers(n)._replace(options={"oob_score": True}),
    "weights": lambda n: numbers(n)._replace(weights=np.random.default_rng(1).lognormal(size=n)),
    "64 leaves": lambda n: numbers(n)._replace(options={"max_leaf_nodes": 64}),
    "categories": with_levels,
    "15% NaN": with_gaps,
    "2 surrogates": lambda n: with_gaps(n)._replace(own_options={"max_surrogates": 2}),
    "sparse text": documents,
    "dense text": dense_documents,
}


def measure(case: Case) -> list[str]:
    from sklearn import ensemble

    import gpuforest

    times, settings = [], {"n_estimators": N_TREES, "n_jobs": -1, "random_state": 0, **case.options}
    ours = getattr(gpuforest, case.kind)(device="cpu", **settings, **case.own_options)
    ours.fit(case.X, case.y, case.weights).predict(case.X)  # compiles
    for forest in (ours, getattr(ensemble, case.kind)(**settings)):
        calls = partial(forest.fit, case.X, case.y, case.weights), partial(forest.predict, case.X)
        times.append([fastest(call, SECONDS) for call in calls])
    return [f"{duration(own)}, {three_digits(peer / own)}x" for own, peer in zip(*times, strict=True)]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.features.options", description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[200, 5000, 50_000])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args(argv)
    warnings.filterwarnings("ignore", "Some inputs do not have OOB scores")
    header = ["option", *(f"{call}, {n_rows:,} rows" for n_rows in options.rows for call in ("fit", "predict"))]
    rows = [[name, *(cell for n in options.rows for cell in measure(CASES[name](n)))] for name in options.cases]
    print(markdown_table(header, rows))


if __name__ == "__main__":
    main()
