"""Prediction in chunks, `out=`, and memory-mapped input."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.lib.format import open_memmap
from numpy.testing import assert_array_equal
from scipy import sparse

from gpuforest import RandomForestClassifier, RandomForestRegressor
from gpuforest._predict import predicting
from tests.support.memory import peak_bytes
from tests.support.problems import FORESTS, make, outputs, same_trees, table


@pytest.fixture
def small_chunks(monkeypatch):
    return lambda rows=17: monkeypatch.setattr(predicting, "CHUNK_ROWS", rows)


def mapped(path, values):
    np.save(path, values)
    return np.load(path, mmap_mode="r")


CONTAINERS = {
    "masked": lambda X: np.ma.masked_greater(X, 1.5),
    "sparse": sparse.coo_array,
    "lists": np.ndarray.tolist,
    "objects": lambda X: X.astype(object),
    "pandas": lambda X: pd.DataFrame(X, index=np.arange(len(X))[::-1]).astype({0: str}),
    "polars": lambda X: pl.DataFrame(X).cast({"column_0": str}),
    "arrow": lambda X: pl.DataFrame(X).cast({"column_0": str}).to_arrow(),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_chunks_change_nothing(container, small_chunks):
    X, y = table()
    X[:, 0] = X[:, 0].round()
    X = CONTAINERS[container](X)
    forest = make(RandomForestClassifier, categorical_features=[0]).fit(X, np.array(["a", "bb", "ccc"])[y])
    whole = forest.predict(X), forest.predict_proba(X)
    small_chunks()
    assert_array_equal(forest.predict(X), whole[0], strict=True)
    assert_array_equal(forest.predict_proba(X), whole[1], strict=True)


@pytest.mark.parametrize("kind", FORESTS)
def test_from_one_file_to_another(device, kind, small_chunks, tmp_path, capsys):
    X, y = table(kind)
    X = (1000 + 100 * X).astype(np.uint16)
    forest = make(kind).fit(X, y)
    expected = forest.predict(X)
    small_chunks(50)
    out = open_memmap(tmp_path / "out.npy", "w+", np.uint8 if expected.dtype.kind == "i" else np.float32, (len(X),))
    assert forest.set_params(device=device, verbose=1).predict(mapped(tmp_path / "X.npy", X), out=out) is out
    assert_array_equal(np.load(tmp_path / "out.npy"), expected.astype(out.dtype))
    assert "120/120" in capsys.readouterr().err


@pytest.mark.parametrize("dtype", ["<u2", ">u2", ">f4"])
@pytest.mark.parametrize("order", "CF")
def test_a_raster_with_its_bands_first_and_nodata(dtype, order, small_chunks, tmp_path):
    X, y = table()
    X = (1000 + 100 * X).round()
    X[::7, 0] = 0
    with_gaps = np.where(X == 0, np.nan, X)
    forest = make(RandomForestClassifier).fit(with_gaps, y)
    expected = forest.predict_proba(with_gaps)
    small_chunks()
    bands, out = mapped(tmp_path / "X.npy", X.T.astype(dtype, order)), np.empty((3, len(X)), ">f8")
    forest.predict_proba(np.ma.masked_equal(bands.T, 0, copy=False), out=out.T)
    assert_array_equal(out.T, expected)


def test_several_outputs(small_chunks):
    X, y = table()
    forest = make(RandomForestClassifier).fit(X, np.column_stack([y, y > 0]))
    labels, shares = forest.predict(X), forest.predict_proba(X)
    small_chunks()
    out = [np.empty((len(X), 3)), np.empty((len(X), 2))]
    forest.predict_log_proba(X, out=out)
    for logs, streamed, expected in zip(out, forest.predict_proba(X.tolist()), shares, strict=True):
        assert_array_equal(streamed, expected)
        assert np.allclose(np.exp(logs), expected)
    assert_array_equal(forest.predict(X, out=np.empty((len(X), 2), np.int8)), labels)
    by_floats = make(RandomForestClassifier).fit(X, labels.astype(float))
    assert_array_equal(by_floats.predict(X, out=np.empty((len(X), 2), np.int8)), by_floats.predict(X))


def test_arrays_on_a_gpu(cuda, small_chunks):
    X, y = table()
    forest = make(RandomForestClassifier, "auto").fit(X, y)
    expected = forest.predict_proba(X)
    small_chunks(50)
    assert_array_equal(forest.predict_proba(cuda.asarray(X)).get(), expected)
    assert_array_equal(forest.predict_proba(cuda.asarray(X), out=np.empty(expected.shape)), expected)
    assert_array_equal(forest.predict_proba(X, out=cuda.empty(expected.shape)).get(), expected)


@pytest.mark.parametrize(
    ("labels", "method", "out", "message"),
    [
        ([0, 1, 300], "predict", np.zeros(120, np.uint8), "cannot hold"),
        ([0, 1, 2**24 + 1], "predict", np.zeros(120, np.float32), "cannot hold"),
        (["a", "b", "long"], "predict", np.zeros(120, "U2"), "cannot hold"),
        (["a", "b", "c"], "predict", np.zeros(120), "cannot hold"),
        ([0, 1, 2], "predict", np.zeros(121, int), "shape"),
        ([0, 1, 2], "predict", [0] * 120, "must be an array"),
        ([0, 1, 2], "predict", np.broadcast_to(0, 120), "read-only"),
        ([0, 1, 2], "predict_proba", np.zeros((120, 3), int), "float"),
        ([0, 1, 2], "predict_proba", np.zeros((120, 1)), "shape"),
        ([0, 1, 2], "predict_proba", [np.zeros((120, 3))] * 2, "1 array"),
    ],
)
def test_an_unfit_out_is_refused_untouched(labels, method, out, message):
    X, y = table()
    forest = make(RandomForestClassifier).fit(X, np.array(labels)[y])
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(forest, method)(X, out=out)
    assert not np.count_nonzero(out)


def test_working_memory_does_not_grow_with_the_input(small_chunks, tmp_path):
    X = np.random.default_rng(0).integers(0, 20, (800_000, 4), np.uint16)
    forest = make(RandomForestClassifier, max_depth=5, categorical_features=[1]).fit(X[:500], X[:500, 0])
    X, out = mapped(tmp_path / "X.npy", X), np.empty(len(X), np.uint8)
    small_chunks(10_000)
    forest.predict(X[:10])
    few, many = (peak_bytes(lambda n=n: forest.predict(X[:n], out=out[:n])) for n in (50_000, len(X)))
    assert many < 1.2 * few


def test_a_fit_from_a_file_makes_no_copy_as_floats(tmp_path):
    X = np.random.default_rng(0).integers(0, 1000, (100_000, 100), np.int32)
    y = X[:, 0] + X[:, 1]
    in_memory = make(RandomForestRegressor, n_estimators=1, max_depth=3).fit(X.astype(float), y)
    forest, on_disk = make(RandomForestRegressor, n_estimators=1, max_depth=3), mapped(tmp_path / "X.npy", X)
    # Two copies of the codes take four bytes a cell, and a copy as floats would add eight.
    assert peak_bytes(lambda: forest.fit(on_disk, y)) < 6 * X.size
    assert same_trees(forest, in_memory)
    assert_array_equal(outputs(forest, on_disk), outputs(in_memory, X))
