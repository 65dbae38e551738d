"""Classification reports."""

import datetime
import pickle
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import accuracy_score, confusion_matrix, precision_recall_fscore_support

from gpuforest._display import Table, format_number
from gpuforest._inputs.targets import number_labels
from gpuforest.metrics import ClassificationReport
from gpuforest_kernels.host.distinct import MOST_DISTINCT, factorise

from_labels, from_confusion = ClassificationReport.from_labels, ClassificationReport.from_confusion

TRUE, PREDICTED = np.array([2, 0, 1, 2, 2, 0]), np.array([2, 3, 2, 2, 0, 0])
MATRIX = [[1, 0, 0, 1], [0, 0, 1, 0], [1, 0, 2, 0], [0, 0, 0, 0]]
WORDS = np.array(["", "ant", "bee", "élan"])


def test_the_published_mammogram_results():
    published = np.array([[92, 15, 3], [8, 60, 17], [5, 28, 92]])
    report = from_confusion(published.T, ["Fatty", "Glandular", "Dense"])
    assert report.accuracy == 0.7625
    assert str(report) == (
        "Confusion\n"
        "true \\ predicted  Fatty  Glandular  Dense\n"
        "Fatty                92          8      5\n"
        "Glandular            15         60     28\n"
        "Dense                 3         17     92\n"
        "\n"
        "class             precision  recall      F1      F2    F0.5  support\n"
        "Fatty                0.8364  0.8762  0.8558  0.8679  0.8440      105\n"
        "Glandular            0.7059  0.5825  0.6383  0.6036  0.6772      103\n"
        "Dense                0.7360  0.8214  0.7764  0.8028  0.7516      112\n"
        "macro average        0.7594  0.7600  0.7568  0.7581  0.7576\n"
        "weighted average     0.7592  0.7625  0.7580  0.7601  0.7580\n"
        "\n"
        "recognition rate  76.25%\n"
        "rows                 320"
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=150)
@given(
    rows=st.lists(
        st.tuples(st.integers(0, 3), st.integers(1, 4), st.sampled_from([0, 1, 0.3, 1e-9, 7e5])),
        min_size=1,
        max_size=30,
    ),
    names=st.sampled_from([np.arange(6), np.arange(6) * 3 - 4, np.arange(6) * 10**12, np.array([*"fedcba"])]),
    chosen=st.none() | st.lists(st.integers(0, 5), min_size=1, unique=True),
    weighted=st.booleans(),
    beta=st.sampled_from([0, 1e-9, 0.5, 1, 2, 1e9, np.inf]),
)
def test_reports_agree_with_scikit_learn(rows, names, chosen, weighted, beta):
    true, predicted, weights = map(np.array, zip(*rows, strict=True))
    true, predicted, weights = names[true], names[predicted], weights if weighted and weights.any() else None
    labels = None if chosen is None else names[chosen]
    report = from_labels(true, predicted, weights, labels=labels)
    assert_array_equal(report.labels, np.union1d(true, predicted) if labels is None else labels)
    assert report.accuracy == pytest.approx(accuracy_score(true, predicted, sample_weight=weights), rel=1e-12)
    options = {"labels": labels, "sample_weight": weights}
    if np.isin(report.labels, true).any():
        assert_allclose(report.confusion, confusion_matrix(true, predicted, **options), rtol=1e-12)
    for average, ours in {None: report, "macro": report.macro, "weighted": report.weighted}.items():
        theirs = precision_recall_fscore_support(
            true, predicted, beta=beta, average=average, zero_division=np.nan, **options
        )
        # scikit-learn finds some sums of weights by subtraction.
        assert_allclose([ours.precision, ours.recall, ours.f_beta(beta)], theirs[:3], rtol=1e-6)
        assert_array_equal(ours.f1, ours.f_beta(1))
        if average is None:
            assert_allclose(report.support, theirs[3], rtol=1e-6)


def test_a_ratio_with_nothing_under_it_is_nan_and_prints_as_a_dash():
    report = from_labels(TRUE, PREDICTED)
    assert np.isnan([report.precision[1], report.recall[3]]).all() and report.f1[1] == report.f1[3] == 0
    lines = [line.split() for line in str(report).splitlines()]
    assert ["1", "-", "0.0000", "0.0000", "0.0000", "0.0000", "1"] in lines
    empty = from_confusion(np.zeros((2, 2), int))
    assert np.isnan([empty.accuracy, empty.macro.f1, empty.weighted.recall]).all() and "nan" not in str(empty)


TEXT_FORMS = [
    *(np.asarray, list, tuple, lambda y: y.tolist(), lambda y: y[:, None]),
    *(lambda y, dtype=dtype: y.astype(dtype) for dtype in (object, "T", ">U9")),
    *(lambda y, dtype=dtype: pd.Series(y, dtype=dtype) for dtype in (object, "str", "string", "category")),
    lambda y: pd.Series(y, index=np.arange(len(y))[::-1]),
    lambda y: pd.Series(y, dtype=pd.ArrowDtype(pa.string())),
    lambda y: pd.Series(pd.Categorical(y, ["unused", *WORDS[::-1]])),
    *(pd.Categorical, pd.Index, pd.DataFrame, pl.Series, pa.array),
    lambda y: pl.Series(y, dtype=pl.Categorical),
    lambda y: pl.Series(y, dtype=pl.Enum(["unused", *WORDS[::-1]])),
    lambda y: pa.chunked_array([pa.array(y[:2]).dictionary_encode(), pa.array(y[2:]).dictionary_encode()]),
]


@pytest.mark.parametrize("form", TEXT_FORMS)
def test_strings_in_any_container(form):
    for predicted in (form(WORDS[PREDICTED]), WORDS[PREDICTED]):
        report = from_labels(form(WORDS[TRUE]), predicted)
        assert report.labels.tolist() == WORDS.tolist() and report.confusion.tolist() == MATRIX


@pytest.mark.parametrize(
    "form",
    [
        *(lambda y, dtype=dtype: y.astype(dtype) for dtype in ("u1", "i1", "u8", ">i4", "f2", "f8", object)),
        *(lambda y, dtype=dtype: pd.Series(y, dtype=dtype) for dtype in ("Int64", "category", "int8[pyarrow]")),
        *(lambda y: y.tolist(), pl.Series, lambda y: pa.chunked_array([pa.array(y).dictionary_encode()])),
    ],
)
def test_numbers_of_any_type_meet(form):
    report = from_labels(form(TRUE), PREDICTED)
    assert report.labels.tolist() == [0, 1, 2, 3] and report.confusion.tolist() == MATRIX


@pytest.mark.parametrize(
    "labels",
    [
        np.array([-128, -1, 0, 127], np.int8),
        np.array([b"a", b"b", b"c", b"\xff"]),
        np.arange(4).astype("M8[ns]"),
        np.array([datetime.date(2020, 1, day) for day in range(1, 5)]),
        pd.Series(pd.cut([5, 15, 105, 1005], [0, 10, 100, 1000, 2000])).array,
    ],
)
def test_labels_keep_their_values(labels):
    report = from_labels(pd.Series(labels[TRUE]), labels[PREDICTED])
    assert list(report.labels) == list(labels) and report.confusion.tolist() == MATRIX


def test_booleans_are_labels_and_equal_zero_and_one():
    report = from_labels([True, False, True], pl.Series([True, True, True]))
    assert report.labels.dtype == bool and report.confusion.tolist() == [[0, 1], [0, 2]]
    assert from_labels([True, False], [1, 2]).confusion.tolist() == [[0, 0, 1], [0, 1, 0], [0, 0, 0]]


def test_large_integers_are_not_rounded_together():
    large = 2**62 + np.arange(2)
    assert from_labels(large, large[::-1].astype(np.uint64)).confusion.tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize("dtype", ["U7", "S3", "f4", "f8", "i8", "M8[s]"])
@pytest.mark.parametrize("n_labels", [1, 3000, MOST_DISTINCT + 1])
def test_long_vectors_are_numbered_as_a_sort_would(dtype, n_labels):
    column = (np.random.default_rng(0).permutation(140_000) % n_labels * 70 - 70_000).astype(dtype).repeat(2)[::2]
    for ours, theirs in zip(number_labels(column), np.unique(column, return_inverse=True), strict=True):
        assert_array_equal(ours, theirs)
    assert (factorise(column) is None) == (len(set(column.tolist())) > MOST_DISTINCT)


def test_long_vectors_of_floats_have_one_zero_and_no_nan():
    assert number_labels(np.tile([0.0, -0.0, 1.0], 30_000))[0].tolist() == [0, 1]
    with pytest.raises(ValueError, match="missing"):
        number_labels(np.append(np.zeros(70_000), np.nan))


@pytest.mark.parametrize(
    ("true", "fault"),
    [
        *((gaps, "y_true.*missing") for gaps in ([1, np.nan], [1, np.inf], [1, None], ["a", None], ["a", np.nan])),
        *((pd.Series(["a", None], dtype=dtype), "y_true.*missing") for dtype in (object, "str", "category")),
        *((pl.Series(gaps), "y_true.*missing") for gaps in (["a", None], [1, None], [True, None])),
        (pl.Series([None, None], dtype=pl.String), "missing"),
        (pd.Series([1, None], dtype="Int64"), "missing"),
        (np.ma.masked_equal([1, 2], 2), "missing"),
        *((mixed, "one kind") for mixed in (["a", 1], [1, "a"], ["a", ["b"]], pd.Series(["a", 1]))),
        *((other, "together.*one kind") for other in (["1", "2"], [b"1", b"2"], np.array([1, 2], "M8[ns]"))),
        ([0.5, 1], "continuous"),
        ([1j, 2], "Complex"),
        *((empty, "empty") for empty in ([], pl.Series([], dtype=pl.String))),
        ([1, 2, 3], "y_true has 3 and y_pred 2"),
        *((shaped, "must be a vector") for shaped in (np.eye(2), 1, None, "ab")),
    ],
)
def test_bad_labels_are_refused(true, fault):
    with pytest.raises(ValueError, match=fault):
        from_labels(true, [1, 2])


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"sample_weight": [1, -1]}, "Negative"),
        ({"sample_weight": [1, np.nan]}, "NaN"),
        ({"sample_weight": [0, 0]}, "all zero"),
        ({"sample_weight": [1]}, "shape"),
        ({"sample_weight": [1e308, 1e308]}, "add up"),
        ({"labels": [2, 1, 2]}, "2 more than once"),
        ({"labels": ["1"]}, "labels together.*one kind"),
        ({"labels": []}, "labels.*empty"),
        *(({"betas": [beta]}, "beta must") for beta in (-1, np.nan, "1")),
    ],
)
def test_bad_options_are_refused(options, fault):
    with pytest.raises(ValueError, match=fault):
        from_labels([1, 2], [1, 2], **options)


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        *(([shaped], "square") for shaped in ([1, 2], np.ones((2, 3)), np.ones((0, 0)))),
        *(([[[cell]]], "finite numbers") for cell in (-1, np.nan, np.inf, "1", None)),
        ([np.eye(2), ["a"]], "1 labels for a matrix of 2"),
        ([pd.DataFrame(np.eye(2), ["a", "b"], ["b", "a"])], "same order"),
    ],
)
def test_bad_matrices_are_refused(arguments, fault):
    with pytest.raises(ValueError, match=fault):
        from_confusion(*arguments)


def test_matrices_of_frames_and_of_any_size_of_count():
    assert from_confusion(pd.crosstab(np.array([*"abb"]), np.array([*"aab"]))).labels.tolist() == ["a", "b"]
    for matrix in (np.full((2, 2), 255, np.uint8), np.full((2, 2), 2**63 - 1), np.full((2, 2), 1e-320)):
        assert from_confusion(matrix).precision.tolist() == [0.5, 0.5]


def test_a_report_is_a_value_of_its_own():
    matrix, labels = np.array(MATRIX), WORDS.copy()
    report = from_confusion(matrix, labels, betas=[3])
    matrix[:], labels[:] = 0, "x"
    twin = pickle.loads(pickle.dumps(report))
    assert twin.confusion.tolist() == MATRIX and str(twin) == str(report) and "F3" in str(report)
    frame = pd.DataFrame(report.to_dict())
    assert list(frame) == ["label", "precision", "recall", "F3", "support"] and list(frame.label) == list(WORDS)
    with pytest.raises(ValueError, match="read-only"):
        report.confusion[0, 0] = 9


def test_a_choice_of_labels_is_noted_when_it_hides_rows():
    assert "not listed" in str(from_labels(TRUE, PREDICTED, labels=[2, 0]))
    assert "not listed" not in str(from_labels(TRUE, PREDICTED, labels=[9, 3, 2, 1, 0]))


def test_many_classes_need_no_matrix():
    true = np.arange(100_000).repeat(2)
    predicted = np.where(true == 777, 5, true)
    report = from_labels(true, predicted)
    assert report.precision[5] == 0.5 and report.recall[777] == 0 and report.sparse_confusion()[777, 5] == 2
    with pytest.raises(ValueError, match=r"100,000 classes would take 80.0 GB"):
        _ = report.confusion
    lines = str(report).splitlines()
    assert len(lines) < 60 and lines[2].split() == ["777", "5", "2"]
    assert from_labels(true, predicted, labels=[777, 5]).confusion.tolist() == [[0, 2], [0, 2]]


def test_long_labels_head_their_columns_by_number():
    labels = [f"a very long name for a class, with its number at the end: {number}" for number in range(12)]
    lines = str(from_confusion(np.eye(12, dtype=int) * 1234, labels)).splitlines()
    assert lines[1].endswith("#12") and lines[13].startswith("#12 a very long") and "end: 11" in lines[13]
    assert max(map(len, lines)) <= 150
    assert "Confusion" in str(from_confusion(np.eye(26, dtype=int) * 150, [*"ABCDEFGHIJKLMNOPQRSTUVWXYZ"]))


def parsed(html):
    """The tags and the texts."""
    parser, tags, texts = HTMLParser(), set(), []
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(html)
    return tags, texts


def test_labels_stay_text():
    labels = ["<script>alert(1)</script>", '"><i>&amp;', "two\nlines\x1b[31m"]
    report = from_confusion(np.eye(3), labels)
    tags, texts = parsed(report._repr_html_())
    assert tags <= {"div", "p", "b", "table", "thead", "tbody", "tr", "th", "td"} and set(labels[:2]) <= set(texts)
    assert "two\\nlines\\x1b[31m" in str(report) and "\x1b" not in str(report)
    assert "i" not in parsed(Table(["<i>"], [["<i>"]], "<i>", "<i>").html())[0]


def test_tables_line_up_in_a_terminal():
    assert Table(["", "n"], [["猫", "1"], ["e\u0301", "22"]]).text() == "     n\n猫   1\ne\u0301   22"
    values = [np.nan, -0.0, 1234, 0.5, 1e-9, -3e20, np.inf]
    assert [*map(format_number, values)] == ["-", "0.0000", "1,234", "0.5000", "1.000e-09", "-3.000e+20", "inf"]


@pytest.mark.parametrize(
    "labels", [np.arange(3), np.arange(400) * 3 - 9, np.arange(4) * 2**40, np.arange(4.0), [False, True]]
)
@pytest.mark.parametrize("weighted", [False, True])
def test_a_gpu_gives_the_same_report(cuda, labels, weighted):
    random = np.random.default_rng(0)
    arrays = [*random.choice(labels, (2, 2000)), random.random(2000)][: 2 + weighted]
    expected = from_labels(*arrays)
    for moved in ({0, 1, 2}, {0}, {1}, {2}):
        report = from_labels(*(cuda.asarray(each) if index in moved else each for index, each in enumerate(arrays)))
        assert_array_equal(report.labels, expected.labels, strict=True)
        assert_allclose(report.confusion, expected.confusion, rtol=1e-12, strict=True)
    again = from_confusion(cuda.asarray(expected.confusion), cuda.asarray(labels[: len(expected.labels)]))
    assert_array_equal(again.confusion, expected.confusion)


def test_rows_stay_on_their_gpu(cuda, machine):
    machine.n_devices = 2
    with cuda.cuda.Device(1):
        arrays = [cuda.asarray(np.tile(each, 5000)) for each in (TRUE, PREDICTED, np.ones(6))]
    machine.reset_counters()
    assert (from_labels(*arrays).confusion / 5000).tolist() == MATRIX
    assert machine.bytes_to_host + machine.bytes_to_device < 1000


def test_bad_input_on_a_gpu_is_refused(cuda):
    good = cuda.asarray([1, 2])
    for arguments in ([[1, -np.nan], good], [good, [0.5, 1]], [good, good, [1, np.nan]], [good, good, [1, -1]]):
        with pytest.raises(ValueError, match=r"missing|continuous|Negative"):
            from_labels(*map(cuda.asarray, arguments))


@pytest.mark.parametrize("n_others", [0, 50])
def test_long_labels_that_differ_in_the_middle_print_apart(n_others):
    upper, lower = (f"Malignant neoplasm of the {lobe} lobe, left bronchus or lung" for lobe in ("upper", "lower"))
    others = list(map(str, range(n_others)))
    report = ClassificationReport.from_labels([upper, upper, lower, lower, *others], [lower] * 4 + others)
    matrix, classes, _ = str(report).split("\n\n")
    assert all(lobe in table for lobe in ("upper", "lower") for table in (matrix, classes))
