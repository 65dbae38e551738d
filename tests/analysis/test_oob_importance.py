"""Permutation importance, against a version that shuffles each column and predicts with each tree."""

import pickle

import numpy as np
import pandas as pd
import polars
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.exceptions import NotFittedError

import gpuforest
from gpuforest import RandomForestClassifier, RandomForestRegressor
from gpuforest._analysis.oob_importance import SHOWN_CLASSES, SHOWN_FEATURES
from gpuforest_kernels.cpu import importance as on_cpu
from tests.reference.draws import draw, tree_key
from tests.support.problems import ESTIMATORS, FORESTS, make, sized, table

FIELDS = ("mean", "std_error", "relative", "per_class", "local")


def naive(forest, X, y, weights=None):
    """The result's fields, from a (trees, rows, features, outputs) array of rises."""
    truth, classifies = y.reshape(len(y), -1), hasattr(forest, "classes_")
    kept = np.arange(len(y)) if weights is None else np.flatnonzero(weights)
    rises = np.full((len(forest), *X.shape, truth.shape[1]), np.nan)
    for number, (tree, drawn) in enumerate(zip(forest, forest.estimators_samples_, strict=True)):
        key = tree_key(forest._fitted.bootstraps[0].seed, number, 16)
        cycle = kept[sorted(np.flatnonzero(~np.isin(kept, drawn)).tolist(), key=lambda row: draw(key, row) >> 30)]
        if len(cycle):
            # The first table is left as it is.
            tables = np.tile(X[cycle], (1 + X.shape[1], 1, 1))
            for feature in range(X.shape[1]):
                tables[1 + feature, :, feature] = np.roll(X[cycle, feature], -1)
            guess = tree.predict(np.concatenate(tables)).reshape(len(tables), len(cycle), -1)
            errors = 1.0 * (guess != truth[cycle]) if classifies else (guess - truth[cycle]) ** 2
            rises[number, cycle] = (errors[1:] - errors[0]).swapaxes(0, 1)
    rises = np.ma.masked_invalid(rises)
    by_tree = np.ma.compress_rows(rises.mean(axis=(1, 3))).data
    by_tree = np.reshape(by_tree, (-1, X.shape[1]))
    expected = {"mean": by_tree.mean(axis=0), "local": rises.mean(axis=(0, 3)).filled(np.nan)}
    spread = by_tree.std(axis=0, ddof=1) if len(by_tree) > 1 else np.full(X.shape[1], np.nan)
    expected["std_error"] = spread / len(by_tree) ** 0.5
    if classifies:
        expected["per_class"] = [
            rises[..., output][:, column == label].mean(axis=(0, 1)).filled(np.nan)
            for output, column in enumerate(truth.T)
            for label in np.unique(column)
        ]
    return expected


def check(forest, X, y, weights=None):
    result, device = forest.oob_importance(X, y, local=True), forest.device
    for name, expected in naive(forest.set_params(device="cpu"), X, y, weights).items():
        np.testing.assert_allclose(getattr(result, name), expected, rtol=1e-9, atol=1e-11, err_msg=name)
    forest.set_params(device=device)
    return result


def fitted(kind, device, X, y, n_estimators=4, sample_weight=None, **parameters):
    """Grown on the CPU, where it is quick and the trees are the same."""
    return make(kind, "cpu", n_estimators, **parameters).fit(X, y, sample_weight).set_params(device=device)


def assert_same(one, other, exactly=True):
    for name in FIELDS:
        a, b = getattr(one, name), getattr(other, name)
        if exactly or a is None:
            np.testing.assert_array_equal(a, b, err_msg=name)
        else:
            np.testing.assert_allclose(a, b, rtol=0, atol=1e-12 * np.nanmax(np.abs(b)), err_msg=name)


def awkward(kind, n_rows, n_levels, holes, n_outputs=1, seed=0):
    """Column 1 needs fine thresholds, 2 is for levels, 3 can stand in for 0, and 5 is constant."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 6))
    X[:, 2], X[:, 3], X[:, 5] = random.integers(0, n_levels, n_rows), X[:, 0] + 0.3 * X[:, 3], 7
    y = (X[:, 0] + X[:, 1] + X[:, 2] % 3)[:, None] + random.normal(size=(n_rows, n_outputs))
    X[:, 1] = np.where(X[:, 1] > -1, 1 + 1e-9 * X[:, 1], X[:, 1])
    X[random.random(X.shape) < holes] = np.nan
    y = np.digitize(y, [0, 2]) if "Classifier" in kind.__name__ else y
    return X, (y[:, 0] if n_outputs == 1 else y)


def launch_every_kernel():
    X, y = table(n_rows=30)
    fitted(RandomForestClassifier, "cuda", X, y, 1).oob_importance(X, y)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_it_equals_shuffling_and_predicting(kind, device):
    X, y = table(kind, sized(device, 1500, 400))
    result = check(fitted(kind, device, X, y, bootstrap=True), X, y)
    assert result.mean.argsort()[-2:].tolist() == [1, 0]
    np.testing.assert_allclose(result.relative, result.mean.clip(0) / result.mean.clip(0).sum())


@pytest.mark.parametrize("kind", FORESTS)
@pytest.mark.parametrize(
    ("n_levels", "holes", "n_outputs", "parameters"),
    [
        (5, 0, 1, {}),
        (5, 0.2, 1, {"min_samples_leaf": 4}),
        (5, 0.2, 3, {"categorical_features": [2]}),
        (60, 0.1, 1, {"categorical_features": [2]}),
        (5, 0, 1, {"max_surrogates": 2}),
        (5, 0.3, 1, {"max_surrogates": 5}),
        (60, 0.3, 2, {"categorical_features": [2], "max_surrogates": 2, "max_depth": 6}),
    ],
)
def test_every_kind_of_split_and_leaf(kind, device, n_levels, holes, n_outputs, parameters):
    X, y = awkward(kind, sized(device, 900, 300), n_levels, holes, n_outputs)
    forest = fitted(kind, device, X, y, 3, **parameters)
    assert 1 in forest._fitted.trees.fine_features
    check(forest, X, y)


@settings(max_examples=40)
@given(
    kind=st.sampled_from(ESTIMATORS),
    n_rows=st.integers(12, 800),
    n_levels=st.sampled_from([2, 30, 31, 90]),
    holes=st.sampled_from([0, 0.05, 0.6]),
    n_outputs=st.integers(1, 3),
    parameters=st.fixed_dictionaries(
        {
            "random_state": st.integers(0, 1000),
            "categorical_features": st.sampled_from([None, [2]]),
            "max_surrogates": st.integers(0, 3),
            "max_depth": st.sampled_from([None, 1, 4]),
            "max_samples": st.sampled_from([None, 0.3]),
        }
    ),
)
def test_any_small_forest(kind, n_rows, n_levels, holes, n_outputs, parameters):
    X, y = awkward(kind, n_rows, n_levels, holes, n_outputs, parameters["random_state"])
    check(fitted(kind, "cpu", X, y, 2, bootstrap=True, **parameters), X, y)


@pytest.mark.parametrize("n_features", [64, 65, 200])
def test_wide_tables_whose_paths_repeat_features(device, n_features):
    """On a GPU, features that lie 64 apart share a bit."""
    X = np.random.default_rng(0).normal(size=(150, n_features))
    y = X[:, ::64].sum(axis=1) + X[:, 63]
    check(fitted(RandomForestRegressor, device, X, y, 2), X, y)


def test_a_feature_used_only_as_a_surrogate_counts(device):
    x = np.random.default_rng(0).normal(size=300)
    X, y = np.column_stack([x, x + np.random.default_rng(1).normal(size=300)]), x > 0
    X[::8, 0] = np.nan
    parameters = {"max_depth": 1, "max_features": None}
    assert fitted(RandomForestClassifier, device, X, y, **parameters).oob_importance(X, y).mean[1] == 0
    forest = fitted(RandomForestClassifier, device, X, y, max_surrogates=1, **parameters)
    assert forest.feature_importances_[1] == 0 < check(forest, X, y).mean[1]


def test_a_label_that_copies_a_column_has_the_known_importance():
    X = np.random.default_rng(0).integers(0, 4, (2000, 3))
    result = fitted(RandomForestClassifier, "cpu", X, X[:, 1], 50, max_features=None).oob_importance(X, X[:, 1])
    np.testing.assert_allclose(result.mean, [0, 0.75, 0], atol=0.01)
    np.testing.assert_allclose(result.per_class[:, 1], 0.75, atol=0.03)
    # Each tree's 736 rows are all but independent trials.
    assert result.std_error[1] == pytest.approx((0.75 * 0.25 / 736 / 50) ** 0.5, rel=0.3)
    assert result.local is None


@pytest.mark.parametrize("kind", FORESTS)
def test_threads_and_tasks_change_nothing(kind, monkeypatch):
    X, y = table(kind, 1000)
    forest = fitted(kind, "cpu", X, y, 11)
    whole = forest.oob_importance(X, y, local=True)
    monkeypatch.setattr(on_cpu, "TASK_PAIRS", 2000)
    monkeypatch.setattr(on_cpu, "BLOCK_KEYS", 100)
    in_parts = forest.set_params(n_jobs=3).oob_importance(X, y, local=True)
    assert_same(in_parts, whole, exactly=kind is RandomForestClassifier)
    np.testing.assert_array_equal(in_parts.mean, whole.mean)


@pytest.mark.parametrize("kind", FORESTS)
def test_a_gpu_gives_the_same_from_either_memory_and_in_any_batches(kind, cuda, monkeypatch):
    from gpuforest_kernels.cuda import importance, transfer

    X, y = awkward(kind, 400, 5, 0.1, 2)
    weights = np.arange(400) % 5
    forest = fitted(kind, "cpu", X, y, 5, weights)
    expected, exactly = forest.oob_importance(X, y, local=True), kind is RandomForestClassifier
    assert_same(forest.oob_importance(cuda.asarray(X), cuda.asarray(y), local=True), expected)
    assert_same(forest.set_params(device="cuda").oob_importance(X, y, local=True), expected, exactly)
    monkeypatch.setattr(importance, "_scratch_bytes", lambda wanted: wanted // 2)
    monkeypatch.setattr(transfer, "BLOCK_BYTES", 512)
    monkeypatch.setattr(on_cpu, "permutation_rises", None)
    assert_same(forest.oob_importance(X, y, local=True), expected, exactly)
    held = forest.set_params(device="auto").oob_importance(cuda.asarray(X), cuda.asarray(y), local=True)
    assert_same(held, expected, exactly)


@pytest.mark.parametrize("kind", FORESTS)
def test_rows_of_zero_weight_take_no_part(kind, device):
    X, y = table(kind, 200)
    weights = np.arange(200) % 4
    result = check(fitted(kind, device, X, y, 12, weights), X, y, weights)
    assert np.isnan(result.local[weights == 0]).all()
    X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
    without = fitted(kind, device, X, y, 12, weights).oob_importance(X, y)
    np.testing.assert_allclose(result.mean, without.mean, rtol=1e-12)


def test_class_weights_and_a_class_that_is_never_out_of_bag(device):
    X, y = table(n_rows=200)
    forest = fitted(RandomForestClassifier, device, X, y, class_weight={0: 0, 1: 1, 2: 5})
    result = check(forest, X, y, y > 0)
    assert np.isnan(result.per_class).all(axis=1).tolist() == [True, False, False]


def test_trees_that_left_out_no_row_are_not_counted(device):
    X, y = np.array([[0.0], [1], [2], [3]]), np.array([0.0, 1, 4, 9])
    forest = fitted(RandomForestRegressor, device, X, y, 40)
    assert {len(set(drawn)) for drawn in forest.estimators_samples_} >= {2, 3, 4}
    assert check(forest, X, y).mean[0] != 0


def test_one_tree_has_no_standard_error(device):
    X, y = table()
    forest = fitted(RandomForestClassifier, device, X, y, 1)
    result = check(forest, X, y)
    assert np.isnan(result.std_error).all() and np.isfinite(result.mean).all()
    assert np.isnan(result.local[:, 0]).sum() == len(set(forest.estimators_samples_[0]))


@pytest.mark.parametrize("kind", FORESTS)
def test_trees_without_splits_give_zeros(kind, device):
    X, y = table(kind)[0], np.ones(120)
    result = check(fitted(kind, device, X, y), X, y)
    assert not (result.mean.any() or result.std_error.any() or result.relative.any())


@pytest.mark.parametrize("exponent", [-700, -300, 300, 700])
def test_the_scale_of_y_only_scales_the_result(device, exponent):
    X, y = table(RandomForestRegressor)
    plain, scaled = (
        fitted(RandomForestRegressor, device, X, each).oob_importance(X, each, local=True)
        for each in (y, np.ldexp(y, exponent))
    )
    np.testing.assert_allclose(scaled.relative, plain.relative, rtol=1e-12)
    for name in ("mean", "std_error", "local") if abs(exponent) == 300 else ():
        np.testing.assert_allclose(np.ldexp(getattr(scaled, name), -2 * exponent), getattr(plain, name), atol=1e-12)
    assert repr(scaled).splitlines()[2].startswith("feature_0")


def test_a_small_step_on_a_large_offset_keeps_its_precision(device):
    X = np.random.default_rng(0).integers(0, 2, (200, 2)).astype(float)
    near, far = (
        fitted(RandomForestRegressor, device, X, y).oob_importance(X, y).mean for y in (X[:, 0], 1e9 + X[:, 0])
    )
    np.testing.assert_allclose(far, near, rtol=1e-6)


def test_tables_as_users_hold_them(tmp_path):
    X, y = awkward(RandomForestClassifier, 300, 4, 0.1)
    labels = np.array(["low", "middle", "high"])[y]
    frame = pd.DataFrame(X, columns=list("abcdef"))
    frame["c"] = frame["c"].map(dict(enumerate("pqrs")))
    expected = check(fitted(RandomForestClassifier, "cpu", X, labels, categorical_features=[2]), X, labels)
    forest = fitted(RandomForestClassifier, "cpu", frame, labels)
    forest.save(tmp_path / "model.forest")
    for each in (forest, gpuforest.load(tmp_path / "model.forest"), pickle.loads(pickle.dumps(forest))):
        for held in (frame, frame.iloc[:, ::-1], polars.from_pandas(frame)):
            result = each.oob_importance(held, labels.tolist(), local=True)
            assert_same(result, expected)
    assert result.names.tolist() == list("abcdef") and result.classes.tolist() == ["high", "low", "middle"]


def test_sparse_and_other_arrays(device):
    X, y = table()
    X = np.rint(X * 2).clip(0)
    forest = fitted(RandomForestClassifier, device, X, y)
    expected = check(forest, X, y)
    for held in (scipy.sparse.csr_array(X), scipy.sparse.csc_matrix(X), X.tolist(), X.astype(np.int8, order="F")):
        assert_same(forest.oob_importance(held, y, local=True), expected)


def test_a_warm_start_gives_what_one_fit_does():
    X, y = table()
    grown = fitted(RandomForestClassifier, "cpu", X, y, 2, warm_start=True).set_params(n_estimators=4).fit(X, y)
    assert_same(grown.oob_importance(X, y), fitted(RandomForestClassifier, "cpu", X, y).oob_importance(X, y))
    with pytest.raises(ValueError, match="same rows"):
        grown.set_params(n_estimators=5).fit(X[1:], y[1:]).oob_importance(X, y)


def test_bad_input_is_refused(device):
    X, y = table()
    forest = fitted(RandomForestClassifier, device, X, y)
    for rows, targets, message in [
        (X[::-1], y, "fitted on, in the same order"),
        (X[1:], y[1:], "120 training rows"),
        (X, y[::-1], "the y that"),
        (X[:, 1:], y, "4 features"),
    ]:
        with pytest.raises(ValueError, match=message):
            forest.oob_importance(rows, targets)
    with pytest.raises(TypeError, match="local must be"):
        forest.oob_importance(X, y, local="no")
    with pytest.raises(ValueError, match="n_jobs"):
        forest.set_params(n_jobs=0).oob_importance(X, y)
    with pytest.raises(ValueError, match="bootstrap=True"):
        fitted(RandomForestClassifier, device, X, y, bootstrap=False).oob_importance(X, y)
    with pytest.raises(ValueError, match="every tree drew every row"):
        fitted(RandomForestClassifier, device, X[:1], y[:1]).oob_importance(X[:1], y[:1])
    with pytest.raises(NotFittedError):
        RandomForestClassifier().oob_importance(X, y)


def test_it_prints_the_top_features_in_order():
    X, y = table(n_rows=400, n_features=SHOWN_FEATURES + 5)
    frame = pd.DataFrame(X[:, ::-1], columns=[f"<x{number}>" for number in range(X.shape[1])][::-1])
    result = fitted(RandomForestClassifier, "cpu", frame, y, 20).oob_importance(frame, y)
    _, header, *rows, note = repr(result).splitlines()
    assert header.endswith("class 2") and note == "The top 20 of 25 features."
    assert [row.split()[0] for row in rows] == result.names[np.argsort(-result.mean)[:SHOWN_FEATURES]].tolist()
    assert rows[0].split()[:2] == ["<x0>", f"{result.mean[-1]:.4f}"]
    assert "&lt;x0&gt;" in result._repr_html_() and "<x0>" not in result._repr_html_()


def test_classes_are_named_by_output_and_many_are_not_printed():
    X, y = table()
    y = np.column_stack([y, np.arange(120) % SHOWN_CLASSES])
    result = fitted(RandomForestClassifier, "cpu", X, y).oob_importance(X, y)
    assert result.classes[2:4].tolist() == [(0, 2), (1, 0)] and result.per_class.shape == (3 + SHOWN_CLASSES, 5)
    assert "class" not in repr(result) and "top" not in repr(result)
