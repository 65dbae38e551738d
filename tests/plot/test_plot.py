"""What each chart draws, read back from its axes."""

import importlib
import io
import itertools
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text
from sklearn.pipeline import make_pipeline

from gpuforest import RandomForestClassifier, RandomForestRegressor, plot
from gpuforest._analysis.oob_importance import Importance
from gpuforest._tuning.sweep import MEASURES, Sweep, sweep
from gpuforest.metrics import ClassificationReport
from gpuforest.plot._canvas import plain_number, shorten, shorten_all

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(120, 3)).astype(np.float32)
Y = X[:, 0] + X[:, 1] > RANDOM.normal(size=120)
AWKWARD = ["$\\nonsense{$", "_hidden", "C:\\$x"]
LONG = [f"a label that goes on and on, for far longer than any chart has room for, {n}" for n in range(26)]


@pytest.fixture(autouse=True)
def _no_windows():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def texts(artists):
    return [artist.get_text() for artist in artists]


def forest(**parameters):
    return RandomForestClassifier(**{"n_estimators": 30, "n_jobs": 1, "random_state": 0} | parameters)


def one_tree(X, y, kind=RandomForestClassifier):
    return kind(1, bootstrap=False, max_features=None, n_jobs=1, random_state=0).fit(X, y)[0]


def importance_of(mean, names):
    mean = np.array(mean, float)
    return Importance(mean, np.abs(mean) / 10, mean.clip(0) / mean.clip(0).sum(), np.array(names))


def sweep_of(**columns):
    values = np.arange(1.0, len(next(iter(columns.values()))) + 1)
    result = Sweep(columns, score=values, variance=values**2 / 100, nodes=values * 100, seconds=values / 2)
    result.scored_by = "score out of bag"
    return result


def draw(chart, labels, ax=None):
    """A chart that shows each of these labels."""
    n = len(labels)

    def reports():
        return dict.fromkeys(labels[:8], forest(oob_score=True).fit(X, Y).oob_report_)

    def explanation():
        frame = pd.DataFrame(np.resize(X, (len(X), n)), columns=labels)
        return forest(n_estimators=3).fit(frame, Y).explain(frame[:5])

    def dependence():
        frame = pd.DataFrame({"level": np.resize(labels, len(Y))})
        return forest(n_estimators=3).fit(frame, Y).partial_dependence(frame, "level")

    subjects = {
        **dict.fromkeys(["roc", "precision_recall", "calibration"], reports),
        **dict.fromkeys(["shap_summary", "shap_row"], explanation),
        "partial_dependence": dependence,
        "importance": lambda: importance_of(np.arange(1, n + 1), labels),
        "oob_curve": lambda: dict.fromkeys(labels, forest(oob_score=True).fit(X, Y)),
        "confusion": lambda: ClassificationReport.from_confusion(100 * np.eye(n, dtype=int) + np.eye(n, k=1), labels),
        "sweep": lambda: sweep_of(**{labels[0]: labels * 2, labels[1]: [labels[1]] * n + [labels[2]] * n}),
        "tree": lambda: one_tree(pd.DataFrame({labels[0]: labels}), labels),
    }
    if chart == "embedding":
        return plot.embedding(X[:n], labels, ax=ax)
    return getattr(plot, chart)(subjects[chart](), ax=ax)


@pytest.mark.parametrize("chart", plot.__all__)
def test_a_chart_draws_on_the_given_axes_and_its_labels_stay_text(chart):
    ax = Figure().subfigures(1, 2)[0].subplots()
    assert draw(chart, AWKWARD, ax) is ax
    assert not pyplot.get_fignums()
    picture = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.figure.savefig(picture, format="svg")
    written = " ".join(part.partition("</text>")[0] for part in picture.getvalue().split("<text")[1:])
    for label in AWKWARD:
        assert label in written


@pytest.mark.filterwarnings("error:constrained_layout")
@pytest.mark.parametrize("chart", plot.__all__)
def test_many_long_labels_fit_the_figure_and_do_not_overlap(chart):
    ax = draw(chart, LONG)
    ax.figure.draw_without_rendering()
    drawn, page = ax.figure.get_tightbbox(), ax.figure.bbox_inches
    assert page.contains(*drawn.min) and page.contains(*drawn.max)
    assert ax.bbox.width > page.width / 3
    level = [
        text for text in ax.findobj(Text) if text.get_visible() and "…" in text.get_text() and text.get_rotation() == 0
    ]
    assert len(level) >= 4 or chart == "partial_dependence"  # which turns its labels
    for first, second in itertools.combinations([text.get_window_extent() for text in level], 2):
        assert not first.overlaps(second)
    for box, text in zip(ax.patches, [text for text in ax.texts if "row" in text.get_text()], strict=False):
        assert box.get_window_extent().count_contains(text.get_window_extent().corners()) == 4


@given(st.text(), st.integers(1, 40))
def test_a_shortened_label_is_one_line_within_its_limit(label, longest):
    short = shorten(label, longest)
    assert len(short) == min(len(label), longest) and short.isprintable()
    assert short == label or len(label) > longest or not label.isprintable()


@given(st.lists(st.text("ab", max_size=60), max_size=12), st.integers(18, 40))
def test_labels_that_differ_still_do_when_shortened(middles, longest):
    labels = [f"{'<' * 20}{middle}{'>' * 20}" for middle in middles]
    short = shorten_all(labels, longest)
    assert len(set(short)) == len(set(labels)) == len(set(zip(short, labels, strict=True)))
    assert all(len(text) <= longest for text in short)


@pytest.mark.parametrize("chart", ["importance", "oob_curve", "confusion", "embedding", "sweep"])
def test_labels_that_differ_in_the_middle_keep_it(chart):
    lobes = ["upper", "lower", "middle"]
    ax = draw(chart, [f"Malignant neoplasm of {lobe} lobe, left bronchus or lung" for lobe in lobes])
    written = " ".join(texts(ax.findobj(Text)))
    assert all(lobe in written for lobe in lobes)


def test_a_trees_features_that_differ_in_the_middle_keep_it():
    frame = pd.DataFrame(X[:, :2], columns=[f"temperature_of_the_{side}_bearing_mean_24h" for side in ("fore", "aft")])
    written = " ".join(texts(plot.tree(one_tree(frame, Y)).texts))
    assert "fore" in written and "aft" in written


@pytest.mark.parametrize("values", [[1, 2, 5, 10, 20, 50, 100, 200, 500], ["squared_error", "friedman_mse"], range(30)])
def test_a_sweeps_values_do_not_overlap_in_narrow_axes(values):
    figure = Figure((11, 6), layout="constrained")
    lowest = [plot.sweep(sweep_of(a=values), ax=ax).child_axes[-1] for ax in figure.subplots(1, 4)]
    figure.draw_without_rendering()
    for panel in lowest:
        for left, right in itertools.pairwise(panel.get_xticklabels()):
            if left.get_rotation() % 90:
                pitch = np.ptp(panel.transData.transform([left.get_position(), right.get_position()])[:, 0])
                assert pitch * np.sin(np.radians(left.get_rotation())) * 72 / figure.dpi > left.get_fontsize()
            else:
                assert not left.get_window_extent().overlaps(right.get_window_extent())
    assert plot.sweep(sweep_of(a=values)).child_axes[-1].get_xticklabels()[0].get_rotation() == 0


def test_importance_ranks_bars_with_their_errors():
    mean = np.zeros(20_000)
    mean[[7, 19_999, 3]] = 0.3, 0.6, 0.1
    result = importance_of(mean, [f"g{n}" for n in range(20_000)])
    assert len(plot.importance(result).patches) == 20
    ax = plot.importance(result, top=2)
    assert texts(ax.get_yticklabels()) == ["g19999", "g7"] and ax.yaxis_inverted()
    assert [bar.get_width() for bar in ax.patches] == [0.6, 0.3]
    assert np.allclose(ax.collections[0].get_segments(), [[(0.54, 0), (0.66, 0)], [(0.27, 1), (0.33, 1)]])
    assert ax.get_ylabel() == "top 2 of 20,000"


def test_relative_importance_scales_bars_and_errors_alike():
    ax = plot.importance(importance_of([-1, 3, 1], [*"abc"]), relative=True)
    assert [bar.get_width() for bar in ax.patches] == [0.75, 0.25, 0]
    assert ax.collections[0].get_segments()[0][:, 0] == pytest.approx([0.675, 0.825])


def test_infinite_importances_need_relative():
    result = Importance(np.full(2, np.inf), np.full(2, np.inf), np.array([0.2, 0.8]), np.array([*"ab"]))
    with pytest.raises(ValueError, match="relative=True"):
        plot.importance(result)
    assert [bar.get_width() for bar in plot.importance(result, relative=True).patches] == [0.8, 0.2]


def test_oob_curves_count_trees_from_one():
    deep, shallow = (forest(oob_score=True, max_depth=depth).fit(X, Y) for depth in (None, 1))
    ax = plot.oob_curve({"deep": deep, "shallow": make_pipeline(shallow)})
    for line, each in zip(ax.lines, (deep, shallow), strict=True):
        assert np.array_equal(line.get_data(), [range(1, 31), each.oob_error_curve_])
    assert texts(ax.get_legend().texts) == ["deep", "shallow"]
    assert [key.get_color() for key in ax.get_legend().legend_handles] == [line.get_color() for line in ax.lines]
    assert (ax.get_ylim()[0], ax.get_ylabel()) == (0, "out-of-bag error rate")
    regressor = RandomForestRegressor(30, oob_score=True, n_jobs=1, random_state=0).fit(X, X[:, 0])
    assert plot.oob_curve(regressor).get_ylabel() == "out-of-bag mean squared error"
    with pytest.raises(ValueError, match="different units"):
        plot.oob_curve({"a": deep, "b": regressor})


def test_confusion_has_true_classes_in_rows():
    report = ClassificationReport.from_confusion([[999, 1, 0], [3, 1, 0], [0, 0, 0]], [*"abc"])
    for normalize, cells in {False: ["999", "1", "3", "1"], True: [">99%", "<1%", "75%", "25%"]}.items():
        ax = plot.confusion(report, normalize=normalize)
        assert texts(ax.texts) == cells
        assert [text.get_position() for text in ax.texts] == [(0, 0), (1, 0), (0, 1), (1, 1)]
        assert [text.get_color() for text in ax.texts] == ["white", "black"] * 2
    assert np.allclose(ax.images[0].get_array(), [[0.999, 0.001, 0], [0.75, 0.25, 0], [0, 0, 0]])
    assert (ax.get_ylabel(), ax.get_xlabel()) == ("true class", "predicted class")
    assert texts(ax.get_xticklabels()) == texts(ax.get_yticklabels()) == [*"abc"]


def test_confusion_of_hundreds_of_classes_labels_some():
    ax = plot.confusion(ClassificationReport.from_confusion(np.eye(450, dtype=int), np.arange(450) + 1000))
    assert not ax.texts and 20 <= len(ax.get_yticks()) <= 40
    assert texts(ax.get_yticklabels()) == [str(1000 + tick) for tick in ax.get_yticks()]


@pytest.mark.parametrize("n_classes", [1, 26, 45])
def test_embedded_points_have_their_legend_colour(n_classes):
    numbers = np.arange(120) % n_classes
    ax = plot.embedding(np.column_stack([numbers, X]), pd.Series([f"c{n:02}" for n in numbers]))
    legend, dots = ax.get_legend(), ax.collections[0]
    key = {name: tuple(mark.get_color()) for name, mark in zip(texts(legend.texts), legend.legend_handles, strict=True)}
    assert len(set(key.values())) == min(n_classes, 30)
    assert sorted(dots.get_offsets()[:, 1]) == sorted(X[:, 0])
    for (number, _), colour in zip(dots.get_offsets(), dots.get_facecolors(), strict=True):
        assert tuple(colour) == key["16 others" if number >= 29 else f"c{number:02.0f}"]


def test_embedding_takes_numbers_gaps_or_no_labels():
    dots = plot.embedding(X, np.where(Y, X[:, 0], np.nan)).collections[0]
    assert dots.colorbar and len(dots.get_offsets()) == 120
    assert dots.get_array().count() == Y.sum() and np.ma.allequal(dots.get_array(), dots.get_offsets()[:, 0])
    assert texts(plot.embedding(X[:3], ["a", None, "a"]).get_legend().texts) == ["None", "a"]
    assert texts(plot.embedding(X[:2], np.array([10, 9], object)).get_legend().texts) == ["9", "10"]
    assert plot.embedding(X, X[:, 0].astype(object)).collections[0].colorbar
    assert plot.embedding(X.tolist()).get_legend() is None


def test_a_million_points_keep_their_outlier_and_their_mix():
    points = np.random.default_rng(0).normal(size=(1_000_000, 2))
    points[123] = 8, 8
    ax = plot.embedding(points, np.arange(1_000_000) >= 750_000)
    dots = ax.collections[0]
    assert 5_000 < len(dots.get_offsets()) < 90_000 and (dots.get_offsets() == 8).all(axis=1).any()
    second = (dots.get_facecolors() == ax.get_legend().legend_handles[1].get_color()).all(axis=1)
    assert second[-5_000:].mean() == pytest.approx(0.25, abs=0.03)


def test_results_on_a_gpu_are_drawn(cuda):
    on_host, on_gpu = (plot.embedding(xp.asarray(X), xp.asarray(Y)).collections[0] for xp in (np, cuda))
    assert np.array_equal(on_host.get_offsets(), on_gpu.get_offsets())
    assert np.array_equal(on_host.get_facecolors(), on_gpu.get_facecolors())


def test_sweep_has_a_panel_for_each_measure_and_a_line_for_each_other_setting():
    result = sweep_of(kind=[*"aaabbb"], depth=[None, 10, 2] * 2, fixed=[1] * 6)
    ax = plot.sweep(result)
    for panel, measure in zip(ax.child_axes, MEASURES, strict=True):
        assert measure in panel.get_ylabel()
        assert np.array_equal([line.get_ydata() for line in panel.lines], result[measure][[[2, 1, 0], [5, 4, 3]]])
        assert np.allclose([line.get_xdata() for line in panel.lines], [0, 1, 2], atol=0.1)
    assert (texts(panel.get_xticklabels()), panel.get_xlabel()) == (["2", "10", "None"], "depth")
    assert ax.child_axes[0].collections[0].get_segments()[0][:, 1] == pytest.approx([2.7, 3.3])
    assert (texts(ax.get_legend().texts), ax.get_legend().get_title().get_text()) == (["a", "b"], "kind")

    ax = plot.sweep(result, "kind", measure="nodes")
    assert not ax.child_axes
    assert [line.get_ydata().tolist() for line in ax.lines] == [[100, 400], [200, 500], [300, 600]]


def test_a_sweep_of_single_fits_has_no_variance():
    ax = plot.sweep(sweep(forest(), {"max_depth": [1, 2]}, X, Y, repeats=1, progress=False))
    assert [texts(panel.texts) for panel in ax.child_axes] == [[], ["not measured"], [], []]
    assert ax.get_legend() is None


def boxes(ax):
    """The boxes' texts on one line each, in the order of `to_text`: a parent, then its children from the top."""
    at = {text.get_position(): " ".join(text.get_text().split()) for text in ax.texts}
    at = {(int(x), y): text for (x, y), text in at.items() if not text.startswith("…")}
    children = {}
    for edge in ax.collections[0].get_segments():
        children.setdefault((int(edge[0, 0]), edge[0, 1]), []).append((int(edge[-1, 0]), edge[-1, 1]))

    def below(place):
        return [at[place], *(text for child in sorted(children.get(place, [])) for text in below(child))]

    return below(min(at))


def test_a_tree_shows_tests_outcomes_and_where_it_goes_on():
    frame = pd.DataFrame({"age": [1, 2, 3, 4, 8, 8, 9, 9, 9], "pet": [*"abab", *"aabbb"]})
    tree = one_tree(frame, [*"xxxx", *"yyzzz"])
    whole = boxes(plot.tree(tree))
    assert whole[:3] == ["all rows x (44%, 9 rows)", "age <= 6 x (100%, 4 rows)", "age > 6 or missing z (60%, 5 rows)"]
    cut = plot.tree(tree, max_depth=1)
    assert boxes(cut) == whole[:3] and "… node\n  2" in texts(cut.texts)
    assert boxes(plot.tree(tree, root=2)) == whole[2:]
    assert boxes(plot.tree(tree, feature_names=["years", "animal"]))[1].startswith("years <= 6")
    assert len({box.get_facecolor() for box in plot.tree(tree).patches}) == 5


@settings(max_examples=10)
@given(seed=st.integers(0, 1000))
def test_a_tree_has_the_tests_of_its_text(seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"n": random.choice([1, 2, np.nan], 25), "c": random.choice([*"abcde", None], 25)})
    tree = one_tree(frame, random.normal(size=25), RandomForestRegressor)
    rules = [" ".join(line.partition("--- ")[2].split()) for line in tree.to_text().splitlines()]
    drawn = boxes(plot.tree(tree, Figure().subplots(), max_depth=10))
    assert [text.rsplit(" ", 3)[0] for text in drawn[1:]] == [rule for rule in rules if not rule.startswith("value")]


def test_a_tree_counts_the_levels_that_do_not_fit():
    levels = np.repeat([f"level {n:03}" for n in range(200)], 5)
    drawn = boxes(plot.tree(one_tree(pd.DataFrame({"c": levels}), levels < "level 080")))
    assert "c in {level 000, level 001, level 002, +77 more} True (100%, 400 rows)" in drawn


def test_a_long_class_takes_a_free_line_of_its_box():
    tree = one_tree(X[:2], ["glandular tissue, left side", "other"])
    assert texts(plot.tree(tree, max_depth=0).texts)[0] == "all rows\nglandular tissue, left side\n(50%, 2 rows)"


def test_a_trees_text_shrinks_with_its_figure():
    ax = draw("tree", LONG)
    ax.figure.set_size_inches(ax.figure.get_size_inches() * (0.6, 1))
    ax.figure.set_dpi(300)
    ax.figure.draw_without_rendering()
    for box, text in zip(ax.patches, [text for text in ax.texts if "row" in text.get_text()], strict=True):
        assert box.get_window_extent().count_contains(text.get_window_extent().corners()) == 4


def test_only_tiny_and_huge_numbers_have_an_exponent():
    written = [plain_number(value, 4) for value in (0.0, -17_194.0, 5e-5, 2.5, 1e-9, 1e300)]
    assert written == ["0", "-17,190", "0.00005", "2.5", "1e-09", "1e+300"]


def test_a_tree_shows_the_chosen_output():
    tree = one_tree(X[:4], np.array([[1, 5], [1, 7], [1, 7], [1, 7]]))
    assert boxes(plot.tree(tree, max_depth=0)) == ["all rows 1 (100%, 4 rows)"]
    assert boxes(plot.tree(tree, max_depth=0, output=1)) == ["all rows 7 (75%, 4 rows)"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.importance(np.ones(3)), "oob_importance"),
        (lambda: plot.importance(importance_of([1], ["a"]), top=20_000), "top == 20000"),
        (lambda: plot.importance(importance_of([1], ["a"]), Figure().subplots(2)), "one Matplotlib Axes"),
        (lambda: plot.oob_curve(forest().fit(X, Y)), "oob_score=True"),
        (lambda: plot.confusion(np.eye(2)), "ClassificationReport"),
        (lambda: plot.confusion(ClassificationReport.from_labels(range(3000), range(3000))), "has 3,000"),
        (lambda: plot.embedding(X[:, :1]), "two columns"),
        (lambda: plot.embedding(X, Y[:5]), "one for each point"),
        (lambda: plot.embedding(X * np.nan), "missing or infinite"),
        (lambda: plot.sweep({}), "gpuforest.sweep"),
        (lambda: plot.sweep(sweep_of(a=[1]), "b"), r"\['a'\], not 'b'"),
        (lambda: plot.sweep(sweep_of(a=[1]), measure="time"), "seconds, not 'time'"),
        (lambda: plot.sweep(sweep_of(a=range(40), b=range(40))), "40 lines"),
        (lambda: plot.tree(forest().fit(X, Y)), r"forest\[0\]"),
        (lambda: plot.tree(one_tree(X, Y), root=-1), "root == -1"),
        (lambda: plot.tree(one_tree(X, Y), output=1), "output == 1"),
        (lambda: plot.tree(one_tree(X, Y), feature_names=["a"]), "1 names"),
        (lambda: plot.tree(one_tree(np.c_[:200], np.arange(200), RandomForestRegressor), max_depth=None), "128 ends"),
        (lambda: plot.tree(one_tree(np.c_[:40], np.arange(40) % 2), max_depth=None), "20 levels"),
    ],
)
def test_bad_input_names_its_cause_and_opens_no_figure(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
    assert not pyplot.get_fignums()


def test_without_matplotlib_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delitem(sys.modules, "gpuforest.plot")
    with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
        importlib.import_module("gpuforest.plot")
