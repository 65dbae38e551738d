"""Tables that outgrow the compact forms: more values than 16-bit codes, and trees too wide for a node's word."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpuforest import ExtraTreesRegressor, RandomForestRegressor
from tests.support.problems import same_trees


@pytest.mark.parametrize("kind", [RandomForestRegressor, ExtraTreesRegressor])
@pytest.mark.parametrize("step", [np.float32(2**-23), 2.0**-52])
def test_every_value_of_a_long_column_gets_its_own_leaf(kind, step):
    random = np.random.default_rng(0)
    X, y = (1 + random.permutation(140_000).astype(type(step)) * step)[:, None], random.normal(size=140_000)
    assert_array_equal(kind(1, bootstrap=False, random_state=0).fit(X, y).predict(X), y)


def test_a_long_sparse_column_gives_the_dense_forest():
    random = np.random.default_rng(0)
    X = np.zeros((90_000, 12))
    X[:80_000, 3], X[::50, 5] = random.normal(size=80_000), 1
    forest, y = RandomForestRegressor(1, max_samples=20_000, random_state=0), random.normal(size=90_000)
    X[80_000:85_000, 3] = 1e-300  # It shares a code with the zeros that are not stored, or with its other neighbour.
    dense = pickle.loads(pickle.dumps(forest.fit(X, y)))
    assert same_trees(dense, forest.fit(sparse.csr_matrix(X), y))


def test_surrogates_see_rows_that_share_a_code_apart():
    x = np.random.default_rng(0).permutation(70_000) * 1.0
    X = np.column_stack([x, -x])
    forest = RandomForestRegressor(1, bootstrap=False, max_surrogates=1, random_state=0).fit(X, x % 2 * (x < 300))
    lacking = np.where(np.arange(70_000)[:, None] % 2 == [0, 1], np.nan, X)
    assert_array_equal(forest.predict(lacking), forest.predict(X))


def spread_out(X, n_columns):
    rows, columns = np.indices(X.shape).reshape(2, -1)
    return sparse.csr_matrix((X.ravel(), (rows, columns * (n_columns // X.shape[1]))), (len(X), n_columns))


@pytest.fixture(scope="module")
def wide():
    """The same entries in 4 columns and in 2**20, where a node's word holds distances only up to 511."""
    random = np.random.default_rng(0)
    X = random.normal(size=(12_000, 4)).astype(np.float32)
    return X, spread_out(X, 2**20), X[:, 0] + 0.1 * X[:, 1]


@pytest.mark.parametrize("settings", [{}, {"max_leaf_nodes": 4000}])
def test_empty_columns_change_no_tree_however_wide_it_is(wide, settings, device):
    X, hashed, y = wide
    plain, forest = (RandomForestRegressor(2, random_state=0, device="cpu", **settings).fit(T, y) for T in (X, hashed))
    assert forest._fitted.trees.is_wide
    assert_array_equal(forest[1].tree_.children_left, plain[1].tree_.children_left)
    assert_array_equal(forest.apply(hashed[:500]), plain.apply(X[:500]))
    loaded = pickle.loads(pickle.dumps(forest)).set_params(device=device)
    assert_array_equal(loaded.predict(hashed[:2].toarray()), plain.predict(X[:2]))
