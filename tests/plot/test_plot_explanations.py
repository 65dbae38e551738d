"""What the charts of SHAP values and partial dependence draw, read back from their axes."""

from functools import cache

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

from gpuforest import RandomForestClassifier, RandomForestQuantileRegressor, plot
from tests.analysis.test_explain import customers
from tests.support.problems import make, table

NAME = "$\\plan{$"


@cache
def fitted():
    frame, y = customers()
    frame = frame.rename(columns={"<b>plan": NAME})
    return make(RandomForestClassifier).fit(frame, y), frame


def drawn(chart, *arguments, **options):
    """Drawing fails if the user's text is taken for a formula."""
    ax = chart(*arguments, ax=Figure().subplots(), **options)
    ax.figure.draw_without_rendering()
    return ax


def texts(labels):
    return [label.get_text() for label in labels]


def test_the_summary_has_a_dot_for_each_value_of_the_top_features():
    forest, frame = fitted()
    result = forest.explain(frame)
    ax = drawn(plot.shap_summary, result, top=2, output="leaves")
    assert texts(ax.get_yticklabels()) == ["age", NAME]
    places, colours = ax.collections[0].get_offsets(), ax.collections[0].get_facecolors()
    assert_array_equal(places[:, 0], result.values[:, :2, 0].T.ravel())
    assert_array_equal(places[:, 1].round(), np.repeat([0, 1], len(frame)))
    assert colours[frame["age"].argmax(), 0] > colours[frame["age"].argmin(), 0]


def test_a_rows_bars_lead_from_the_base_value_to_its_prediction():
    forest, frame = fitted()
    result, shares = forest.explain(frame[:5]), forest.predict_proba(frame[:5])[3]
    ax = drawn(plot.shap_row, result, 3, top=2)
    assert set(texts(ax.get_yticklabels())) > {f"age = {frame['age'][3]}", "1 other feature"}
    assert_allclose(ax.patches[-1].get_x(), result.base_values[3, shares.argmax()])
    assert_allclose(ax.patches[0].get_x() + ax.patches[0].get_width(), shares.max(), atol=1e-6)
    with pytest.raises(ValueError, match=r"one of \['leaves', 'stays'\]"):
        plot.shap_row(result, output=1)


def test_a_rows_chart_says_what_it_explains_with_enough_digits():
    X, y = table(RandomForestQuantileRegressor)
    forest = make(RandomForestQuantileRegressor).fit(X, y + 1e6)
    ax = drawn(plot.shap_row, forest.explain(X[:1]))
    assert ax.get_xlabel() == "predicted mean"
    assert_allclose(float(ax.get_title().split()[-1].replace(",", "")), forest.predict(X[:1], "mean"), 0, 0.01)


@pytest.mark.parametrize("feature", ["age", NAME, "since"])
def test_one_feature_gives_the_mean_over_the_rows_curves(feature):
    forest, frame = fitted()
    result = forest.partial_dependence(frame[:7], feature, individual=True)
    ax = drawn(plot.partial_dependence, result)
    assert_array_equal([line.get_ydata() for line in ax.lines], [*result.individual[0], result.average[0]])
    assert ax.get_xlabel() == feature and "stays" in ax.get_ylabel()


def test_two_features_give_a_map():
    forest, frame = fitted()
    result = forest.partial_dependence(frame, ("since", NAME), 5)
    ax = drawn(plot.partial_dependence, result)
    assert_array_equal(ax.collections[0].get_array(), result.average[0].T)
    assert texts(ax.get_yticklabels()) == ["basic", "plus"]


def test_each_class_gets_a_curve_unless_one_is_chosen():
    X, y = table()
    result = make(RandomForestClassifier).fit(X, y).partial_dependence(X, 0, [1, -1, 0])
    assert texts(drawn(plot.partial_dependence, result).get_legend().get_texts()) == ["0", "1", "2"]
    (line,) = drawn(plot.partial_dependence, result, output=1).lines
    assert_array_equal(line.get_ydata(), result.average[1, [1, 2, 0]])
