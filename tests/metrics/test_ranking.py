"""Measures, scores and charts of probabilities, against scikit-learn's."""

import pickle
from functools import partial

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.calibration import calibration_curve

from gpuforest import RandomForestClassifier, RandomForestRegressor, load, plot
from gpuforest.metrics import ClassificationReport
from tests.support.problems import make, table

X, Y = table(n_rows=300)


def noisy_probabilities(n_rows, n_classes, n_votes=10**9):
    """True classes, and shares of so many votes."""
    random = np.random.default_rng(n_classes)
    chances = random.dirichlet(np.full(n_classes, 0.4), n_rows)
    return random.multinomial(1, chances).argmax(axis=1), random.multinomial(n_votes, chances) / n_votes


def measures(report):
    return [report.auc, report.average_precision, report.log_loss, report.brier]


def expected_measures(true, shares, weights=None):
    scores = shares[:, 1] if shares.shape[1] == 2 else shares
    calls = partial(metrics.roc_auc_score, multi_class="ovr"), metrics.average_precision_score, metrics.log_loss
    return [call(true, scores, sample_weight=weights) for call in (*calls, metrics.brier_score_loss)]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("n_classes", "n_votes"), [(2, 5), (2, 10**9), (4, 10), (4, 10**9)])
def test_measures_and_thresholds_are_scikit_learns(n_classes, n_votes, weighted):
    true, shares = noisy_probabilities(2000, n_classes, n_votes)
    weights = np.arange(2000) % 4 * 0.3 if weighted else None
    report = ClassificationReport.from_probabilities(true, shares, weights)
    assert_allclose(measures(report), expected_measures(true, shares, weights), rtol=1e-10)
    assert report.accuracy == pytest.approx(metrics.accuracy_score(true, shares.argmax(axis=1), sample_weight=weights))
    precision, recall, _ = metrics.precision_recall_curve(true == 1, shares[:, 1], sample_weight=weights)
    for beta in (0.2, 1, 3):
        found = shares[:, 1] >= report.best_threshold(beta, label=1)
        best = np.max((1 + beta**2) * precision * recall / np.maximum(beta**2 * precision + recall, 1e-300))
        assert metrics.fbeta_score(true == 1, found, beta=beta, sample_weight=weights) == pytest.approx(best)
    assert np.shape(report.best_threshold()) == (() if n_classes == 2 else (4,))


@pytest.mark.parametrize("weights", [None, np.arange(200) % 3])
def test_arrays_on_a_gpu_give_the_same(cuda, weights):
    true, shares = noisy_probabilities(200, 3, 20)
    on_gpu = ClassificationReport.from_probabilities(true, cuda.asarray(shares), weights)
    assert_allclose(measures(on_gpu), expected_measures(true, shares, weights), rtol=1e-10)


def test_columns_follow_their_labels_and_one_is_enough_for_two_classes():
    true, shares = noisy_probabilities(100, 2)
    names, expected = np.array(["no", "yes"])[true], expected_measures(true, shares)
    assert_allclose(measures(ClassificationReport.from_probabilities(names, shares[:, 1])), expected)
    swapped = ClassificationReport.from_probabilities(names, shares[:, ::-1], labels=["yes", "no"])
    assert_allclose(measures(pickle.loads(pickle.dumps(swapped))), expected)
    assert f"AUC                   {expected[0]:.4f}" in str(swapped)


def test_a_class_without_rows_is_left_out_and_one_without_a_column_is_never_predicted():
    report = ClassificationReport.from_probabilities([0, 1, 3], np.eye(3)[[0, 1, 1]], labels=[0, 1, 2])
    assert report.auc == pytest.approx((1 + 0.75 + 0.5) / 3) and report.brier == pytest.approx(2 / 3)
    assert_array_equal(report.best_threshold(), [1, 1, np.nan, 0])


@pytest.mark.parametrize("shares", [[[0.5, 0.6]] * 2, [2, 0], [np.nan, 0], [[1, 0, 0]] * 2, [0.5] * 3, ["a", "b"]])
def test_what_is_not_a_probability_for_each_class_is_refused(shares):
    with pytest.raises(ValueError, match=r"y_proba|inconsistent"):
        ClassificationReport.from_probabilities([0, 1], shares)


def test_a_report_of_labels_has_no_such_measures():
    report = ClassificationReport.from_labels([0, 1], [0, 1])
    assert not hasattr(report, "auc") and "AUC" not in str(report)
    with pytest.raises(ValueError, match="made from probabilities"):
        plot.roc(report)


@pytest.mark.parametrize("y", [Y > 0, Y, np.argsort(np.argsort(X[:, 0])) // 3], ids=["two", "three", "sparse"])
def test_a_forests_reports_have_them(y, tmp_path):
    weights = np.arange(300) % 3 + 1
    forest = make(RandomForestClassifier, n_estimators=25, oob_score=True).fit(X, y)
    moved = X + 0.1
    assert_allclose(
        measures(forest.evaluate(moved, y, weights)), expected_measures(y, forest.predict_proba(moved), weights)
    )
    forest.save(tmp_path / "forest")
    assert_allclose(
        measures(load(tmp_path / "forest").oob_report_), expected_measures(y, forest.oob_decision_function_)
    )


def test_a_report_does_not_grow_with_its_rows():
    assert len(pickle.dumps(ClassificationReport.from_probabilities(*noisy_probabilities(50_000, 2)))) < 20_000


def test_oob_score_gives_ranking_metrics_the_probabilities():
    def score(asked):
        return make(RandomForestClassifier, n_estimators=25, oob_score=asked).fit(X, labels).oob_score_

    labels = np.where(Y > 1, "yes", "no")
    report = make(RandomForestClassifier, n_estimators=25, oob_score=True).fit(X, labels).oob_report_
    for asked, expected in [
        (metrics.roc_auc_score, report.auc),
        ("roc_auc", report.auc),
        (partial(metrics.average_precision_score, average="macro"), report.average_precision),
        (metrics.log_loss, report.log_loss),
        ("neg_brier_score", -report.brier),
        ("f1", report.f1[1]),
        (metrics.f1_score, report.f1[1]),
        (metrics.make_scorer(metrics.f1_score, pos_label="no"), report.f1[0]),
    ]:
        assert score(asked) == pytest.approx(expected), asked
    with pytest.raises(ValueError, match="get_scorer_names"):
        score("auc")
    for asked in ("roc_auc", metrics.roc_auc_score, metrics.f1_score):
        with pytest.raises(ValueError, match="does not suit this y"):
            make(RandomForestClassifier, oob_score=asked).fit(X, Y)


def test_scorer_names_on_regressors_and_on_several_outputs():
    forest = make(RandomForestRegressor, n_estimators=25, oob_score="neg_mean_absolute_error").fit(X, X[:, 0])
    assert forest.oob_score_ == pytest.approx(-forest.oob_report_.mae)
    forest = make(RandomForestClassifier, n_estimators=25, oob_score="roc_auc").fit(X, X[:, :2] + X[:, 2:4] > 0)
    assert forest.oob_score_ == pytest.approx(np.mean([report.auc for report in forest.oob_report_]))


def drawn(chart, report, **arguments):
    ax = chart(report, Figure().subplots(), **arguments)
    return ax.lines[0].get_data(), [text.get_text() for text in ax.get_legend().get_texts()]


def test_the_charts_draw_scikit_learns_curves():
    true, shares = noisy_probabilities(5000, 2)
    report = ClassificationReport.from_probabilities(true, shares)
    (false_rate, recall), legend = drawn(plot.roc, report)
    assert metrics.auc(false_rate, recall) == pytest.approx(report.auc, abs=1e-3)
    assert legend == [f"1 (AUC {report.auc:.4f})"]
    (recall, precision), _ = drawn(plot.precision_recall, report, label=0)
    expected = metrics.precision_recall_curve(true == 0, shares[:, 0])
    assert set(zip(precision[1:], recall[1:], strict=True)) <= set(zip(*expected[:2], strict=True))
    assert_allclose(
        drawn(plot.calibration, report)[0], calibration_curve(true, shares[:, 1], n_bins=10, strategy="uniform")[::-1]
    )


@pytest.mark.parametrize(("chart", "n_lines"), [(plot.roc, 10), (plot.precision_recall, 10), (plot.calibration, 1)])
def test_charts_of_many_classes_and_of_several_reports(chart, n_lines):
    report = ClassificationReport.from_probabilities(*noisy_probabilities(500, 12, 10))
    assert len(drawn(chart, report)[1]) == n_lines
    ax = chart({"$\\bad{$": report, "_other": report}, Figure().subplots(), label=3)
    ax.figure.draw_without_rendering()
    assert [text.get_text().partition(" (")[0] for text in ax.get_legend().get_texts()] == ["$\\bad{$: 3", "_other: 3"]
    with pytest.raises(ValueError, match="no class 'x'"):
        chart(report, label="x")
