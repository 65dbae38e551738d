"""A sweep's numbers equal those of the same fits made one by one."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import ensemble, metrics
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.feature_selection import SelectFromModel, SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneGroupOut, ShuffleSplit
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.random_projection import GaussianRandomProjection

from gpuforest import ExtraTreesClassifier, ProximityImputer, RandomForestClassifier, RandomForestRegressor
from gpuforest._tuning import trials as _trials
from gpuforest._tuning.sweep import sweep as sweep_with_bar

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(90, 4)).astype(np.float32)
VALUES = X[:, 0] + X[:, 1] + RANDOM.normal(size=90)
Y = np.where(VALUES > 0, "yes", "no")
GRID = {"max_depth": [1, None], "max_features": [1, 1.0]}

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")


def sweep(*arguments, **options):
    return sweep_with_bar(*arguments, progress=False, **options)


def forest(**parameters):
    return RandomForestClassifier(**{"n_estimators": 20, "n_jobs": 1} | parameters)


class Recorder(ClassifierMixin, BaseEstimator):
    """Takes a list of images, each filled with its own number, and notes what each fit was given."""

    fits = None

    def __init__(self, size=1):
        self.size = size

    def fit(self, images, y, masks=None, note=None):
        self.classes_ = np.unique(y)
        self.fits.append(([int(image[0, 0]) for image in images], masks, note))
        return self

    def predict(self, images):
        return np.zeros(len(images), int)


@pytest.fixture
def fits(monkeypatch):
    monkeypatch.setattr(Recorder, "fits", [])
    return Recorder.fits


IMAGES = [np.full((2 + number, 3), number) for number in range(12)]
IMAGE_LABELS, PATIENTS = np.arange(12) // 6, np.arange(12) % 6


@settings(max_examples=8)
@given(seed=st.none() | st.integers(0, 1000), repeats=st.integers(2, 3))
def test_out_of_bag_measures_are_those_of_single_fits(seed, repeats):
    result = sweep(forest(random_state=seed), GRID, X, Y, repeats=repeats)
    assert result.scores.shape == (4, repeats, 1)
    for index, setting in enumerate(result.settings):
        alone = [forest(oob_score=True, random_state=(seed or 0) + r, **setting).fit(X, Y) for r in range(repeats)]
        scores = [each.oob_score_ for each in alone]
        assert result.scores[index, :, 0].tolist() == scores
        assert result["score"][index] == pytest.approx(np.mean(scores))
        assert result["variance"][index] == pytest.approx(np.var(scores, ddof=1))
        assert result["nodes"][index] == pytest.approx(np.mean([each.n_nodes_ for each in alone]))
    assert result.best_params == result.settings[np.argmax(result["score"])]


@pytest.mark.parametrize("scoring", [None, "roc_auc"])
@pytest.mark.parametrize("cv", [3, ShuffleSplit(2, random_state=1)])
def test_cross_validation_agrees_with_grid_search(cv, scoring):
    result = sweep(forest(random_state=5), GRID, X, Y, cv=cv, scoring=scoring, repeats=1)
    search = GridSearchCV(forest(random_state=5), GRID, cv=cv, scoring=scoring).fit(X, Y)
    assert result["score"] == pytest.approx(search.cv_results_["mean_test_score"])
    assert result.best_params == search.best_params_
    assert result["nodes"][0] == 60


def test_out_of_bag_scoring_leaves_out_rows_without_votes_or_weight():
    weights = np.arange(90) % 5
    alone = forest(n_estimators=4, oob_score=True, random_state=0).fit(X, Y, weights)
    shares = alone.oob_decision_function_
    rows = ~np.isnan(shares[:, 0]) & (weights > 0)
    assert 0 < rows.sum() < np.count_nonzero(weights)
    for scoring, expected in {
        "accuracy": alone.oob_score_,
        "roc_auc": metrics.roc_auc_score(Y[rows], shares[rows, 1]),
        metrics.make_scorer(metrics.f1_score, pos_label="no"): metrics.f1_score(
            Y[rows] == "no", shares[rows, 0] >= 0.5
        ),
    }.items():
        result = sweep(forest(n_estimators=4), {}, X, Y, scoring=scoring, repeats=1, params={"sample_weight": weights})
        assert result["score"] == pytest.approx([expected])


def test_out_of_bag_scoring_of_regression_and_several_outputs():
    regressor = RandomForestRegressor(20, n_jobs=1)
    both = np.column_stack([VALUES, X[:, 2]])
    for model, y, scoring in [
        (regressor, VALUES, "r2"),
        (regressor, both, "r2"),
        (forest(), 1 * (both > 0), "accuracy"),
    ]:
        assert sweep(model, {}, X, y, scoring=scoring)["score"] == pytest.approx(sweep(model, {}, X, y)["score"])
    shares = forest(oob_score=True, random_state=0).fit(X, both > 0).oob_decision_function_
    result = sweep(forest(), {}, X, 1 * (both > 0), scoring="roc_auc", repeats=1)
    assert result["score"] == pytest.approx(metrics.roc_auc_score(both > 0, shares[:, 1]))


def test_out_of_bag_scoring_leaves_out_a_class_of_zero_weight():
    model, labels = forest(class_weight={"no": 1, "yes": 1, "odd": 0}), np.where(X[:, 3] > 1, "odd", Y)
    assert sweep(model, {}, X, labels, scoring="accuracy")["score"] == sweep(model, {}, X, labels)["score"]


def test_a_callable_oob_score_is_kept():
    assert sweep(forest(oob_score=lambda truth, guess: len(truth)), {}, X, Y)["score"] == [90]


@pytest.mark.parametrize("cv", ["oob", KFold(3, shuffle=True)])
@pytest.mark.parametrize("state", [None, np.random.RandomState(0), np.random.default_rng(0)])
def test_a_pipeline_is_reproducible_and_nothing_given_changes(cv, state):
    pipeline = Pipeline([("mix", GaussianRandomProjection(3)), ("inner", make_pipeline(forest(random_state=state)))])
    grid = {"inner__randomforestclassifier__max_depth": [1, 3], "mix": [GaussianRandomProjection(2), StandardScaler()]}
    before = pickle.dumps((pipeline, grid, cv))
    first, second = (sweep(pipeline, grid, X, Y, cv=cv, repeats=2) for _ in range(2))
    assert pickle.dumps((pipeline, grid, cv)) == before
    assert (first.scores == second.scores).all()
    assert (first.scores[:, 0] != first.scores[:, 1]).any()
    assert first["nodes"][0] == 60 < first["nodes"][-1]


@pytest.mark.parametrize(
    "step", [SelectKBest(k=2), SelectFromModel(LogisticRegression()), SelectFromModel(forest()), ProximityImputer(3)]
)
def test_a_step_that_learns_from_y_cannot_leak_it_out_of_bag(step):
    """The imputer also works without `y`."""
    pipeline = make_pipeline(StandardScaler(), make_pipeline(step, forest()))
    with pytest.raises(ValueError, match="would leak"):
        sweep(pipeline, {}, X, Y)
    assert sweep(pipeline, {}, X, Y, cv=2, repeats=1)["score"][0] > 0.6


@pytest.mark.parametrize("cv", [3, LeaveOneGroupOut()])
def test_groups_stay_whole_and_fit_parameters_follow_their_images(fits, cv):
    params = {"masks": [image > 0 for image in IMAGES], "note": "all"}
    result = sweep(Recorder(), {"size": [1, 2]}, IMAGES, IMAGE_LABELS, cv=cv, groups=PATIENTS, params=params)
    assert len(fits) == result.scores.size
    for numbers, masks, note in fits:
        assert set(np.bincount(PATIENTS[numbers])) <= {0, 2}
        assert [len(mask) - 2 for mask in masks] == numbers
        assert note == "all"
    assert np.isnan(result["nodes"]).all()


def test_out_of_bag_groups_go_to_a_fit_that_takes_them():
    class Grouped(RandomForestClassifier):
        def fit(self, X, y, groups=None):
            return super().fit(X, y, sample_weight=groups)

    some = np.arange(90) % 2
    expected = forest(oob_score=True, random_state=0).fit(X, Y, some).oob_score_
    for model in (Grouped(20), make_pipeline("passthrough", make_pipeline(Grouped(20)))):
        assert sweep(model, {}, X, Y, groups=some, repeats=1)["score"] == [expected]


@pytest.mark.parametrize("groups", [None, np.arange(90) // 2])
@pytest.mark.parametrize("held", [lambda y: y.astype(object), lambda y: pd.cut(pd.Series(y), 3)])
def test_folds_are_stratified_however_labels_are_held(held, groups):
    in_order = np.arange(90) // 30
    found, expected = (
        sweep(forest(), {}, X + in_order[:, None], y, cv=3, groups=groups, repeats=1).scores
        for y in (held(in_order), in_order)
    )
    assert (found == expected).all()


@pytest.mark.parametrize("cv", ["oob", 2])
def test_scorers_take_numbers_held_as_objects(cv):
    numbers = pd.Series(1 * (VALUES > 0))
    found, expected = (sweep(forest(), {}, X, y, cv=cv, scoring="f1") for y in (numbers.astype(object), numbers))
    assert (found.scores == expected.scores).all()


def test_folds_take_outputs_of_different_kinds():
    both = pd.DataFrame({"sign": Y, "high": X[:, 2] > 0})
    found, expected = (sweep(forest(), {}, X, both, cv=cv, repeats=1).scores for cv in (2, KFold(2)))
    assert (found == expected).all()


@pytest.mark.parametrize("cv", ["oob", 2])
def test_scorers_take_data_that_is_on_a_gpu(cuda, cv):
    model, options = forest(n_estimators=2, max_depth=2), {"cv": cv, "scoring": "roc_auc", "repeats": 1}
    here, there = (sweep(model, {}, xp.asarray(X), xp.asarray(VALUES > 0), **options) for xp in (np, cuda))
    assert (here.scores == there.scores).all()


def test_out_of_bag_a_scorer_gets_row_numbers():
    def first_half(model, rows, truth):
        return np.mean((model.predict(rows) == truth)[rows < 45])

    shares = forest(oob_score=True, random_state=0).fit(X, Y).oob_decision_function_
    expected = np.mean((shares.argmax(axis=1) == (Y == "yes"))[:45])
    assert sweep(forest(), {}, X, Y, scoring=first_half, repeats=1)["score"] == [expected]


def test_a_generator_of_splits_serves_every_setting(fits):
    sweep(Recorder(), {"size": [1, 2]}, IMAGES, IMAGE_LABELS, cv=KFold(2).split(IMAGES), repeats=1)
    assert [numbers[0] for numbers, _, _ in fits] == [6, 6, 0, 0]


def test_one_slow_fit_does_not_set_the_time(monkeypatch):
    seconds = iter([30.0, 1.0, 2.0])
    monkeypatch.setattr(_trials, "_out_of_bag", lambda *_: (0.5, 1, next(seconds)))
    assert sweep(forest(), {}, X, Y)["seconds"] == [2.0]


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("options", [{"scoring": "f1_macro"}, {"cv": 3}])
def test_frames_with_strings_and_gaps(library, options):
    frame = library.DataFrame({"sign": [None, *Y[1:].tolist()], "noise": X[:, 3]})
    assert sweep(forest(), {}, frame, library.Series(Y), repeats=1, **options)["score"] > 0.9


@pytest.mark.parametrize("options", [{}, {"cv": 2}])
def test_both_devices_give_the_same_measures(cuda, options):
    result = sweep(forest(n_estimators=2, max_depth=2), {"device": ["cpu", "cuda"]}, X, Y, repeats=1, **options)
    assert result["score"][0] == result["score"][1]
    assert result["nodes"][0] == result["nodes"][1]


def test_the_result_is_a_table():
    result = sweep(forest(), [GRID, {"criterion": ["entropy"]}], X, Y, repeats=1)
    frame = pd.DataFrame(result)
    assert list(frame) == ["max_depth", "max_features", "criterion", "score", "variance", "nodes", "seconds"]
    assert list(map(str, frame["max_depth"])) == ["1", "1", "None", "None", "None"]
    assert list(map(str, frame["max_features"])) == ["1", "1.0", "1", "1.0", "sqrt"]
    assert (frame["seconds"] > 0).all()
    title, _, *lines = str(result).splitlines()
    assert title == "Sweep: score out of bag, 1 fit a setting"
    assert lines[1].split()[:6] == ["1", "1.0", "gini", f"{result['score'][1]:.4f}", "-", "60"]
    assert [line.endswith("*") for line in lines] == [index == result.best_index for index in range(5)]
    assert str(pickle.loads(pickle.dumps(result))) == str(result)
    assert clone(forest()).set_params(**result.best_params).fit(X, Y)


def test_values_stay_text_in_html(fits):
    html = sweep(Recorder(), {"size": ["<b>"]}, IMAGES, IMAGE_LABELS, cv=2)._repr_html_()
    assert "&lt;b&gt;" in html


def test_scores_that_are_all_nan_print_but_name_no_best():
    result = sweep(forest(), {}, X[:1], Y[:1], scoring="accuracy")
    assert "*" not in str(result)
    with pytest.raises(ValueError, match="every score is NaN"):
        _ = result.best_params


def test_the_progress_bar_counts_fits(capsys):
    sweep(forest(), GRID, X, Y, repeats=2)
    assert "Sweep" not in capsys.readouterr().err
    sweep_with_bar(forest(), GRID, X, Y, repeats=2)
    assert "8/8" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("model", "grid", "options", "message"),
    [
        (forest(), {"depth": [1]}, {}, "Invalid parameter 'depth'"),
        (forest(), {"max_depth": 1}, {}, "needs to be a list"),
        (forest(), [], {}, "no settings"),
        (forest(), {"max_depth": [1, -1]}, {}, "at the setting {'max_depth': -1}"),
        (forest(), {"max_depth": [1, -1]}, {"cv": 2}, "at the setting {'max_depth': -1}"),
        (forest(), {}, {"repeats": 0}, "repeats"),
        (forest(), {}, {"scoring": ["accuracy", "f1"]}, "one scorer"),
        (forest(), {}, {"scoring": "acuracy"}, "not a valid scoring"),
        (ensemble.RandomForestClassifier(), {}, {"groups": np.arange(90)}, "rows, not groups"),
        (forest(), {}, {"cv": iter([])}, "no splits"),
        (forest(), {}, {"cv": "bag"}, "cv"),
        (ExtraTreesClassifier(), {}, {}, "bootstrap=True"),
        (LogisticRegression(), {}, {}, "LogisticRegression has no out-of-bag score"),
    ],
)
def test_bad_input_names_its_cause(model, grid, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sweep(model, grid, X, Y, **options)
