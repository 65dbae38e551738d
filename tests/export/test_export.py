"""Each export, run by its real consumer, predicts what the forest does."""

import functools
import pickle

import numpy as np
import onnx
import pandas as pd
import pytest
import shap
import treelite
from numpy.testing import assert_allclose, assert_array_equal

from gpuforest import ExtraTreesClassifier, ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor, export


def session_of(model):
    onnxruntime = pytest.importorskip("onnxruntime", reason="onnxruntime has no build for the newest Python")
    return onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])


def side_by_side(result):
    return np.hstack(result) if isinstance(result, list) else result.reshape(len(result), -1)


def predictions(forest, X):
    return side_by_side(getattr(forest, "predict_proba", forest.predict)(X))


def run_onnx(forest, X, **options):
    model = export.to_onnx(forest, **options)
    onnx.checker.check_model(model, full_check=True)
    session = session_of(model)
    return side_by_side(session.run(None, {"X": export.to_matrix(session, X)})[-1])


def run_treelite(forest, X, **options):
    model = treelite.Model.deserialize_bytes(export.to_treelite(forest, **options).serialize_bytes())
    result = treelite.gtil.predict(model, export.to_matrix(model, X), nthread=1)
    n_classes = np.atleast_1d(getattr(forest, "n_classes_", [1] * forest.n_outputs_))
    return result[:, np.arange(result.shape[2]) < n_classes[:, None]]


def run_shap(forest, X, **options):
    model = export.to_shap(forest, **options)
    explainer, matrix = shap.TreeExplainer(model), export.to_matrix(model, X)
    # Explaining is slow, so most rows take only SHAP's predictor.
    explained = explainer.shap_values(matrix[:100]).sum(axis=1) + explainer.expected_value
    return np.vstack([side_by_side(explained), side_by_side(explainer.model.predict(matrix))[100:]])


def run_sklearn(forest, X, **options):
    model = pickle.loads(pickle.dumps(export.to_sklearn(forest, **options)))
    return predictions(model, export.to_matrix(model, X))


# Each consumer, the type that it reads, and the precision of its sums.
CONSUMERS = {
    "onnx": (run_onnx, np.float64, 1e-14),
    "onnx32": (functools.partial(run_onnx, dtype=np.float32), np.float32, 1e-14),
    "treelite": (run_treelite, np.float64, 1e-14),
    "treelite32": (functools.partial(run_treelite, dtype=np.float32), np.float32, 1e-5),
    "shap": (functools.partial(run_shap, level_masks=True), np.float64, 1e-10),
    "shap copies": (functools.partial(run_shap, level_masks=False), np.float64, 1e-10),
    "sklearn": (run_sklearn, np.float32, 1e-14),
    "sklearn sharing": (functools.partial(run_sklearn, max_added_nodes=0), np.float32, 1e-14),
}
EVERY_CONSUMER = pytest.mark.parametrize("consumer", CONSUMERS)


def assert_agrees(consumer, forest, X):
    run, _, tolerance = CONSUMERS[consumer]
    expected = predictions(forest, X)
    assert_allclose(run(forest, X), expected, rtol=0, atol=tolerance * np.abs(expected).max())


def numbers(n_rows=300, levels=()):
    """Three numeric columns, then categorical ones. Some have gaps, which carry signal."""
    random = np.random.default_rng(0)
    X = np.column_stack([random.normal(size=(n_rows, 3)), *(random.integers(0, n, n_rows) for n in levels)])
    signal = X[:, 0] + X[:, 1] * X[:, 2] + np.sin(7 * X[:, 3:]).sum(axis=1) + random.normal(size=n_rows) / 2
    X[(signal > 1) & (random.random(n_rows) < 0.5), 1] = np.nan
    X[(signal < 0) & (random.random(n_rows) < 0.3), -1] = np.nan
    return X, signal


def classes(signal, n_classes):
    return np.argsort(np.argsort(signal)) * n_classes // len(signal)


def several(signal):
    return np.column_stack([classes(signal, 2), classes(np.sin(3 * signal), 5), classes(-signal, 3)])


def infinite():
    X, signal = numbers()
    X[signal > 1.5, 0], X[signal < -1.5, 2] = np.inf, -np.inf
    return X, signal


def staircase():
    """Each split takes off one row."""
    return np.arange(400.0)[:, None], np.arange(400) % 2


def mostly_one_class():
    """Some bootstrap samples hold a single class, so their trees are one leaf."""
    return numbers(12)[0], np.arange(12) == 3


def only_gaps_matter():
    X = np.column_stack([np.tile([0, 1, 2, np.nan], 30), np.tile([0, np.nan, np.nan, np.nan, 1], 24)])
    return X, np.isnan(X) @ [1, 2]


def case(kind, data, target=lambda y: y, **parameters):
    return kind, data, target, parameters


Classifier, Regressor, in_classes = RandomForestClassifier, RandomForestRegressor, lambda n: lambda y: classes(y, n)
with_levels = functools.partial(numbers, levels=(3, 12, 70))
LEVELS = {"categorical_features": [3, 4, 5]}
CASES = {
    "two classes": case(Classifier, numbers, in_classes(2)),
    "mixed leaves": case(Classifier, numbers, in_classes(4), min_samples_leaf=7, n_estimators=37),
    "many classes": case(Classifier, numbers, in_classes(100), max_depth=4),
    "one class": case(Classifier, numbers, in_classes(1)),
    "hard voting": case(Classifier, numbers, in_classes(5), min_samples_leaf=4, voting="hard"),
    "class weights": case(Classifier, numbers, lambda y: y > 1, max_depth=3, class_weight="balanced", bootstrap=False),
    "regression": case(Regressor, numbers, lambda y: 1e6 + y),
    "several targets": case(Regressor, numbers, lambda y: np.column_stack([y, -3 * y**2, 0 * y])),
    "several labels": case(Classifier, numbers, several, min_samples_leaf=3),
    "several hard labels": case(Classifier, numbers, several, min_samples_leaf=4, voting="hard"),
    "extra trees": case(ExtraTreesClassifier, numbers, in_classes(3)),
    "infinities": case(Regressor, infinite),
    "deep trees": case(Classifier, staircase, bootstrap=False, n_estimators=2),
    "single leaves": case(Regressor, numbers, min_samples_split=1000),
    "single mixed leaves": case(Classifier, numbers, in_classes(3), min_samples_split=1000),
    "some single leaves": case(Classifier, mostly_one_class, n_estimators=12),
    "pruned": case(Regressor, numbers, max_leaf_nodes=9),
    "levels": case(Classifier, with_levels, in_classes(6), **LEVELS),
    "levels and mixed leaves": case(Classifier, with_levels, in_classes(3), min_samples_leaf=5, **LEVELS),
    "levels in extra trees": case(ExtraTreesRegressor, with_levels, max_depth=6, **LEVELS),
    "levels that fill a mask": case(Regressor, lambda: numbers(levels=(23, 24)), categorical_features=[3, 4]),
    "a class for each level": case(
        Classifier, lambda: (np.arange(200.0)[:, None] % 9, np.arange(200) % 9), categorical_features=[0]
    ),
    "only gaps matter": case(Classifier, only_gaps_matter, categorical_features=[0, 1]),
}


@functools.cache
def fitted(name):
    kind, data, target, parameters = CASES[name]
    X, y = data()
    return kind(**{"n_estimators": 5, "random_state": 0} | parameters).fit(X, target(y)), X


def hard_rows(forest, X, dtype):
    """Training rows that reach each split, moved on to its threshold and beside it, and rows with odd values."""
    random, rows = np.random.default_rng(1), [X.astype(dtype)]
    for tree in forest[:5]:
        arrays, paths = tree.tree_, tree.decision_path(X).tocsc()
        splits = np.flatnonzero((arrays.feature >= 0) & ~arrays.is_categorical)
        on = arrays.threshold[splits].astype(dtype)
        with np.errstate(over="ignore"):
            beside = np.nextafter(on, dtype(np.inf)), np.nextafter(on, dtype(-np.inf))
        for values in (on, *beside):
            rows.append(rows[0][paths.indices[paths.indptr[splits]]])
            rows[-1][np.arange(len(splits)), arrays.feature[splits]] = values
    shuffled = random.permuted(np.tile(rows[0], (4, 1)), axis=0)
    odd = random.choice([np.nan, np.inf, -np.inf, -1, 0, -0.0, 12, 70, 1e5, 3e38], shuffled.shape).astype(dtype)
    return random.permutation(np.vstack([*rows, np.where(random.random(odd.shape) < 0.2, odd, shuffled)]))


@EVERY_CONSUMER
@pytest.mark.parametrize("name", CASES)
@pytest.mark.filterwarnings("ignore:This .* model reads float32")
def test_an_export_agrees_on_every_input_of_its_type(name, consumer):
    forest, X = fitted(name)
    rows = hard_rows(forest, X, CONSUMERS[consumer][1])
    if "sklearn" in consumer:
        rows = np.clip(rows, -1e30, 1e30)  # it refuses infinities, and warns of sums that overflow
    assert_agrees(consumer, forest, rows)


def test_the_cases_have_what_their_names_say():
    assert fitted("deep trees")[0][0].get_depth() > 300
    assert {tree.get_depth() > 0 for tree in fitted("some single leaves")[0]} == {False, True}
    arrays = fitted("only gaps matter")[0][0].tree_
    assert (arrays.is_categorical & (np.diff(arrays.level_start) == 0)).any()


@pytest.mark.parametrize("consumer", ["onnx", "treelite", "shap copies", "sklearn", "sklearn sharing"])
def test_any_number_that_is_no_level_counts_as_unseen(consumer, monkeypatch):
    forest = fitted("a class for each level")[0]
    monkeypatch.setattr(export, "to_matrix", lambda _, X: X.astype(CONSUMERS[consumer][1]))
    assert_agrees(consumer, forest, np.array([*range(-40, 100), 65534, 65535, 65536, 2**32, np.nan])[:, None])


@functools.cache
def customers():
    random, n_rows = np.random.default_rng(2), 400
    frame = pd.DataFrame(
        {
            "plan": random.choice(np.array(["basic", "pro", "tëam", "", None]), n_rows),
            "seats": pd.array(random.choice([1, 2, 5, 40, None], n_rows), dtype="Int64"),
            "joined": pd.Timestamp("2021-03-01", tz="Asia/Tokyo")
            + pd.to_timedelta(random.integers(0, 900, n_rows), "D"),
            "waited": pd.to_timedelta(random.integers(0, 10**5, n_rows), "ms"),
            "postcode": pd.Categorical(random.choice([75001, 10115, 28001], n_rows)),
            "launch": pd.Categorical(pd.to_datetime(random.choice(["2020-01-01", "2024-05-06"], n_rows))),
            "empty": None,
            "spent": random.lognormal(size=n_rows),
        }
    )
    frame.loc[::17, "joined"] = pd.NaT
    y = np.where((frame["plan"] == "pro") ^ (frame["joined"].dt.year > 2021), "stays", "leaves")
    y[random.random(n_rows) < 0.2] = "pauses"
    forest = RandomForestClassifier(5, min_samples_leaf=2, random_state=0).fit(frame[:250], y[:250])
    frame["postcode"] = frame["postcode"].astype(float)
    frame.loc[::7, "plan"], frame.loc[::11, "postcode"] = "trial", 99
    return forest, frame[frame.columns[::-1]]


@EVERY_CONSUMER
def test_a_frame_of_text_and_dates_needs_only_the_export(consumer):
    assert_agrees(consumer, *customers())


@pytest.mark.parametrize("consumer", ["onnx", "treelite", "shap"])
def test_float64_exports_keep_nanoseconds_and_close_numbers_apart(consumer):
    steps = np.arange(64)
    frame = pd.DataFrame(
        {"at": pd.Timestamp("2026-01-01") + pd.to_timedelta(steps // 8), "x": 1 + steps % 8 * 2.0**-52}
    )
    forest = RandomForestRegressor(2, bootstrap=False, random_state=0).fit(frame, steps)
    assert_array_equal(forest.predict(frame), steps)
    assert_agrees(consumer, forest, frame)


@pytest.mark.parametrize("consumer", ["onnx32", "treelite32", "sklearn"])
def test_to_matrix_does_not_round_a_value_across_a_threshold(consumer):
    forest = RandomForestRegressor(1, bootstrap=False).fit([[0.0], [2.0]], [0, 1])
    assert_agrees(consumer, forest, np.array([[1 - 1e-12], [1], [1 + 1e-12]]))


@EVERY_CONSUMER
def test_a_warm_started_forest_with_new_weights(consumer):
    X, y = numbers()
    X = X.astype(np.float32)
    forest = RandomForestRegressor(2, bootstrap=False, max_features=1, warm_start=True, random_state=0).fit(X, y)
    assert_agrees(consumer, forest.set_params(n_estimators=4).fit(X, y, sample_weight=np.exp(y)), X)


def test_a_forest_from_either_device_exports_the_same_bytes(device):
    X, y = numbers(60)
    ours, theirs = (RandomForestRegressor(2, random_state=0, device=name).fit(X, y) for name in (device, "cpu"))
    assert export.to_onnx(ours) == export.to_onnx(theirs)
