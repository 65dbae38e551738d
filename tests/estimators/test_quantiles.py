"""Quantile forests against a plain NumPy version, and their intervals against new rows."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import check_estimator

import gpuforest
from gpuforest import ExtraTreesQuantileRegressor, RandomForestQuantileRegressor, RandomForestRegressor, export, load
from gpuforest._quantiles import intervals, leaf_targets, predicting
from tests.support.memory import peak_bytes
from tests.support.problems import make, same_trees, table

Quantiles = RandomForestQuantileRegressor
LEVELS = [0.0, 0.07, 0.5, 0.33, 0.9, 1.0]
X, Y = table(Quantiles, 150)
NEW = table(Quantiles, 25, seed=1)[0]


def plain_quantiles(forest, X, y, new, levels, weights=None, out_of_bag=False):
    """Meinshausen's weights, row by row. `weights` are those of a fit without a bootstrap."""
    bags = np.array([np.bincount(rows, minlength=len(X)) for rows in forest.estimators_samples_])
    bags, leaves, order, result = bags if weights is None else bags * weights, forest.apply(X).T, np.argsort(y), []
    for row, reached in enumerate(forest.apply(new)):
        mates = (bags * (leaves == reached[:, None]))[bags[:, row] == 0 if out_of_bag else slice(None)]
        if not len(mates):
            result.append(np.full(len(levels), np.nan))
            continue
        masses = (mates / mates.sum(axis=1, keepdims=True)).mean(axis=0)[order]
        values, shares = y[order][masses > 0], masses[masses > 0].cumsum()
        readings = np.linspace(0, 1, sum(len(np.unique(y[own > 0])) for own in mates))
        result.append(np.quantile(values[np.searchsorted(shares, readings - 1e-12)], levels))
    return np.array(result)


def launch_every_kernel():
    make(Quantiles, "cuda", 3).fit(X, Y)


@pytest.mark.parametrize(
    "settings",
    [{}, {"min_samples_leaf": 7}, {"max_leaf_nodes": 5, "max_samples": 0.5}, {"n_estimators": 37, "max_depth": 3}],
)
@pytest.mark.parametrize("y", [Y, np.round(Y)], ids=["distinct", "tied"])
def test_quantiles_are_those_of_the_full_weights(settings, y):
    forest = make(Quantiles, **settings).fit(X, y)
    assert_allclose(forest.predict(NEW, LEVELS), plain_quantiles(forest, X, y, NEW, LEVELS), atol=1e-12)
    expected = plain_quantiles(forest, X, y, X, LEVELS, out_of_bag=True)
    assert_allclose(forest.predict(X, LEVELS, oob_score=True), expected, atol=1e-12)


def test_leaves_too_long_for_buckets_give_the_same():
    X, y = table(Quantiles, 3000)
    forest = make(Quantiles, max_depth=1).fit(X, y)
    assert_allclose(forest.predict(NEW, LEVELS), plain_quantiles(forest, X, y, NEW, LEVELS), atol=1e-12)


@pytest.mark.parametrize("method", ["linear", "lower", "higher", "midpoint", "nearest"])
def test_full_trees_give_numpys_quantiles_of_their_predictions(method):
    forest = make(Quantiles, n_estimators=12).fit(X, Y)
    by_tree, levels = [tree.predict(NEW) for tree in forest], [0.0, 0.07, 0.33, 0.9, 1.0]
    assert_allclose(forest.predict(NEW, levels, method), np.quantile(by_tree, levels, axis=0, method=method).T)


def test_weights_count_and_rows_of_none_are_not_kept():
    weights, y = np.arange(len(X)) % 4, np.where(np.arange(len(X)) % 4, Y, 1e6)
    forest = make(ExtraTreesQuantileRegressor, min_samples_leaf=5).fit(X, y, weights)
    assert_allclose(forest.predict(NEW, LEVELS), plain_quantiles(forest, X, y, NEW, LEVELS, weights), atol=1e-12)
    forest = make(Quantiles, n_estimators=6).fit(X, y, weights, groups=np.arange(len(X)) // 3)
    assert forest._fitted.leaf_targets[0]["values"].max() < 1e6
    assert_array_equal(forest.predict(X, 0.3, oob_score=True)[weights == 0], forest.predict(X[weights == 0], 0.3))


@pytest.mark.parametrize("settings", [{"n_estimators": 35}, {"min_samples_leaf": 6, "max_surrogates": 1}])
def test_devices_agree(cuda, settings):
    holed, y = np.where(np.arange(X.size).reshape(X.shape) % 7, X, np.nan)[:60], np.column_stack([Y, np.round(Y)])[:60]
    on_cpu, on_gpu = (make(Quantiles, device, **settings).fit(holed, y) for device in ("cpu", "cuda"))
    for ask in (lambda f: f.predict(holed, [0.1, 0.6], oob_score=True), lambda f: f.predict_interval(NEW[:6], 0.8)):
        assert_array_equal(ask(on_gpu), ask(on_cpu))
    assert_array_equal(on_gpu.predict(cuda.asarray(NEW[:6]), LEVELS).get(), on_cpu.predict(NEW[:6], LEVELS))


def test_threads_chunks_and_containers_change_nothing(monkeypatch):
    forest = make(Quantiles, n_estimators=9, min_samples_leaf=2).fit(X, Y)
    expected = forest.predict(X, LEVELS, oob_score=True), forest.predict_interval(X)
    monkeypatch.setattr(predicting, "CHUNK_CELLS", 500)
    monkeypatch.setattr(leaf_targets, "SPAN_PAIRS", 400)
    for hold in (pd.DataFrame, scipy.sparse.csr_array):
        forest.set_params(n_jobs=2).fit(hold(X), pd.Series(Y))
        assert_array_equal(forest.predict(hold(X), LEVELS, oob_score=True), expected[0])
        assert_array_equal(forest.predict_interval(hold(X)), expected[1])


def test_raw_frames_are_read():
    frame = pd.DataFrame({"shop": [f"s{row % 40}" for row in range(150)], "size": np.where(Y > 2, np.nan, X[:, 0])})
    forest = make(Quantiles, min_samples_leaf=3).fit(frame, Y)
    assert_allclose(forest.predict(frame[:20], LEVELS), plain_quantiles(forest, frame, Y, frame[:20], LEVELS))


def test_shapes_and_defaults_follow_quantile_forest():
    forest = make(Quantiles).fit(X, Y)
    assert forest.predict(NEW).shape == forest.predict(NEW, [0.5]).shape == (25,)
    assert_array_equal(forest.predict(NEW), forest.predict(NEW, np.array([0.1, 0.5]))[:, 1])
    assert_array_equal(forest.predict(NEW, "mean"), make(RandomForestRegressor).fit(X, Y).predict(NEW))
    assert forest.score(X, Y) == pytest.approx(forest.evaluate(X, Y).r2) != forest.score(X, Y, quantiles=0.9)
    assert forest.set_params(default_quantiles=[0.1, 0.9]).predict(NEW[:1]).shape == (1, 2)
    out = np.empty((25, 2, 3), np.float32)
    assert forest.fit(X, np.column_stack([Y, -Y])).predict(NEW, [0, 0.5, 1], out=out) is out
    assert_array_equal(out[:, 0, 0], -out[:, 1, 2])
    assert forest.predict(NEW, 0.5).shape == (25, 2) and forest.predict_interval(NEW).shape == (25, 2, 2)


@pytest.mark.parametrize("scale", [2.0**-1000, 2.0**1020])
def test_the_scale_of_y_does_not_matter(scale):
    plain, scaled = (make(Quantiles, n_estimators=9).fit(X, Y * each) for each in (1, scale))
    assert_array_equal(scaled.predict(NEW, LEVELS), plain.predict(NEW, LEVELS) * scale)
    assert_array_equal(scaled.predict_interval(NEW), plain.predict_interval(NEW) * scale)


def test_constant_targets_and_a_single_row():
    assert_array_equal(make(Quantiles).fit(X, np.full(150, 3.0)).predict_interval(NEW), 3)
    forest = make(Quantiles).fit(X[:1], Y[:1])
    assert_array_equal(forest.predict(NEW, LEVELS), Y[0])
    with pytest.raises(ValueError, match="needs out-of-bag errors"):
        forest.predict_interval(NEW)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        *((lambda f, bad=bad: f.predict(NEW, bad), "Quantiles must") for bad in (95, [], np.nan, "median", [[0.5]])),
        *((lambda f, bad=bad: f.predict_interval(NEW, bad), "coverage must") for bad in (90, 0, "0.9")),
        (lambda f: f.predict(NEW, 0.5, "cubic"), "interpolation must"),
        (lambda f: f.predict(X[::-1], oob_score=True), "same order"),
        (lambda f: f.predict(X, "mean", oob_score=True), "oob_prediction_"),
        (lambda f: f.set_params(max_samples_leaf=1).fit(X, Y), "keeps all its targets"),
        (lambda f: f.set_params(default_quantiles=2).fit(X, Y), "default_quantiles"),
        (lambda f: f.set_params(bootstrap=False).fit(X, Y).predict_interval(NEW), "bootstrap=True"),
        *((to, "cannot express quantiles") for to in (export.to_sklearn, export.to_onnx, export.to_treelite)),
        (export.to_shap, "cannot express quantiles"),
    ],
)
def test_bad_requests_are_refused(ask, message):
    with pytest.raises(ValueError, match=message):
        ask(make(Quantiles).fit(X, Y))


def test_dask_refuses_quantile_forests():
    forest = make(Quantiles).fit(X, Y)
    for call in (lambda: gpuforest.dask.predict(forest, X), lambda: gpuforest.dask.fit(forest, X, Y)):
        with pytest.raises(TypeError, match="quantile forests"):
            call()


def test_files_and_pickles_carry_quantiles_and_a_tree_alone_holds_no_targets(tmp_path):
    forest = make(Quantiles, min_samples_leaf=4, default_quantiles=LEVELS).fit(X, Y)
    forest.save(tmp_path / "forest")
    for copy in (load(tmp_path / "forest"), pickle.loads(pickle.dumps(forest))):
        assert_array_equal(copy.predict(X, oob_score=True), forest.predict(X, oob_score=True))
        assert_array_equal(copy.predict_interval(NEW), forest.predict_interval(NEW))
    assert np.sort(Y)[70:72].tobytes() in pickle.dumps(forest)
    assert np.sort(Y)[70:72].tobytes() not in pickle.dumps(forest[0])
    assert_array_equal(pickle.loads(pickle.dumps(forest[0])).predict(NEW), forest[0].predict(NEW))


@pytest.mark.parametrize("field", ["values", "sizes", "ranks", "weights"])
def test_a_file_with_cut_targets_is_refused(field, tmp_path):
    forest = make(Quantiles, min_samples_leaf=4, n_estimators=20).fit(X, Y)
    (targets,) = forest._fitted.leaf_targets
    forest._fitted = replace(forest._fitted, leaf_targets=[targets | {field: targets[field][:-1]}])
    forest.save(tmp_path / "forest")
    with pytest.raises(ValueError, match="targets are not valid"):
        load(tmp_path / "forest")


def test_warm_starts():
    whole = make(Quantiles, n_estimators=9, min_samples_leaf=3).fit(X, Y)
    forest = make(Quantiles, min_samples_leaf=3, warm_start=True).fit(X, Y).set_params(n_estimators=9).fit(X, Y)
    assert same_trees(forest, whole)
    assert_array_equal(forest.predict_interval(NEW), whole.predict_interval(NEW))
    forest.set_params(n_estimators=18).fit(X, Y + 100)
    low, high = forest.predict(NEW, [0.0, 0.9]).T
    assert_array_equal(low, whole.predict(NEW, 0.0))
    assert high.min() > 90
    for each in (forest, whole.set_params(warm_start=True, n_estimators=10).fit(X[::-1], Y)):
        with pytest.raises(ValueError, match="same rows"):
            each.predict_interval(NEW)


def test_memory_does_not_grow_with_rows_times_trees(monkeypatch):
    forest, many = make(Quantiles, n_estimators=50).fit(X, Y), np.tile(NEW, (800, 1))
    monkeypatch.setattr(predicting, "CHUNK_CELLS", 1 << 15)
    assert peak_bytes(lambda: forest.predict(many)) < len(many) * 50


def coverages(forest, X, y, coverage=0.9):
    """Of all rows, and of each fifth by predicted value."""
    low, high = forest.predict_interval(X, coverage).T
    covered = (low <= y) & (y <= high)
    return covered.mean(), [part.mean() for part in np.array_split(covered[np.argsort(forest.predict(X))], 5)]


def test_intervals_follow_noise_that_grows(monkeypatch):
    monkeypatch.setattr(intervals, "ENOUGH_ROWS", 3000)
    random = np.random.default_rng(0)
    X = random.uniform(0, 10, (9000, 3))
    y = X[:, 0] * (1 + random.normal(size=9000) / 3)
    forest = make(Quantiles, n_estimators=100).fit(X[:4000], y[:4000])
    overall, fifths = coverages(forest, X[4000:], y[4000:])
    assert 0.88 < overall < 0.92 and min(fifths) > 0.84
    assert 0.47 < coverages(forest, X[4000:], y[4000:], 0.5)[0] < 0.55
    narrow, wide = forest.predict_interval(X, 0.5), forest.predict_interval(X, 0.95)
    assert (wide[:, 0] <= narrow[:, 0]).all() and (narrow[:, 1] <= wide[:, 1]).all()
    assert np.diff(wide)[X[:, 0] > 8].mean() > 3 * np.diff(wide)[X[:, 0] < 2].mean()


@pytest.mark.parametrize("n_trees", [50, 10])
def test_intervals_cover_the_largest_of_skewed_targets_and_stay_narrow_on_the_smallest(n_trees):
    random = np.random.default_rng(0)
    X = random.random((6000, 3))
    y = np.exp(12 * X[:, 0] + random.normal(size=6000) / 2)
    forest = make(Quantiles, n_estimators=n_trees).fit(X[:2000], y[:2000])
    assert min(coverages(forest, X[2000:], y[2000:])[1]) > 0.84
    assert np.median(np.diff(forest.predict_interval(X[X[:, 0] < 0.2]))) < np.median(y) / 2


def test_few_trees_give_intervals_little_wider_than_many():
    X, y = table(Quantiles, 1000)
    few, many = (np.diff(make(Quantiles, n_estimators=n).fit(X, y).predict_interval(NEW)).mean() for n in (10, 60))
    assert few < 1.7 * many


def test_intervals_hold_on_house_prices(data_folder):
    houses = pd.read_parquet(data_folder / "california_housing.parquet").sample(10_000, random_state=0)
    y = houses.pop("target").to_numpy()
    overall, fifths = coverages(make(Quantiles, n_estimators=100).fit(houses[:5000], y[:5000]), houses[5000:], y[5000:])
    assert 0.88 < overall < 0.92 and min(fifths) > 0.84


@pytest.mark.filterwarnings("ignore")
def test_check_estimator():
    results = check_estimator(Quantiles(10, n_jobs=1), on_fail=None)
    failed = {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}
    assert len(results) > 50
    assert {name: error for name, error in failed.items() if "sample_weight_equivalence" not in name} == {}
