"""What is particular to each format, the maps that go with an export, and what is refused."""

import functools
import itertools
import math
import pickle
import subprocess
import sys

import numpy as np
import onnx
import pandas as pd
import pytest
import scipy.sparse
import shap
import sklearn.ensemble
import sklearn.inspection
import sklearn.tree
import treelite
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from gpuforest import RandomForestClassifier, RandomForestRegressor, export, load
from tests.export.test_export import (
    assert_agrees,
    classes,
    customers,
    fitted,
    numbers,
    session_of,
    several,
    with_levels,
)

EXPORTS = [export.to_onnx, export.to_treelite, export.to_shap, export.to_sklearn]
EVERY_EXPORT = pytest.mark.parametrize("to_format", EXPORTS)
FLOAT32_EXPORTS = pytest.mark.parametrize(
    "to_format",
    [
        export.to_sklearn,
        lambda forest: export.to_onnx(forest, dtype=np.float32),
        lambda forest: export.to_treelite(forest, dtype="float32"),
    ],
)
LABELS = {
    "text": np.array(["no", "süß", "yes"]),
    "objects": np.array(["no", "süß", "yes"], object),
    "small integers": np.array([-5, 0, 7], np.int8),
    "large integers": np.array([1, 2**63 + 1, 2**63 + 2], np.uint64),
    "floats": np.array([-1.0, 2.0, 30.0]),
    "booleans": np.array([False, True, True]),
}


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_labels_go_with_the_model(labels):
    X, signal = numbers()
    X = X.astype(np.float32)
    forest = RandomForestClassifier(4, max_depth=4, random_state=0).fit(X, labels[classes(signal, 3)])
    session = session_of(export.to_onnx(forest, dtype=np.float32))
    assert [output.name for output in session.get_outputs()] == ["label", "probabilities"]
    expected = forest.predict(X).tolist()
    assert session.run(["label"], {"X": X})[0].tolist() == export.to_sklearn(forest).predict(X).tolist() == expected
    assert export.read_maps(export.to_treelite(forest))["classes"] == [forest.classes_.tolist()]


def test_labels_that_json_lacks_become_text():
    days = np.array(["2020-01-01", "2021-02-03"], "M8[D]")
    model = export.to_onnx(RandomForestClassifier(1, bootstrap=False).fit([[0], [1]], days))
    assert export.read_maps(model)["classes"] == [["2020-01-01", "2021-02-03"]]
    assert session_of(model).run(["label"], {"X": np.ones((1, 1))})[0].tolist() == ["2021-02-03"]


def test_each_output_keeps_its_own_labels():
    X, signal = numbers()
    X, y = X.astype(np.float32), several(signal)
    y = pd.DataFrame(
        {"a": np.array(["n", "y"])[y[:, 0]], "b": y[:, 1] * 10, "c": np.array(["x", "long", "z"])[y[:, 2]]}
    )
    forest = RandomForestClassifier(4, min_samples_leaf=3, random_state=0).fit(X, y)
    *labels, _ = session_of(export.to_onnx(forest)).run(None, {"X": X.astype(np.float64)})
    assert [each.tolist() for each in labels] == forest.predict(X).T.tolist()
    assert_array_equal(export.to_sklearn(forest).predict(X), forest.predict(X))


def test_onnx_adds_mixed_leaves_in_the_forests_order_for_any_number_of_rows():
    forest, X = fitted("mixed leaves")
    session = session_of(export.to_onnx(forest))
    for rows in (X, X[:1]):
        labels, shares = session.run(None, {"X": rows})
        assert_array_equal(shares, forest.predict_proba(rows))
        assert_array_equal(labels, forest.predict(rows))


@pytest.mark.parametrize("name", ["regression", "several targets"])
def test_onnx_values_have_the_shape_of_predict(name):
    forest, X = fitted(name)
    assert session_of(export.to_onnx(forest)).run(["values"], {"X": X})[0].shape == forest.predict(X).shape


def test_size_does_not_grow_as_nodes_times_classes():
    X, signal = numbers(2000)
    pure, mixed = (
        RandomForestClassifier(2, min_samples_leaf=size, random_state=0).fit(np.nan_to_num(X), classes(signal, 500))
        for size in (1, 5)
    )
    assert export.to_onnx(pure).ByteSize() < 40 * pure.n_nodes_
    assert export.to_onnx(mixed).ByteSize() < 100 * mixed.n_nodes_
    assert len(export.to_treelite(pure).serialize_bytes()) < 120 * pure.n_nodes_


def test_treelite_has_the_forests_nodes():
    forest, X = fitted("levels")
    model = export.to_treelite(forest)
    assert_array_equal(treelite.gtil.predict_leaf(model, export.to_matrix(model, X)), forest.apply(X))
    assert_array_equal(model.get_tree_accessor(1).get_field("data_count"), forest[1].tree_.n_node_samples)
    assert_array_equal(model.get_tree_accessor(1).get_field("sum_hess"), forest[1].tree_.weighted_n_node_samples)


@pytest.mark.parametrize("name", ["class weights", "several targets", "several labels", "extra trees", "deep trees"])
@pytest.mark.filterwarnings("ignore:This .* model reads float32")
def test_scikit_learn_gets_its_own_estimator_with_our_trees(name):
    forest, X = fitted(name)
    X, model = X.astype(np.float32), export.to_sklearn(forest)
    assert type(model) is getattr(sklearn.ensemble, type(forest).__name__)
    assert (model.min_samples_leaf, model.bootstrap) == (forest.min_samples_leaf, forest.bootstrap)
    assert b"gpuforest." not in pickle.dumps(model)
    assert_array_equal(model.apply(X), forest.apply(X))
    assert (model.decision_path(X)[0] != forest.decision_path(X)[0]).nnz == 0
    assert_allclose(model.feature_importances_, forest.feature_importances_, atol=1e-6)
    for field in ("max_depth", "impurity", "n_node_samples", "weighted_n_node_samples", "value"):
        assert_allclose(getattr(model[1].tree_, field), getattr(forest[1].tree_, field), rtol=1e-12)
    assert "feature_0" in sklearn.tree.export_text(model[0])


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
def test_rewritten_trees_keep_their_totals(criterion):
    X, y = with_levels()
    kind, y = (RandomForestRegressor, y + 1e6) if criterion == "squared_error" else (RandomForestClassifier, y > 0)
    forest = kind(1, criterion=criterion, max_depth=5, categorical_features=[3, 4, 5], random_state=0)
    ours, theirs = forest.fit(X.astype(np.float32), y)[0].tree_, export.to_sklearn(forest)[0].tree_
    assert theirs.node_count > ours.node_count
    for field in ("impurity", "weighted_n_node_samples", "value"):
        assert_allclose(getattr(theirs, field)[0], getattr(ours, field)[0], rtol=1e-6)


@pytest.mark.parametrize("name", ["levels", "levels in extra trees", "only gaps matter", "a class for each level"])
def test_trees_that_share_subtrees_keep_the_forests_nodes_and_importances(name):
    forest, X = fitted(name)
    model = export.to_sklearn(forest, max_added_nodes=0)
    matrix = export.to_matrix(model, X)
    assert_array_equal(model.apply(matrix), forest.apply(X))
    assert_allclose(model.feature_importances_, forest.feature_importances_, atol=1e-6)
    for ours, theirs in zip(forest, model, strict=True):
        paths, arrays = theirs.decision_path(matrix), theirs.tree_
        assert (paths[:, : ours.tree_.node_count] != ours.decision_path(X)).nnz == 0

        @functools.cache
        def depth(node, left=tuple(arrays.children_left), right=tuple(arrays.children_right)):
            return 0 if left[node] < 0 else 1 + max(depth(left[node]), depth(right[node]))

        # scikit-learn sizes the buffer of `decision_path` by this.
        assert arrays.max_depth == depth(0)
    assert "feature_" in sklearn.tree.export_text(model[0])


def test_partial_dependence_weighs_shared_subtrees_by_their_rows():
    X, y = with_levels()
    X = np.column_stack([X.astype(np.float32), np.arange(len(X)) == 0])
    forest = RandomForestRegressor(1, max_depth=4, bootstrap=False, categorical_features=[3, 4, 5]).fit(X, y)
    assert forest.feature_importances_[6] == 0 < forest.feature_importances_[3:6].sum()
    result = sklearn.inspection.partial_dependence(export.to_sklearn(forest, max_added_nodes=0), X, [6])
    assert_allclose(result["average"], y.mean(), atol=1e-6)


def test_default_forests_on_many_categorical_columns_can_be_exported():
    X, y = numbers(3000, levels=(12,) * 8)
    forest = RandomForestRegressor(3, categorical_features=list(range(3, 11)), random_state=0).fit(X.astype("f4"), y)
    with pytest.raises(ValueError, match=r"sets of levels.*level_masks=True"):
        export.to_shap(forest, level_masks=False, max_added_nodes=10**6)
    assert_agrees("shap", forest, X)
    with pytest.warns(UserWarning, match="share them") as caught:
        model = export.to_sklearn(forest)
    assert caught[0].filename == __file__
    assert sum(tree.tree_.node_count for tree in model) < 3 * forest.n_nodes_
    assert_allclose(model.predict(export.to_matrix(model, X)), forest.predict(X))


def test_scikit_learn_checks_the_names_of_a_numeric_frame():
    frame = pd.DataFrame({"a": [0, 1, 2, 3], "b": [1.0, 0, 1, 0]})
    forest = RandomForestRegressor(3, random_state=0).fit(frame, [0, 1, 2, 3])
    assert_allclose(export.to_sklearn(forest).predict(frame), forest.predict(frame))
    with pytest.raises(ValueError, match="same order"):
        export.to_sklearn(forest).predict(frame[["b", "a"]])


def test_shap_values_are_those_of_the_same_scikit_learn_forest_even_after_another_explainer():
    X, y = numbers()
    X = X.astype(np.float32)
    forest = RandomForestClassifier(3, max_depth=5, random_state=0).fit(X, y > 0)
    model = export.to_shap(forest)
    shap.TreeExplainer(model, X[:5], model_output="probability")
    expected = shap.TreeExplainer(export.to_sklearn(forest)).shap_values(X[:20])
    assert_allclose(shap.TreeExplainer(model).shap_values(X[:20]), expected, atol=1e-12)


@pytest.mark.parametrize("level_masks", [True, False])
def test_interventional_shap_values_of_categorical_columns_are_the_forests_shapley_values(level_masks):
    forest, X = fitted("levels in extra trees")
    model, row, background, n = export.to_shap(forest, level_masks=level_masks), X[0], X[1:9], X.shape[1]
    expected = np.zeros(n)
    for known in map(np.array, itertools.product([False, True], repeat=n)):
        worth, size = forest.predict(np.where(known, row, background)).mean(), known.sum()
        expected[known] += worth / (n * math.comb(n - 1, max(size - 1, 0)))
        expected[~known] -= worth / (n * math.comb(n - 1, min(size, n - 1)))
    explainer = shap.TreeExplainer(model, export.to_matrix(model, background))
    assert_allclose(explainer.shap_values(export.to_matrix(model, X[:1]))[0], expected, atol=1e-5)


def test_level_masks_keep_the_forests_own_nodes_and_weights():
    forest = customers()[0]
    for tree, masked in zip(forest, export.to_shap(forest, level_masks=True, max_added_nodes=0), strict=True):
        assert_array_equal(masked.node_sample_weight, tree.tree_.weighted_n_node_samples)


@pytest.mark.parametrize("explainer", [shap.TreeExplainer, shap.Explainer])
def test_level_masks_survive_a_pickle(explainer):
    forest, frame = customers()
    model = pickle.loads(pickle.dumps(export.to_shap(forest, level_masks=True)))
    matrix = export.to_matrix(model, frame[:5])
    result = explainer(model)(matrix)
    assert_allclose(result.values.sum(axis=1) + result.base_values, forest.predict_proba(frame[:5]), atol=1e-12)


def test_shaps_expected_value_is_the_training_mean():
    X, y = with_levels()
    forest = RandomForestRegressor(2, max_depth=5, bootstrap=False, categorical_features=[3, 4, 5]).fit(X, y)
    assert_allclose(shap.TreeExplainer(export.to_shap(forest)).expected_value, y.mean())


@EVERY_EXPORT
def test_the_maps_are_enough_to_make_the_matrix_by_hand(to_format):
    forest, frame = customers()
    model = to_format(forest)
    maps = export.read_maps(model)
    plan, _, joined, *_ = maps["columns"]
    assert plan == {"name": "plan", "kind": "text", "levels": ["", "basic", "pro", "tëam"], "origin": 0}
    assert maps["classes"] == [["leaves", "pauses", "stays"]]
    matrix = export.to_matrix(model, frame)
    assert matrix.dtype == maps["dtype"]
    numbered = {level: number for number, level in enumerate(["trial", *plan["levels"]], maps["first_level"] - 1)}
    assert_array_equal(matrix[:, 0], frame["plan"].map(numbered))
    seconds = (frame["joined"] - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    assert_array_equal(matrix[:, 2], seconds - joined["origin"])


def test_maps_survive_files(tmp_path):
    forest, frame = customers()
    forest.save(tmp_path / "model.forest")
    onnx.save(export.to_onnx(load(tmp_path / "model.forest")), tmp_path / "model.onnx")
    assert onnx.load(tmp_path / "model.onnx") == export.to_onnx(forest)
    assert_array_equal(export.to_matrix(onnx.load(tmp_path / "model.onnx"), frame), export.to_matrix(forest, frame))


def test_to_matrix_takes_sparse_masked_and_gpu_arrays(cuda):
    forest = RandomForestRegressor(1, categorical_features=[0], device="cpu").fit([[0, 1], [7, 2]], [0, 1])
    X = np.array([[7, 0], [5, 3], [0, 2]])
    for table in (X, scipy.sparse.csc_array(X), np.ma.masked_array(X), cuda.asarray(X)):
        assert_array_equal(export.to_matrix(forest, table), [[1, 0], [-1, 3], [0, 2]])


def test_to_matrix_checks_the_table_and_the_model():
    forest, frame = customers()
    with pytest.raises(ValueError, match="plan"):
        export.to_matrix(export.to_shap(forest), frame.drop(columns="plan"))
    with pytest.raises(TypeError, match="DataFrame has no gpuforest maps"):
        export.to_matrix(frame, forest)
    unnamed = pd.DataFrame([[0, 1], [1, 0]])
    with pytest.raises(ValueError, match="order"):
        export.to_matrix(export.to_shap(RandomForestRegressor(1).fit(unnamed, [0, 1])), unnamed[[1, 0]])


@EVERY_EXPORT
def test_what_no_format_can_express_is_refused(to_format):
    x = np.arange(40)
    with pytest.raises(ValueError, match=r"surrogate splits.*max_surrogates=0"):
        to_format(RandomForestRegressor(2, max_surrogates=1).fit(np.column_stack([x, x]), x))
    with pytest.raises(ValueError, match=r"integers beyond 2\*\*53 .* column 'id'"):
        to_format(RandomForestRegressor(2).fit(pd.DataFrame({"id": 2**60 + x}), x))
    with pytest.raises(ValueError, match="Scale y down"):
        to_format(RandomForestRegressor(5, bootstrap=False).fit([[0], [1]], [0, 1e308]))
    with pytest.raises(NotFittedError):
        to_format(RandomForestRegressor())
    with pytest.raises(TypeError, match="got Tree"):
        to_format(fitted("regression")[0][0])


@FLOAT32_EXPORTS
@pytest.mark.parametrize(
    "values", [[1, 1 + 1e-9], 1.7e9 + np.arange(50), [1e300, 2e300], [2**24, 2**24 + 1], 1.7e9 + 60 * np.arange(5000)]
)
def test_float32_is_refused_for_a_column_that_needs_more(to_format, values):
    forest = RandomForestRegressor(2, bootstrap=False).fit(pd.DataFrame({"x": values}), np.arange(len(values)))
    with pytest.raises(ValueError, match=r"float32.* too coarse .* column 'x'"):
        to_format(forest)


@FLOAT32_EXPORTS
def test_a_rare_narrow_gap_gives_a_warning(to_format):
    x = np.append(np.arange(30), 1 + 1e-9)
    forest = RandomForestRegressor(1, bootstrap=False).fit(x[:, None], np.arange(31))
    with pytest.warns(UserWarning, match="1 of the 30 splits") as caught:
        to_format(forest)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(("n_rows", "max_depth"), [(200_000, 2), (8, None)], ids=["crowded nodes", "few splits"])
def test_narrow_gaps_by_chance_are_not_refused(n_rows, max_depth):
    x = np.random.default_rng(0).uniform(10, 11, n_rows)
    x[1] = x[0] + 1e-9
    forest = RandomForestRegressor(1, bootstrap=False, max_depth=max_depth).fit(x[:, None], x.argsort().argsort())
    with pytest.warns(UserWarning, match="[123] of the [37] splits"):
        assert_agrees("sklearn", forest, x[:, None].astype(np.float32))


def test_float32_thresholds_are_rounded_down():
    x = np.append(np.arange(30), [2 - 3e-9, 2 - 1e-9])
    forest = RandomForestRegressor(1, bootstrap=False).fit(x[:, None], np.arange(32))
    with pytest.warns(UserWarning, match="float32"):
        model = export.to_treelite(forest, dtype=np.float32)
    assert treelite.gtil.predict(model, np.array([[2.0]])).item() == 2


def test_limits_of_single_formats(monkeypatch):
    with pytest.raises(ValueError, match=r"float32.*Scale y down"):
        export.to_treelite(RandomForestRegressor(1, bootstrap=False).fit([[0], [1]], [0, 1e39]), dtype=np.float32)
    with pytest.raises(ValueError, match="dtype must be"):
        export.to_onnx(fitted("regression")[0], dtype=np.float16)
    forest = fitted("levels and mixed leaves")[0]
    monkeypatch.setattr(export._onnx, "MOST_BYTES", export.to_onnx(forest).ByteSize() // 2)
    with pytest.raises(ValueError, match="at most 2 GB"):
        export.to_onnx(forest)


@pytest.mark.filterwarnings("error")
def test_max_added_nodes_is_the_limit_on_copying():
    forest, to_shap = customers()[0], functools.partial(export.to_shap, level_masks=False)
    n_nodes = sum(len(tree["features"]) for tree in to_shap(forest)["trees"])
    added = n_nodes - forest.n_nodes_
    to_shap(forest, max_added_nodes=added)
    assert sum(tree.tree_.node_count for tree in export.to_sklearn(forest, max_added_nodes=added)) == n_nodes
    with pytest.raises(ValueError, match="sets of levels"):
        to_shap(forest, max_added_nodes=added - 1)
    with pytest.warns(UserWarning, match="share them"):
        export.to_sklearn(forest, max_added_nodes=added - 1)
    export.to_sklearn(forest, max_added_nodes=0)


def test_each_export_needs_only_its_own_extra(monkeypatch):
    script = "import sys, gpuforest.export; assert not {'onnx', 'treelite', 'shap'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", script], check=True)
    for name in ("onnx", "treelite", "shap"):
        monkeypatch.setitem(sys.modules, name, None)
    forest = customers()[0]
    assert len(export.to_sklearn(forest)) == len(export.to_shap(forest, level_masks=False)["trees"]) == len(forest)
    for name in ("onnx", "treelite", "shap"):
        with pytest.raises(ImportError, match=rf'pip install "\.\[{name}\]"'):
            getattr(export, f"to_{name}")(forest)
