"""Trees that grow on a sparse matrix's stored entries are those of the dense matrix."""

from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier

from gpuforest import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    UnsupervisedForest,
)
from gpuforest._fit import growing, mostly_zeros
from gpuforest._inputs import arrays
from gpuforest_kernels.cpu import importance
from tests.support.memory import peak_bytes
from tests.support.problems import make, same_trees

OPTIONS = {
    "max_features": st.sampled_from(["sqrt", 1, 1.0]),
    "min_samples_leaf": st.integers(1, 4),
    "min_impurity_decrease": st.sampled_from([0.0, 0.002]),
    "bootstrap": st.booleans(),
    "random_state": st.integers(0, 99),
}


@pytest.fixture(autouse=True, scope="module")
def any_density():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrays, "MOST_STORED", 2)
        patch.setattr(mostly_zeros, "MOST_NONZERO", -1)
        yield


def sparse_table(random, n_rows, n_features):
    """Columns from empty to full, with ties, negative values and gaps."""
    X = random.normal(size=(n_rows, n_features)) + random.integers(-3, 4, n_features)
    X = np.where(random.random(n_features) < 0.4, X.round(), X)
    X[random.random(X.shape) < 0.2 * (random.random(n_features) < 0.3)] = np.nan
    return np.where(random.random(X.shape) < 1.2 * random.random(n_features) ** 4, X, 0)


@settings(max_examples=150)
@given(
    st.integers(0, 10**6),
    st.sampled_from([1, 2, 20, 70, 700]),
    st.sampled_from([1, 6, 40, 1500]),
    st.sampled_from([RandomForestClassifier, RandomForestRegressor, ExtraTreesClassifier, ExtraTreesRegressor]),
    st.fixed_dictionaries(OPTIONS),
)
def test_the_forest_is_the_dense_one(seed, n_rows, n_features, kind, options):
    random = np.random.default_rng(seed)
    X, shape = sparse_table(random, n_rows, n_features), [(n_rows,), (n_rows, 2)][random.integers(2)]
    y = random.integers(0, 5, shape) if is_classifier(kind()) else random.lognormal(size=shape)
    weights = np.append(1, random.integers(0, 4, n_rows - 1)) if random.random() < 0.4 else None
    if is_classifier(kind()):
        options = {**options, "criterion": random.choice(["gini", "entropy"]).item()}
    X = X.astype(random.choice([np.float32, np.float64]))
    stored = sparse.coo_array(X).asformat(random.choice(["csr", "csc", "coo"]))
    forests = [make(kind, n_estimators=2, **options).fit(each, y, weights) for each in (stored, X)]
    assert same_trees(*forests)


@pytest.mark.parametrize("max_features", [1, "sqrt", 0.2])
@pytest.mark.parametrize("words", [1, 40])
def test_documents_give_the_dense_forest(max_features, words):
    """A small node finds few of its words, or none, within the draws that it may take."""
    random, n_rows, n_words = np.random.default_rng(words), 1500, 6000
    rows = np.repeat(np.arange(n_rows), words)
    columns = (n_words ** random.random(len(rows))).astype(int)
    X = sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), (n_rows, n_words))
    X = sparse.hstack([X, np.ones((n_rows, 1), np.float32), sparse.eye_array(n_rows, dtype=np.float32)], format="csr")
    forest = make(RandomForestClassifier, n_estimators=2, max_features=max_features)
    y = random.integers(3, size=n_rows)
    assert same_trees(*(clone(forest).fit(each, y) for each in (X, X.toarray())))


@pytest.mark.parametrize(
    "hold",
    [np.asarray, np.asfortranarray, lambda X: X.astype(">f8")[::-1, ::-1], lambda X: X > 0, pd.DataFrame],
    ids=["rows", "columns", "reversed", "booleans", "frame"],
)
def test_a_dense_table_of_mostly_zeros_grows_on_its_entries(hold, monkeypatch):
    random = np.random.default_rng(0)
    X = hold(np.where(random.random((3000, 800)) < 0.02, sparse_table(random, 3000, 800), -0.0))
    forest, y = make(RandomForestClassifier, n_estimators=2, n_jobs=2), random.integers(2, size=3000)
    dense = clone(forest).fit(X, y)
    monkeypatch.setattr(mostly_zeros, "MOST_NONZERO", 0.02)
    monkeypatch.setattr(growing, "encode_sparse", spy := Mock(wraps=growing.encode_sparse))
    assert same_trees(forest.fit(X, y), dense)
    assert spy.call_count == 1
    forest.fit(hold(np.ones((3000, 800))), y)
    assert spy.call_count == 1


@pytest.mark.parametrize("options", [{}, {"max_surrogates": 1}, {"n_jobs": 2}], ids=str)
@pytest.mark.parametrize("gaps", [0, np.nan])
def test_predictions_are_the_dense_ones(options, gaps):
    random = np.random.default_rng(0)
    X = np.nan_to_num(sparse_table(random, 2000, 30), nan=gaps)
    # Only float64 tells these apart, and zero lies among them.
    X[:, 7] = random.integers(-2, 3, len(X)) * 1e-60
    y, stored = np.nan_to_num(X[:, :7]).sum(axis=1) > X[:, 7] * 1e61, sparse.csr_array(X)
    forests = [
        make(RandomForestClassifier, n_estimators=30, oob_score=True, **options).fit(each, y) for each in (stored, X)
    ]
    assert len(forests[0]._fitted.trees.fine_features)
    assert_array_equal(*(forest.oob_decision_function_ for forest in forests))
    assert_array_equal(forests[0].predict_proba(stored), forests[0].predict_proba(X))
    assert_array_equal(forests[0].apply(stored), forests[0].apply(X))


@pytest.mark.parametrize("gaps", [0, np.nan])
def test_rows_of_many_features_predict_as_dense_ones(gaps):
    """With so many features a node's word has room only for short distances."""
    random, n_features = np.random.default_rng(0), 2**20
    used = np.sort(random.choice(n_features, 12, replace=False))
    small = sparse.csr_array(np.where(random.random((9000, 12)) < 0.02, gaps, random.integers(9, size=(9000, 12))))
    X = sparse.csr_array((small.data, used[small.indices], small.indptr), (9000, n_features))
    forests = [
        make(RandomForestRegressor, n_estimators=3).fit(each, np.sin(np.arange(9000))) for each in (X, small.toarray())
    ]
    assert forests[0]._fitted.trees.is_wide
    assert_array_equal(forests[0].predict(X[:300]), forests[1].predict(small[:300].toarray()))


def test_more_values_than_codes():
    random = np.random.default_rng(0)
    X = random.normal(size=(90_000, 2)) * (random.random((90_000, 2)) < 0.9)
    y = np.sin(9 * X[:, 0]) > X[:, 1]
    assert same_trees(*(make(RandomForestClassifier, n_estimators=1).fit(each, y) for each in (sparse.csr_array(X), X)))


def test_duplicates_add_up_and_stored_zeros_are_zeros_in_a_matrix_that_stays_as_it_was():
    stored = sparse.csc_array(([1, 2, 0, 5, -5, 3], [2, 2, 0, 1, 1, 3], [0, 3, 6]), (5, 2))
    y = [0, 0, 1, 2, 0]
    assert same_trees(*(make(RandomForestClassifier).fit(each, y) for each in (stored, stored.toarray())))
    assert stored.data.tolist() == [1, 2, 0, 5, -5, 3]


def test_memory_follows_the_stored_entries():
    X = sparse.random_array((20_000, 50_000), density=1e-4, rng=np.random.default_rng(0), format="csr")
    forest, y = make(RandomForestClassifier, n_estimators=2, max_depth=5), np.arange(20_000) % 2
    forest.fit(X[:50], y[:50])
    assert peak_bytes(lambda: forest.fit(X, y)) < X.shape[0] * X.shape[1] / 20


@pytest.mark.parametrize("form", ["coo", "csr", "csc"])
def test_many_duplicates_round_as_in_the_dense_matrix(form):
    random = np.random.default_rng(0)
    columns, values = random.integers(0, 6, 400 * 30), random.choice([0.1, 0.2, 0.3, 0.7], 400 * 30)
    stored = sparse.csr_array((values, columns, 30 * np.arange(401)), (400, 400))
    stored = stored.T if form == "csc" else stored.asformat(form)
    X, y = stored.toarray(), random.integers(0, 2, 400)
    assert_array_equal(arrays.SparseSlices(stored).form(form.replace("coo", "csr")).toarray(), X)
    forests = [make(RandomForestClassifier, n_estimators=60).fit(each, y) for each in (stored, X)]
    assert same_trees(*forests)
    assert_array_equal(forests[0].apply(stored), forests[0].apply(X))


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix])
@pytest.mark.parametrize(
    ("indices", "starts", "message"),
    [
        ([1, 2, 3], [0, 1, 2, 3], "from 1 to 3.*allows 0 to 2"),
        ([-1, 0, 1], [0, 1, 2, 3], "from -1 to 1"),
        ([0, 1, 2], [0, 9, 2, 3], "indptr"),
    ],
)
def test_indices_outside_the_matrix_are_refused(kind, indices, starts, message):
    stored = kind((np.ones(3), indices, starts), (3, 3))
    forest = make(RandomForestClassifier).fit(np.eye(3), [0, 1, 1])
    for call in (forest.fit, forest.score):
        with pytest.raises(ValueError, match=message):
            call(stored, [0, 1, 1])


def test_importance_from_stored_entries_is_that_of_the_dense_matrix(monkeypatch):
    monkeypatch.setattr(importance, "MOST_FILLED_KEYS", 0)
    X = sparse_table(np.random.default_rng(0), 300, 40)
    X[:, 0] = np.where(np.arange(300) % 3, 1.7e9 + np.arange(300), 0)
    y = (np.arange(300) // 20 + (X[:, 1] > 0)) % 2
    forest = RandomForestClassifier(6, random_state=0, device="cpu").fit(X, y)
    assert len(forest._fitted.trees.fine_features)
    dense, stored = (forest.oob_importance(held, y, local=True) for held in (X, sparse.csr_array(X)))
    assert dense.mean.any()
    assert_array_equal(stored.mean, dense.mean)
    assert_array_equal(stored.local, dense.local)


def test_a_forest_without_labels_is_that_of_the_dense_matrix():
    X = sparse_table(np.random.default_rng(1), 100, 12)
    dense, stored = (UnsupervisedForest(4, random_state=0, device="cpu").fit(held) for held in (X, sparse.csr_array(X)))
    assert same_trees(dense.forest_, stored.forest_)


def test_importance_and_a_forest_without_labels_keep_a_matrix_sparse():
    X, y = sparse.random_array((1000, 30_000), density=2e-4, format="csr", rng=0), np.arange(1000) % 2
    options = {"max_depth": 4, "random_state": 0, "n_jobs": 1, "device": "cpu"}
    forest = RandomForestClassifier(2, **options).fit(X, y)
    for call in (lambda: forest.oob_importance(X, y), lambda: UnsupervisedForest(2, **options).fit(X)):
        assert peak_bytes(call) < 3 * X.shape[0] * X.shape[1]
