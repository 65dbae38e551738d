"""Inputs that break other forests, each with the right result on both devices."""

import gc
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import sklearn.ensemble
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_classification

from gpuforest import RandomForestClassifier as Classifier
from gpuforest import RandomForestRegressor as Regressor
from gpuforest import load
from tests.support.problems import CLASSIFIERS, ESTIMATORS, FORESTS, make, outputs, same_trees, sized, table

LARGEST = np.finfo(np.float64).max


@pytest.fixture
def random():
    return np.random.default_rng(0)


def one_tree(kind, device, X, y, **parameters):
    return make(kind, device, 1, bootstrap=False, **parameters).fit(X, y)


def column(values, dtype=None):
    return np.array(values, dtype)[:, None]


@pytest.mark.parametrize("shape", ["tail", "sine", "skewed"])
def test_fine_detail_is_fitted_as_by_exact_splits(device, random, shape):
    n_rows = 20_000
    x = (random.uniform(size=2 * n_rows) if shape == "sine" else random.lognormal(0, 2, 2 * n_rows)).astype(np.float32)
    y = {"tail": 100.0 * (x > np.quantile(x, 0.999)), "sine": np.sin(400 * x), "skewed": x}[shape]
    X, y = column(x), y + 0.05 * random.normal(size=len(x))
    exact = sklearn.ensemble.RandomForestRegressor(1, bootstrap=False).fit(X[:n_rows], y[:n_rows])
    ours, theirs = (
        np.mean((forest.predict(X[n_rows:]) - y[n_rows:]) ** 2)
        for forest in (one_tree(Regressor, device, X[:n_rows], y[:n_rows]), exact)
    )
    assert ours < 1.1 * theirs


@pytest.mark.parametrize("n_rows", [8, 300])
def test_a_threshold_lies_midway_across_the_gap_in_its_node(device, random, n_rows):
    near, far, between = (
        random.uniform(0, 1, n_rows),
        random.uniform(99, 100, n_rows),
        random.uniform(0, 100, 4 * n_rows),
    )
    X = np.column_stack([np.r_[near, far, between], np.repeat([0, 1], [2 * n_rows, 4 * n_rows])])
    forest = one_tree(Classifier, device, X, np.repeat([0, 1, 2], [n_rows, n_rows, 4 * n_rows]), max_features=None)
    middle = (near.max() + far.min()) / 2
    assert_array_equal(forest.predict([[middle - 1e-3, 0], [middle + 1e-3, 0]]), [0, 1])


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_one_useful_column_among_constant_ones(device, kind):
    X = np.ones((200, 100))
    X[:, 57] = np.arange(200) // 10
    y = X[:, 57] % 3
    assert make(kind, device, max_features=1).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_tiny_and_degenerate_tables(device, kind):
    six, y = np.arange(12.0).reshape(6, 2), np.array([0, 0, 0, 1, 1, 1])
    for X in (six, six[:, :1]):
        assert_allclose(make(kind, device, 20).fit(X, y).predict(X), y, atol=0.49)
    assert_array_equal(make(kind, device).fit(six[:1], [7]).predict(six), 7)
    assert_array_equal(make(kind, device).fit(six, [7] * 6).predict(six), 7)
    for value in (3.0, np.nan):
        forest = one_tree(kind, device, np.full((4, 3), value), [0, 1, 1, 1])
        assert (forest.n_nodes_, forest.feature_importances_.tolist()) == (1, [0, 0, 0])
        assert outputs(forest, np.zeros((1, 3))).ravel()[-1] == 0.75


def test_a_rare_flag(device, random):
    n_rows = 200_000
    X = np.column_stack([random.normal(size=n_rows), np.zeros(n_rows)])
    X[random.choice(n_rows, 20, replace=False), 1] = 1
    assert make(Classifier, device, 1, max_features=None).fit(X, X[:, 1]).score(X, X[:, 1]) == 1


@pytest.mark.parametrize("end", [1, -1])
def test_the_last_rows_of_a_sorted_column(device, end):
    X = column(np.arange(200_000))[::end]
    y = np.arange(len(X)) >= len(X) - 5
    assert_array_equal(one_tree(Classifier, device, X, y).predict(X), y)


def test_small_integers_beside_a_large_code(device):
    X = column([0, 1, 2, 3, 4, 5, 99999] * 30)
    assert make(Classifier, device).fit(X, X[:, 0]).score(X, X[:, 0]) == 1


@pytest.mark.parametrize("kind", CLASSIFIERS)
@pytest.mark.parametrize(
    ("pair", "dtype"),
    [
        ((0, 1e-8), np.float32),
        ((0, 5e-324), np.float64),
        ((1_700_000_000, 1_700_000_001), np.int64),
        ((1_700_000_000, 1_700_000_001), np.float64),
        ((2**62, 2**62 + 1), np.int64),
        ((1, 1 + 2**-23), np.float32),
        ((1, 1 + 2**-52), np.float64),
        ((0.9 * LARGEST, LARGEST), np.float64),
        ((-LARGEST, LARGEST), np.float64),
        ((3.3e38, 3.4e38), np.float32),
        ((-np.inf, np.inf), np.float32),
        ((LARGEST, np.inf), np.float64),
        ((-np.inf, -LARGEST), np.float64),
    ],
)
def test_close_and_extreme_values_are_split(device, kind, pair, dtype):
    X = column(pair * 3, dtype)
    assert_array_equal(one_tree(kind, device, X, [0, 1] * 3).predict(X), [0, 1] * 3)


def test_infinities_are_extremes_and_the_zeros_are_equal(device):
    X = column([-np.inf, -1, -0.0, 0.0, 1, np.inf])
    assert_array_equal(one_tree(Regressor, device, X, np.arange(6)).predict(X), [0, 1, 2.5, 2.5, 4, 5])
    assert_array_equal(one_tree(Regressor, device, X[1:5], np.arange(4)).predict(X[[0, 5]]), [0, 3])


@pytest.mark.parametrize(("offset", "step"), [(0, 1e-9), (1, 1e-9), (1e9, 1), (-1e300, 1e290)])
def test_a_small_step_in_y(device, random, offset, step):
    X = random.uniform(size=(300, 3))
    y = offset + step * (X[:, 1] > 0.5)
    assert_allclose(one_tree(Regressor, device, X, y, max_depth=1).predict(X), y, rtol=0, atol=step / 1000)


def test_one_huge_y_leaves_the_others_fitted(device, random):
    X = random.uniform(size=(300, 3))
    y = 1 + 0.01 * (X[:, 1] > 0.5)
    y[X[:, 0].argmax()] = 1e12
    assert_allclose(one_tree(Regressor, device, X, y, max_depth=3).predict(X), y, rtol=1e-6)


@pytest.mark.parametrize("width", [0, 1e-15])
def test_predictions_stay_within_the_range_of_y(device, random, width):
    X = random.integers(0, 4, (sized(device, 2_000_000, 20_000), 1), dtype=np.uint8)
    y = 0.1 + width * (X[:, 0] > 1)
    predicted = make(Regressor, device, 3).fit(X, y).predict(column(range(4)))
    assert y.min() <= predicted.min() and predicted.max() <= y.max()
    assert_allclose(predicted, 0.1 + width * np.array([0, 0, 1, 1]), rtol=0, atol=1e-16)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_xor(device, kind):
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    assert_array_equal(make(kind, device, bootstrap=False).fit(X, y).predict(X), y)


@pytest.mark.parametrize("leader", [0, 5])
def test_every_column_is_drawn_equally_often(device, random, leader):
    X, n_trees = random.normal(size=(24, 6)), 600
    forest = make(Regressor, device, n_trees, max_depth=1, max_features=1).fit(X, X[:, leader])
    assert_allclose(np.bincount([tree.tree_.feature[0] for tree in forest]) / n_trees, 1 / 6, atol=0.05)


def test_duplicated_columns_share_importance(device, random):
    X = np.repeat(random.normal(size=(24, 1)), 4, axis=1)
    forest = make(Regressor, device, 300, max_depth=2).fit(X, X[:, 0])
    assert_allclose(forest.feature_importances_, 0.25, atol=0.07)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_present_is_split_from_missing(device, kind):
    X, y = column([0, 0, 0, np.nan, np.nan]), [0, 0, 0, 1, 1]
    assert_array_equal(one_tree(kind, device, X, y).predict(X), y)


@pytest.mark.parametrize("n_low", [3, 7])
def test_nan_at_predict_time_takes_the_heavier_child_or_a_surrogate(device, n_low):
    X, y = np.column_stack([np.arange(10.0), np.arange(10.0)]), np.arange(10) >= n_low
    assert one_tree(Classifier, device, X, y).predict([[np.nan, np.nan]]) == (n_low < 5)
    covered = one_tree(Classifier, device, X, y, max_surrogates=1)
    for gap in ([np.nan, 1], [1, np.nan]):
        assert_array_equal(covered.predict(X * gap), y)


@pytest.mark.parametrize("n_a", [20, 60])
def test_an_unseen_or_absent_level_takes_each_child_by_its_weight(device, n_a):
    counts = [n_a, 80 - n_a, 100, 100, 100]
    X = pd.DataFrame({"side": np.repeat([0, 0, 1, 1, 1], counts), "town": np.repeat(list("ababc"), counts)})
    forest = make(Regressor, device, 200, bootstrap=False).fit(X, np.repeat([0, 1, 9, 9, 9], counts))
    new = pd.DataFrame({"side": 0, "town": ["a", "b", "c", "never seen", None]})
    assert forest.predict(new) == pytest.approx([0, 1] + [1 - n_a / 80] * 3, abs=0.08)


@pytest.mark.parametrize("kind", FORESTS)
def test_rows_never_out_of_bag(device, kind):
    X, y = table(kind)
    with pytest.warns(UserWarning, match="do not have OOB scores"):
        forest = make(kind, device, 3, oob_score=True).fit(X, y)
    never = np.all([np.isin(np.arange(len(y)), rows) for rows in forest.estimators_samples_], axis=0)
    if kind is Classifier:
        assert_array_equal(np.isnan(forest.oob_decision_function_).all(axis=1), never)
        expected = np.mean(forest.oob_decision_function_[~never].argmax(axis=1) == y[~never])
    else:
        assert_array_equal(np.isnan(forest.oob_prediction_), never)
        expected = 1 - np.nanmean((forest.oob_prediction_ - y) ** 2) / y[~never].var()
    assert never.any()
    assert forest.oob_score_ == pytest.approx(expected)


def test_balanced_weights_raise_the_recall_of_rare_positives(device):
    n_rows = 10_000
    X, y = make_classification(n_rows + 10_000, 20, n_informative=6, weights=[0.98], flip_y=0, random_state=0)
    positives, X, y = X[n_rows:][y[n_rows:] == 1], X[:n_rows], y[:n_rows]
    balanced = make(Classifier, device, 100, class_weight="balanced", oob_score=True).fit(X, y)
    plain, thinned = (make(Classifier, "cpu", 30, max_samples=draws).fit(X, y) for draws in (None, "balanced"))
    recalls = [forest.predict(positives).mean() for forest in (plain, balanced, thinned)]
    assert recalls[0] + 0.03 < recalls[1] and recalls[2] > 0.6
    assert not np.isnan(balanced.oob_decision_function_).any()


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_the_scale_of_weights_does_not_matter(device, random, kind):
    X, y = table(kind)
    weights = random.uniform(0.1, 1, len(y))
    settings = {"max_samples": 0.8} if kind in FORESTS else {}
    plain, *scaled = (
        make(kind, device, 2, min_impurity_decrease=1e-3, **settings).fit(X, y, weights * scale)
        for scale in (1, 1 / weights.sum(), 1e6, 1e-300)
    )
    assert all(same_trees(plain, other) for other in scaled)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_rows_of_zero_weight_have_no_influence(device, random, kind):
    X, y = table(kind, 300)
    weights = random.uniform(size=300) * (np.arange(300) % 4 == 0)
    keep = weights > 0
    X = pd.DataFrame(X, columns=list("abcde")).assign(town=np.where(keep, random.choice(list("mn"), 300), "a"))
    y = np.where(keep, y, 0 if kind in CLASSIFIERS else 1e300)
    settings = {"n_estimators": 2, "min_samples_leaf": 0.03}
    forest = make(kind, device, **settings).fit(X, y, weights)
    assert_array_equal(outputs(forest, X), outputs(make(kind, **settings).fit(X[keep], y[keep], weights[keep]), X))


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
def test_coin_flips_with_many_levels_score_one_half(device, random):
    X = np.column_stack([random.integers(300, size=1500), random.normal(size=1500)])
    forest = make(Classifier, device, 60, oob_score=True, categorical_features=[0])
    assert forest.fit(X, random.integers(2, size=1500)).oob_score_ == pytest.approx(0.5, abs=0.045)


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
@pytest.mark.parametrize("share", [0.5, 0.2])
def test_coin_flips_with_balanced_weights_score_one_half(device, random, share):
    X, y = random.normal(size=(1500, 4)), random.uniform(size=1500) < share
    forest = make(Classifier, device, 60, oob_score=True, class_weight="balanced").fit(X, y)
    voted = ~np.isnan(forest.oob_decision_function_[:, 0])
    said = forest.oob_decision_function_.argmax(axis=1) == 1
    assert (said[y & voted].mean() + (~said[~y & voted]).mean()) / 2 == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("labels", [[3, 1, 2], ["pear", "apple", "fig"], [True, False, True]])
def test_probability_columns_match_classes(device, labels):
    y, X = np.repeat(labels, [20, 1, 20]), column(np.repeat([0, 1, 2], [20, 1, 20]))
    forest = make(Classifier, device, 30).fit(X, y)
    assert forest.classes_.tolist() == sorted(set(labels))
    assert_array_equal(forest.classes_[forest.predict_proba(X).argmax(axis=1)], y)
    assert forest.predict(X).dtype == y.dtype


@pytest.mark.parametrize("min_samples_leaf", [1, 3])
def test_many_classes_keep_the_model_small(device, random, min_samples_leaf):
    y = np.arange(1350) % 450
    X = random.normal(size=(450, 3))[y] + 1e-4 * random.normal(size=(1350, 3))
    forest = one_tree(Classifier, device, X, y, min_samples_leaf=min_samples_leaf)
    assert forest.score(X, y) > 0.95
    assert len(pickle.dumps(forest)) < 40 * forest.n_nodes_ + 10_000


def test_many_columns(device, random):
    X, y = random.normal(size=(40, 20_000)).astype(np.float32), np.arange(40) % 2
    X[:, -500:] += 6 * y[:, None]
    forest = make(Classifier, device, 7).fit(X[:30], y[:30])
    assert forest.score(X[30:], y[30:]) == 1


def test_frames_are_matched_by_name_and_value(device, random):
    X = pd.DataFrame({"x": random.normal(size=90), "z": 5.0, "town": pd.Categorical(list("abc") * 30)})
    forest = make(Regressor, device).fit(X, X.x + X.town.cat.codes)
    expected = forest.predict(X)
    assert_array_equal(forest.predict(X[["town", "z", "x"]]), expected)
    assert_array_equal(forest.predict(X.assign(town=X.town.cat.set_categories(list("zcab")))), expected)
    with pytest.raises(ValueError, match="feature names"):
        forest.predict(X.rename(columns={"x": "w"}))


@pytest.mark.parametrize("kind", FORESTS)
def test_predictions_have_the_same_bits_in_any_batch_or_thread(device, kind):
    forest = make(kind, device, 12, min_samples_leaf=3, n_jobs=3).fit(*table(kind))
    X, _ = table(kind, 5000, seed=1)
    expected = outputs(forest, X)
    assert_array_equal(np.concatenate([outputs(forest, part) for part in np.split(X, [1, 3, 40, 300])]), expected)
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(lambda _: outputs(forest, X), range(6)):
            assert_array_equal(result, expected)


def test_memory_stays_flat(device):
    X, y = table(n_rows=sized(device, 2000, 100))
    forest = make(Classifier, device, 2)

    def used_after(n_loops):
        for _ in range(n_loops):
            forest.fit(X, y).predict(X)
        gc.collect()
        on_device = 0
        if device == "cuda":
            import cupy

            on_device = cupy.get_default_memory_pool().used_bytes()
        return tracemalloc.get_traced_memory()[0], on_device

    used_after(1)
    tracemalloc.start()
    try:
        (host, on_device), (later_host, later_on_device) = used_after(5), used_after(sized(device, 200, 40))
    finally:
        tracemalloc.stop()
    # Numba's look-ups slowly fill Python's cache of attribute names, which holds at most 250 kB.
    assert later_host < host + 300_000
    assert later_on_device <= on_device


def test_fit_on_cuda_and_load_where_there_is_no_gpu(machine, tmp_path):
    X, y = table()
    forest = make(Classifier, "cuda").fit(X, y)
    expected, pickled = forest.predict_proba(X), pickle.dumps(forest)
    forest.save(tmp_path / "model")
    machine.n_devices = 0
    for twin in (load(tmp_path / "model"), pickle.loads(pickled)):
        with pytest.warns(UserWarning, match="Predicting on the CPU"):
            assert_array_equal(twin.predict_proba(X), expected)
        with pytest.raises(RuntimeError, match="Cannot use device='cuda'"):
            twin.fit(X, y)
