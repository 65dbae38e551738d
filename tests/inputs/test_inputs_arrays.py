"""Arrays, lists, sparse matrices and arrays on a GPU."""

import subprocess
import sys
import tracemalloc
from decimal import Decimal

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from gpuforest._inputs import learn, to_host

nan = np.nan
SMALL = np.array([[3, 0, 1], [0, 0, 1], [7, 2, 0], [3, 0, 0], [0, 5, 1]])


def dense(matrix):
    """The whole matrix, after checking that slices of rows and of columns agree and cast exactly."""
    values = matrix.values.get() if matrix.gpu is not None else matrix.values
    n_rows, n_features = values.shape
    by_rows = np.vstack([values[first : first + 2] for first in range(0, n_rows, 2)])
    by_columns = np.hstack([values[:, first : first + 2] for first in range(0, n_features, 2)])
    assert type(by_rows) is np.ndarray
    assert_array_equal(by_rows, by_columns)
    assert_array_equal(by_rows.astype(matrix.dtype), by_rows)
    return by_rows.astype(np.float64)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    ("code", "expected"),
    [(code, "f4") for code in ("b1", "i1", "u1", "i2", "u2", "f2", "f4")]
    + [(code, "f8") for code in ("i4", "u4", "i8", "u8", "f8", "g")],
)
def test_real_arrays_are_passed_on_without_a_copy(code, expected, order):
    X = SMALL.astype(order + code)[::-1, ::2]
    X.flags.writeable = False
    schema, learned = learn(X)
    for matrix in (learned, schema.read(X)):
        assert matrix.values is X
        assert (matrix.dtype, matrix.gpu) == (np.dtype(expected), None)
    assert (schema.n_features, schema.names, schema.n_levels.tolist()) == (2, None, [0, 0])


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_subclasses_become_plain_views(tmp_path):
    mapped = np.memmap(tmp_path / "table", np.float32, "w+", shape=SMALL.shape)
    mapped[:] = SMALL
    for X in (mapped, np.matrix(SMALL), np.ma.masked_array(SMALL), np.ma.masked_array(SMALL, mask=False)):
        values = learn(X)[1].values
        assert type(values) is np.ndarray and np.shares_memory(values, X)


def test_masked_is_missing_whatever_lies_under_the_mask():
    X = np.ma.masked_equal([[1, 5], [2**62, 9], [2, 2**62]], 2**62)
    schema, matrix = learn(X, [1])
    assert_array_equal(dense(matrix), [[1, 0], [nan, 1], [2, nan]])
    assert schema.levels(1).tolist() == [5, 9]
    assert X.data[1, 0] == 2**62
    words = np.ma.masked_equal([["b"], ["?"], ["a"]], "?")
    assert_array_equal(dense(learn(words)[1]), [[1], [nan], [0]])


def test_infinities_are_ordinary_values():
    X = [[np.inf, np.inf], [-np.inf, -np.inf], [0.0, -0.0], [1e300, 0.0]]
    assert_array_equal(dense(learn(X, [1])[1]), [[np.inf, 2], [-np.inf, 0], [0, 1], [1e300, 1]])


def test_lists_keep_each_cell_as_it_is():
    rows = [[1.5, "b", 2**60, True, Decimal("0.1")], [None, "a", 2**60 + 1, nan, 2], [10, nan, None, False, None]]
    schema, matrix = learn(rows)
    assert_array_equal(dense(matrix), [[1.5, 1, 0, 1, 0.1], [nan, 0, 1, nan, 2], [10, nan, nan, 0, nan]])
    assert schema.n_levels.tolist() == [0, 2, 0, 0, 0]
    assert_array_equal(dense(learn([[0.5, 2**60], [1.5, 2**60 + 1]])[1]), [[0.5, 0], [1.5, 1]])


@pytest.mark.parametrize("dtype", ["U", "S", object, np.dtypes.StringDType()])
def test_string_arrays_are_read_column_by_column(dtype):
    schema, matrix = learn(np.array([["pear", "10"], ["fig", "9"], ["pear", ""]], dtype))
    assert_array_equal(dense(matrix), [[1, 10], [0, 9], [1, nan]])
    assert_array_equal(dense(schema.read([["plum", "8"], [None, "9"]])), [[-1, 8], [nan, 9]])


@pytest.mark.parametrize("family", ["matrix", "array"])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
def test_sparse_equals_dense(form, family):
    X = getattr(scipy.sparse, f"{form}_{family}")(SMALL)
    assert_array_equal(dense(learn(X)[1]), SMALL)
    keep = np.array([1, 1, 0, 1, 1], bool)
    assert_array_equal(dense(learn(X, [0], keep)[1]), [[1, 0, 1], [0, 0, 1], [1, 0, 0], [0, 5, 1]])


def test_sparse_duplicates_are_summed_but_not_in_place():
    X = scipy.sparse.csr_array(([1.0, 2.0, 4.0, nan], [1, 0, 1, 0], [0, 3, 4]))
    assert_array_equal(dense(learn(X)[1]), [[2, 5], [nan, 0]])
    assert X.indices.tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize("form", ["sparse", "masked", "huge"])
def test_large_arrays_are_never_copied_whole(form):
    X = np.zeros((2000, 1000), np.int64)
    X[:, 3] = np.arange(2000) + (2**60 if form == "huge" else 0)
    n_bytes = X.nbytes
    X = {"sparse": scipy.sparse.coo_array, "masked": lambda X: np.ma.masked_equal(X, 7), "huge": np.asarray}[form](X)
    tracemalloc.start()
    try:
        values = learn(X, [5], np.arange(2000) > 0)[1].values
        shapes = values[:10].shape, values[:, :10].shape
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert shapes == ((10, 1000), (1999, 10))
    assert peak < n_bytes / 10


@pytest.mark.parametrize("wrap", [np.asarray, np.ndarray.tolist, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    ("column", "dtype"),
    [
        ([2**53 - 1, 2**53, 2**53 + 1, 2**53 + 2], np.int64),
        ([-(2**63), -(2**63) + 1, -(2**63) + 2, 2**63 - 1], np.int64),
        ([0, 2**64 - 3, 2**64 - 2, 2**64 - 1], np.uint64),
        ([1, 2, 3, *[2**63 - 1] * 9], np.int64),
        ([1, 2, 3, *(2**58 * k for k in range(1, 9))], np.int64),
    ],
)
def test_neighbouring_integers_stay_apart(column, dtype, wrap):
    X = np.array([column, range(len(column))], dtype).T
    schema, matrix = learn(wrap(X))
    values = dense(matrix)
    assert_array_equal(np.unique(values[:, 0], return_inverse=True)[1], np.unique(X[:, 0], return_inverse=True)[1])
    assert_array_equal(values[:, 1], X[:, 1])
    assert_array_equal(dense(schema.read(X)), values)
    assert_array_equal(schema.to_user_units(0, values[:, 0]), X[:, 0].astype(float))


def test_an_origin_applies_to_any_storage():
    schema, matrix = learn(np.array([[2**60], [2**60 + 1]]))
    first = dense(matrix)[0, 0]
    assert dense(schema.read([[2.0**60 + 256]])) == first + 256
    assert dense(schema.read(np.array([[2**60 + 3]], np.uint64))) == first + 3
    assert dense(schema.read(np.array([[0]], np.int8))) == first - 2.0**60


@pytest.mark.parametrize("choice", [[0, 2], (2, 0, 0), np.array([0, 2]), [True, False, True], np.array([1, 0, 1]) > 0])
def test_numeric_columns_can_be_declared_categorical(choice):
    schema, matrix = learn(SMALL, choice)
    assert schema.n_levels.tolist() == [3, 0, 2]
    assert schema.levels(0).tolist() == [0, 3, 7]
    assert dense(matrix)[:, 0].tolist() == [1, 0, 2, 1, 0]
    assert_array_equal(dense(schema.read(np.array([[7.0, 9, 1], [3.5, 9, nan]]))), [[2, 9, 1], [-1, 9, nan]])


def test_huge_levels_are_matched_exactly():
    schema, _ = learn(np.array([[-(2**62)], [2**62], [2**62 + 1]]), [0])
    assert dense(schema.read(np.array([[2**62 + 1], [2**62 + 2]], np.uint64))).tolist() == [[2], [-1]]


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ([3], "indices from 0 to 2"),
        ([-1], "indices from 0 to 2"),
        ([True], "mask of 1, but X has 3"),
        (["a"], "X has no column names"),
        *[(choice, "must be") for choice in ("auto", 1, [0.5], [0, "a"], [True, 1], [[0]])],
    ],
)
def test_bad_categorical_features(choice, message):
    with pytest.raises(ValueError, match=f"categorical_features.*{message}"):
        learn(SMALL, choice)


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (np.zeros(3), ValueError, "Reshape your data"),
        (3.0, ValueError, "Expected 2D array, got scalar"),
        (np.zeros((2, 3, 1)), ValueError, "dim 3"),
        (np.zeros((0, 3)), ValueError, r"0 sample\(s\)"),
        (np.zeros((12, 0)), ValueError, r"0 feature\(s\) \(shape=\(12, 0\)\) while a minimum of 1 is required."),
        (SMALL * 1j, ValueError, "Complex data not supported"),
        ([[None, 1j, 0]], ValueError, "Complex data not supported"),
        (scipy.sparse.csr_array(SMALL * 1j), ValueError, "Complex data not supported"),
        ([[1, 2, 3], [1]], ValueError, "inhomogeneous"),
        ([[0, {}, 0]], TypeError, "column 1.*dict.*argument must be .* string.* number"),
        ([[0, 0, 1], [0, 0, np.datetime64("2020-01-01")]], TypeError, "column 2: it mixes numbers and dates"),
        ([[10**400, 0, 0]], ValueError, "column 0.*too large"),
        (np.broadcast_to(0.0, (2**30, 3)), ValueError, "at most 1,073,741,823"),
        (np.broadcast_to(0.0, (1, 2**20 + 1)), ValueError, "at most 1,048,576"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_tables_are_refused_at_fit_and_predict(X, error, message):
    for read in (learn, learn(SMALL)[0].read):
        with pytest.raises(error, match=message):
            read(X)


def test_the_number_of_features_is_checked():
    with pytest.raises(ValueError, match="X has 2 features, but gpuforest is expecting 3 features as input"):
        learn(SMALL)[0].read(np.zeros((1, 2)))


def test_the_limit_on_levels():
    X = np.arange(65535.0)[:, None]
    assert_array_equal(dense(learn(X, [0])[0].read([[65532], [65533], [65534], [-5]])).T, [[65532, *[65533] * 3]])
    schema, _ = learn(X[1:], [0])
    assert_array_equal(dense(schema.read([[65534], [0], [nan]])), [[65533], [-1], [nan]])


def test_rows_that_are_not_kept_leave_no_trace():
    X = np.array([[2**60, 1], [5, 2], [2**60 + 1, 9], [6, 4], [2**60 + 2, 1]])
    keep = X[:, 0] < 10
    (schema, matrix), (expected_schema, expected) = learn(X, [1], keep), learn(X[keep], [1])
    assert schema == expected_schema != learn(X, [1])[0]
    assert_array_equal(dense(matrix), dense(expected))
    assert_array_equal(dense(learn(SMALL[:, :2])[0].read(X, keep)), X[keep])
    with pytest.raises(ValueError, match=r"inconsistent numbers of samples: \[5, 4\]"):
        learn(X, None, keep[1:])


class DLPackTensor:
    def __init__(self, array):
        self.array, self.__dlpack_device__ = array, array.__dlpack_device__

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class InterfaceTensor:
    def __init__(self, array):
        self.owner, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


class TensorWithGradient:
    """As in PyTorch, it has to be detached before it can be shared."""

    requires_grad = True

    def __init__(self, array):
        self.detach = lambda: DLPackTensor(array)


@pytest.mark.parametrize("wrap", [DLPackTensor, TensorWithGradient])
def test_host_tensors_become_numpy(wrap):
    matrix = learn(wrap(SMALL))[1]
    assert matrix.gpu is None and np.shares_memory(matrix.values, SMALL)
    assert_array_equal(to_host(wrap(SMALL[0])), SMALL[0])


@pytest.mark.parametrize("wrap", [lambda array: array, DLPackTensor, InterfaceTensor, TensorWithGradient])
def test_gpu_arrays_stay_where_they_are(cuda, wrap):
    X = cuda.asarray(SMALL.astype(np.int16))
    schema, learned = learn(wrap(X))
    for matrix in (learned, schema.read(wrap(X))):
        assert isinstance(matrix.values, cuda.ndarray) and matrix.values.data.ptr == X.data.ptr
        assert (matrix.dtype, matrix.gpu) == (np.float32, 0)
    assert_array_equal(to_host(wrap(X[0])), SMALL[0])
    with pytest.raises(ValueError, match="Reshape your data"):
        schema.read(wrap(X[0]))


@pytest.mark.parametrize("host", [SMALL + np.array([0, 2**60, 0]), np.where(SMALL == 0, nan, SMALL).astype("f4")])
def test_gpu_arrays_convert_as_host_arrays_do(cuda, host):
    X, keep = cuda.asarray(host), np.array([1, 1, 0, 1, 1], bool)
    (schema, matrix), (expected_schema, expected) = learn(X, [0], keep), learn(host, [0], keep)
    assert schema == expected_schema and matrix.gpu == 0
    assert_array_equal(dense(matrix), dense(expected))
    assert_array_equal(dense(schema.read(X)), dense(schema.read(host)))
    assert_array_equal(X.get(), host)


def test_only_levels_leave_the_gpu_that_holds_the_table(cuda, machine):
    machine.n_devices = 2
    with cuda.cuda.Device(1):
        X = cuda.asarray(np.tile(SMALL, (200, 1)).astype(np.float32))
    assert learn(X, [0], np.arange(1000) > 0)[1].gpu == 1
    assert machine.bytes_to_host < 100
    assert to_host(X).shape == (1000, 3)


def test_targets_keep_their_gaps():
    assert_array_equal(to_host(np.ma.masked_equal([1, 2], 2)), [1, nan])
    assert to_host(np.ma.masked_equal(["a", "b"], "b")).tolist() == ["a", None]
    assert to_host(["a", nan])[1] != "nan"
    assert to_host(["a", "b"]).dtype == "U1"
    with pytest.raises(ValueError, match="Sparse targets"):
        to_host(scipy.sparse.csr_array(SMALL))


def test_arrays_load_no_frame_or_gpu_library():
    # The package alone, since scikit-learn imports narwhals itself.
    script = """
import importlib.util, sys
sys.modules["gpuforest"] = importlib.util.module_from_spec(importlib.util.find_spec("gpuforest"))
from gpuforest._inputs import learn
learn([[1.0, "a"]])
print({"narwhals", "pandas", "cupy", "scipy.sparse"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_an_iterator_of_categorical_features_is_refused():
    with pytest.raises(ValueError, match="categorical_features must be"):
        learn(SMALL, iter([0]))
