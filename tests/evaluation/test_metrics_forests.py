"""`evaluate` and `oob_report_`, and what files and pickles keep for the latter."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import balanced_accuracy_score

from gpuforest import RandomForestClassifier, RandomForestRegressor, load
from gpuforest._storage.files import read_arrays
from gpuforest.metrics import ClassificationReport, RegressionReport
from tests.models.make import MODELS
from tests.storage.test_model_files import Annotated
from tests.storage.test_model_files_fuzz import described, seal
from tests.support.problems import outputs
from tests.support.tree_tables import KINDS, fit_kind, mixed_table

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")

KEPT = Path(__file__).parents[1] / "models"
X = np.random.default_rng(0).normal(size=(60, 3))
Y = np.digitize(X[:, 0] + X[:, 1], [-1, 1])


def listed(reports):
    return list(reports) if isinstance(reports, list) else [reports]


def plain_reports(forest, y, predicted, weights=None):
    """`predicted` has a classifier's probabilities, by output."""
    truths = y.reshape(len(y), -1).T
    if not hasattr(forest, "classes_"):
        pairs = zip(truths, predicted.reshape(len(y), -1).T, strict=True)
        return [RegressionReport.from_values(*pair, weights) for pair in pairs]
    return [
        ClassificationReport.from_probabilities(truth, shares[:, : len(labels)], weights, labels=labels)
        for truth, shares, labels in zip(truths, listed(predicted), listed(forest.classes_), strict=True)
    ]


def plain_oob_reports(forest, y, kept=True):
    classifies = hasattr(forest, "classes_")
    means = np.atleast_3d(forest.oob_decision_function_) if classifies else forest.oob_prediction_
    counted = ~np.isnan(means.reshape(len(y), -1)[:, 0]) & kept
    return plain_reports(forest, y[counted], list(np.moveaxis(means[counted], 2, 0)) if classifies else means[counted])


@pytest.mark.parametrize("kind", KINDS)
def test_evaluate_reports_on_the_predictions(kind):
    forest, frame, y = fit_kind(kind, max_depth=3)
    weights = np.arange(len(y)) % 3
    reports = forest.evaluate(frame, pd.DataFrame(y), weights)
    assert isinstance(reports, list) == (y.ndim == 2)
    assert str(listed(reports)) == str(plain_reports(forest, y, outputs(forest, frame), weights))
    if y.ndim == 1:
        score = reports.accuracy if hasattr(forest, "classes_") else reports.r2
        assert score == pytest.approx(forest.score(frame, y, weights))
    for wrong in (y[1:], np.column_stack([y, y])):
        with pytest.raises(ValueError, match=r"inconsistent|one output"):
            forest.evaluate(frame, wrong)


def test_evaluate_lists_the_classes_of_the_forest_and_of_y():
    forest = RandomForestClassifier(3, random_state=0).fit(X, Y)
    report = forest.evaluate(X[:1], [7])
    assert report.labels.tolist() == [0, 1, 2, 7] and report.support.tolist() == [0, 0, 0, 1]
    with pytest.raises(ValueError, match="one kind"):
        forest.evaluate(X, Y.astype(str))


def test_outputs_may_have_labels_of_different_kinds():
    y = pd.DataFrame({"number": Y, "word": np.where(Y > 0, "yes", "no")})
    forest = RandomForestClassifier(9, oob_score=True, random_state=0).fit(X, y)
    for reports in (forest.evaluate(X, y), forest.oob_report_):
        assert [report.labels.tolist() for report in reports] == [[0, 1, 2], ["no", "yes"]]


@pytest.mark.parametrize("estimator", [RandomForestClassifier, RandomForestRegressor])
@pytest.mark.parametrize("y", [Y, np.column_stack([Y, Y > 0])])
def test_a_gpu_gives_the_same_reports(cuda, estimator, y):
    ours, theirs = (estimator(3, oob_score=True, random_state=0, device=each).fit(X, y) for each in ("cuda", "cpu"))
    assert_array_equal(ours._fitted.oob.summary.values, theirs._fitted.oob.summary.values)
    for truth in (y, cuda.asarray(y)):
        assert str(ours.evaluate(cuda.asarray(X), truth)) == str(theirs.evaluate(X, y))


@pytest.mark.parametrize("kind", KINDS)
def test_the_oob_report_covers_the_rows_of_the_score_and_survives(kind, tmp_path):
    weights = np.arange(300) % 4
    forest, _, y = fit_kind(kind, 300, weights, bootstrap=True, oob_score=True)
    reports, expected = listed(forest.oob_report_), plain_oob_reports(forest, y, weights > 0)
    if not hasattr(forest, "classes_"):
        assert np.mean([report.r2 for report in reports]) == forest.oob_score_
    elif y.ndim == 1:
        assert reports[0].accuracy == forest.oob_score_
    forest.save(tmp_path / "forest")
    for each in (forest, load(tmp_path / "forest"), pickle.loads(pickle.dumps(forest))):
        assert str(listed(each.oob_report_)) == str(expected)


def test_the_oob_report_follows_each_fit():
    forest = RandomForestClassifier(3, oob_score=balanced_accuracy_score, warm_start=True, voting="hard").fit(X, Y)
    forest.set_params(n_estimators=20).fit(X, Y)
    assert str([forest.oob_report_]) == str(plain_oob_reports(forest, Y))
    forest.set_params(oob_score=False, n_estimators=21).fit(X, Y)
    with pytest.raises(AttributeError, match="oob_score=True"):
        _ = forest.oob_report_
    with pytest.raises(NotFittedError):
        _ = clone(forest).oob_report_


@pytest.mark.parametrize("estimator", [RandomForestClassifier, RandomForestRegressor])
def test_no_row_out_of_bag_gives_dashes(estimator, tmp_path):
    estimator(2, oob_score=True).fit(X[:1], Y[:1]).save(tmp_path / "forest")
    forest = load(tmp_path / "forest")
    assert str(forest.oob_report_).split()[-3:] == ["-", "rows", "0"] and str(forest.describe()).endswith(" -")


def test_a_forest_that_stopped_at_its_goal_has_a_report(tmp_path):
    RandomForestClassifier(500, oob_error_goal=0.5, random_state=0).fit(X, Y).save(tmp_path / "forest")
    forest = load(tmp_path / "forest")
    assert len(forest) < 500 and forest.oob_report_.accuracy == forest.oob_score_
    assert ["trees", str(len(forest))] in [line.split() for line in str(forest.describe()).splitlines()]


def test_the_summary_does_not_grow_as_classes_squared():
    y = np.arange(1500) // 2
    forest = RandomForestClassifier(4, oob_score=True, random_state=0).fit(y[:, None], y)
    assert forest._fitted.oob.summary.values.nbytes <= 12 * len(y)
    assert forest.oob_report_.accuracy == forest.oob_score_ > 0.3


@pytest.mark.parametrize("name", MODELS)
def test_kept_files_give_their_report_or_say_why_not(name, tmp_path):
    y = KINDS[MODELS[name][0]][1](mixed_table(150)[1])
    forest = load(KEPT / f"{name}-2.forest")
    for found, expected in zip(listed(forest.oob_report_), plain_oob_reports(forest, y), strict=True):
        # Format 2 has none of the measures of probabilities, which are printed after the recognition rate.
        assert str(found).partition("recognition")[0] == str(expected).partition("recognition")[0]
        assert not hasattr(found, "auc")
    load(KEPT / f"{name}-1.forest").save(tmp_path / "again")
    older = load(tmp_path / "again")
    assert older.oob_error_goal is None and "trees" in str(older.describe())
    with pytest.raises(AttributeError, match="older gpuforest" if older.oob_score else "oob_score=True"):
        _ = older.oob_report_


def test_a_warm_start_gives_an_older_forest_its_report():
    weights = np.linspace(1, 2, len(X))
    forest = RandomForestRegressor(30, oob_score=True, max_depth=2, random_state=0).fit(X, Y, weights)
    score = forest.oob_score_
    forest._fitted = replace(forest._fitted, oob=replace(forest._fitted.oob, summary=None))
    assert not hasattr(forest, "oob_report_")
    with pytest.warns(UserWarning, match="does not fit new trees"):
        forest.set_params(warm_start=True).fit(X, Y, weights)
    assert forest.oob_score_ == score and hasattr(forest, "oob_report_")


@pytest.mark.parametrize("forest", [RandomForestRegressor(3, oob_score=True, max_depth=2), Annotated("mine", True)])
@pytest.mark.parametrize("fitted", [False, True])
def test_an_older_pickle_gains_the_parameters_that_it_lacks(forest, fitted):
    forest = clone(forest).fit(X, Y) if fitted else forest
    state, older = forest.__getstate__(), object.__new__(type(forest))
    del state["attributes"]["oob_error_goal"]
    older.__setstate__(state)
    assert older.oob_error_goal is None and older.get_params() == forest.get_params()
    if fitted:
        assert_allclose(older.predict(X), forest.predict(X))
        assert older.oob_score_ == forest.oob_score_
    assert hasattr(older.fit(X, Y), "oob_report_")


@pytest.mark.parametrize(
    ("kind", "place", "value"),
    [
        *(("two labels", place, value) for place, value in [((0, 0), -1), ((-1, 0), 6), ((0, 1), 5), ((0, 2), 999)]),
        ("two labels", (slice(2), 1), 0),  # the same cell twice
        *(("two numbers", (0, column), value) for column, value in [(0, -1), (1, np.nan), (3, 1.5), (3, np.nan)]),
    ],
)
def test_a_bad_summary_is_refused(kind, place, value, tmp_path):
    fit_kind(kind, bootstrap=True, oob_score=True)[0].save(path := tmp_path / "forest")
    arrays = read_arrays(path)[0]
    summary = arrays["oob/summary/values"].copy()
    summary[place] = value
    too_many_rows = described(
        arrays, lambda data: data["fitted"]["oob"]["fields"]["summary"]["fields"].update(n_rows=301)
    )
    for changed in (arrays | {"oob/summary/values": summary}, too_many_rows):
        with pytest.raises(ValueError, match=r"damaged.*out-of-bag"):
            load(seal(changed, path))


def test_the_reports_of_several_outputs_print_under_each_other():
    both = np.column_stack([Y, Y > 0])
    reports = RandomForestClassifier(5, random_state=0).fit(X, both).evaluate(X, both)
    assert str(reports) == f"Output 0\n\n{reports[0]}\n\nOutput 1\n\n{reports[1]}"
    assert "Output 1" in reports._repr_html_()
    assert str(pickle.loads(pickle.dumps(reports))) == str(reports)
