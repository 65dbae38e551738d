"""Filling the cache of kernels, by running a small job of every kind that has compiled code of its own.

A kernel is compiled for its objective and for the types of its arrays. CI fails if a test compiles one that these miss.
"""

import io
import tempfile
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from scipy import sparse
from tqdm.auto import tqdm

from gpuforest_kernels import cpu
from gpuforest_kernels.cpu.by_row import SMALLEST_TABLE
from gpuforest_kernels.cpu.drawing import bag_bits, counted_draws
from gpuforest_kernels.cpu.importance import MOST_FILLED_KEYS
from gpuforest_kernels.host.bins import bins_of
from gpuforest_kernels.host.distinct import MOST_DISTINCT
from gpuforest_kernels.objectives import OBJECTIVES
from gpuforest_kernels.toolchain.cache import store

from . import Proximity, RandomForestClassifier, RandomForestQuantileRegressor, RandomForestRegressor, load
from .image import ImageForestClassifier

# Each process holds its own compiler, and on a GPU its own context.
MOST_PROCESSES = 16
# A GPU has kernels of its own for nodes of over a few thousand rows.
LARGE_ROWS = 8000


def _table(dtype: Any = np.float64, n_rows: int = 200) -> tuple[np.ndarray, np.ndarray]:
    X = np.random.default_rng(0).random((n_rows, 4)).astype(dtype)
    X[:, 3] = np.arange(n_rows) % 5
    return X, (X[:, 0] + X[:, 1] > 1).astype(int)


def _thin(X: np.ndarray) -> Any:
    """So sparse that the CPU works on its entries alone."""
    return sparse.csr_matrix(np.pad(X, ((0, 0), (0, 60))))


def _forest(criterion: str, device: str, n_trees: int = 3, **settings: Any) -> Any:
    kind = RandomForestClassifier if OBJECTIVES[criterion].is_classifier() else RandomForestRegressor
    return kind(n_trees, criterion=criterion, device=device, n_jobs=1, random_state=0, **settings)


def _growth(criterion: str, device: str) -> None:
    X, y = _table(n_rows=LARGE_ROWS)
    for settings in ({}, {"categorical_features": [3], "ccp_alpha": 1e-6}, {"monotonic_cst": [1, 0, 0, 0]}):
        forest = _forest(criterion, device, 1, max_depth=10, **settings).fit(X, y)
        forest.describe(), forest.feature_importances_, forest.estimators_[0].tree_.value, forest.predict(X)


def _sparse_growth(criterion: str, device: str) -> None:
    X, y = _table()
    _forest(criterion, device).fit(_thin(X), y)
    _forest(criterion, device, max_features=None).fit(_thin(X).toarray(), y)


def _sparse_importance(device: str) -> None:
    """So many cells that they are not filled in."""
    X, y = _table()
    rows = sparse.hstack([_thin(X), sparse.csr_matrix((len(X), MOST_FILLED_KEYS // len(X)))], format="csr")
    _forest("gini", device, max_depth=2).fit(rows, y).oob_importance(rows, y)


def _analyses(criterion: str, dtype: Any, device: str) -> None:
    X, y = _table(dtype)
    # Enough trees to be predicted in blocks.
    for rows in (X, _thin(X)):
        forest = _forest(criterion, device, 120, max_depth=2, oob_score=True).fit(rows, y)
        forest.decision_path(rows), forest.predict(rows), forest.oob_importance(rows, y, local=True)
    forest = _forest(criterion, device, categorical_features=[3], max_surrogates=1, oob_score=True).fit(X, y)
    forest.predict(X), forest.estimators_samples_[0], forest.partial_dependence(X, 0, individual=True)
    forest.explain(X[:2], interactions=True), forest.explain(X[:2]), forest.explain(X[:2], background=X[:2])
    _forest(criterion, device).fit(X[:, :3], y)


def _proximities(kind: str, n_trees: int, device: str) -> None:
    X, y = _table()
    proximity = Proximity(_forest("gini", device, n_trees, max_depth=3).fit(X, y), X, kind)
    proximity.toarray(), proximity.tocsr(), proximity.neighbors(2), proximity[:2, :2], proximity @ X, proximity[0, 1]
    proximity.votes(y), proximity.outlier_scores(y), proximity.embedding(2)


def _images(dtype: Any, device: str) -> None:
    images = list(np.random.default_rng(0).integers(0, 200, (6, 12, 12)).astype(dtype))
    forest = ImageForestClassifier(3, patch_size=3, fit_patches=20, oob_score=True, device=device, n_jobs=1)
    forest.fit([np.ma.masked_equal(image, 7) for image in images], [0, 1] * 3).proba_map(images[0])


def _quantiles_and_files(device: str) -> None:
    X, y = _table()
    forest = RandomForestQuantileRegressor(20, device=device, n_jobs=1).fit(X, y)
    forest.predict_interval(X), forest.predict(X, oob_score=True), forest.fit(X, y, groups=X[:, 3])
    X, y = _table(n_rows=MOST_DISTINCT + 1)
    _forest("gini", device, max_depth=2).fit(X, y.astype("S1"))
    with tempfile.TemporaryDirectory() as folder:
        _forest("gini", device, max_depth=2).fit(X, y.astype(str)).save(Path(folder, "model"))
        load(Path(folder, "model"))


def _large_tables_and_clusters(device: str) -> None:
    """The CPU copies a large table by row. A Dask worker draws its own bag, and may code float32 with float64 bins."""
    X = np.random.default_rng(0).random((SMALLEST_TABLE // 16, 8), np.float32)
    fitted = _forest("gini", device, 4, max_depth=1).fit(X, X[:, 0] > 0.5)._fitted
    sampling = fitted.bootstraps[0].sampling()
    counted_draws(sampling, 0, 0), bag_bits(sampling, 0, range(1))
    rows = X[:100]
    cpu.recode(rows, rows.dtype, bins_of(cpu.encode(rows, np.dtype(np.float64), np.zeros(8, int), 1), cpu.to_host))


def _jobs() -> list[Callable[[str], None]]:
    """The slowest come first, so that the processes end together."""
    floats = np.float64, np.float32
    return [
        *(partial(_analyses, *case) for case in zip(("gini", "squared_error"), floats, strict=True)),
        *(partial(job, criterion) for job in (_growth, _sparse_growth) for criterion in OBJECTIVES),
        *(partial(_analyses, *case) for case in zip(("squared_error", "gini"), floats, strict=True)),
        *(partial(_proximities, *case) for case in (("plain", 20), ("oob", 20), ("gap", 20), ("oob", 256))),
        *(partial(_images, dtype) for dtype in (np.uint8, np.float32, np.float64)),
        _quantiles_and_files,
        _sparse_importance,
        _large_tables_and_clusters,
    ]


def _quietly(job: Callable[[str], None], device: str) -> None:
    with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
        job(device)


def compile_everything(devices: list[str], n_threads: int) -> None:
    if (probe := store("probe", b"")) is None:
        raise SystemExit(1)
    probe.unlink(missing_ok=True)
    jobs = [joblib.delayed(_quietly)(job, device) for device in devices for job in _jobs()]
    processes = joblib.Parallel(min(n_threads, MOST_PROCESSES), return_as="generator_unordered", batch_size=1)
    for _ in tqdm(processes(jobs), f"Compiling for {' and '.join(devices)}", len(jobs), unit="job"):
        pass
    print(f"The kernels are in {probe.parent}.")
