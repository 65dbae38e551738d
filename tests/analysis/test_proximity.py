"""Proximity matrices equal a naive version that is built from `apply` and the bags, on both devices."""

import math
import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gpuforest import Proximity, RandomForestClassifier, RandomForestRegressor, UnsupervisedForest, _memory
from gpuforest._analysis.proximity import context, leaf_index, matrix, pairs
from gpuforest._fit.resampling import with_resampled_copy
from gpuforest_kernels.cpu import proximity as cpu_kernels
from gpuforest_kernels.cpu import proximity_leaves

KINDS = ["plain", "oob", "gap"]


def table(n_rows, seed=0):
    """A third of the rows are repeats."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 4))
    X[: n_rows // 3] = X[random.integers(n_rows // 2, n_rows, n_rows // 3)]
    return X, (X[:, 0] + random.normal(size=n_rows) > 0).astype(int) + (X[:, 1] > 1)


def fit(X, y, n_trees=7, device="cpu", sample_weight=None, **options):
    forest = RandomForestClassifier(n_trees, device="cpu", n_jobs=1, random_state=0, **options)
    return forest.fit(X, y, sample_weight).set_params(device=device)


def ratios(forest, X, kind, new=None):
    """The matrix as Python integers, numerators and denominators."""
    device = forest.device
    own = forest.set_params(device="cpu").apply(X)
    leaves = own if new is None else forest.apply(new)
    forest.set_params(device=device)
    same = leaves[:, None] == own[None]
    if kind == "plain":
        return same.sum(axis=2), np.full(same.shape[:2], len(forest))
    bags = np.column_stack([np.bincount(rows, minlength=len(own)) for rows in forest.estimators_samples_])
    out = bags == 0 if new is None else np.ones(leaves.shape, bool)
    if kind == "oob":
        both = out[:, None] & (bags == 0)
        return (same & both).sum(axis=2), np.maximum(both.sum(axis=2), 1)
    totals = (same * bags).sum(axis=1, keepdims=True).astype(object)
    unit = math.lcm(*totals.ravel())
    numerators = ((same * bags * out[:, None]) * (unit // totals)).sum(axis=2)
    return numerators, np.maximum(out.sum(axis=1, keepdims=True), 1).astype(object) * unit


def naive(forest, X, kind, new=None):
    return np.divide(*ratios(forest, X, kind, new)).astype(float)


def naive_neighbors(dense, k):
    dense = np.column_stack([dense, np.zeros((len(dense), k))])
    order = np.argsort(-dense, axis=1, kind="stable")[:, :k]
    values = np.take_along_axis(dense, order, axis=1)
    return np.where(values > 0, order, -1), values


def naive_votes(numerators, denominators, labels):
    exact = np.frompyfunc(Fraction, 2, 1)(numerators.astype(object), denominators.astype(object))
    known = np.unique(labels[labels >= 0])
    sums = np.column_stack([np.zeros(len(exact), int), *(exact[:, labels == label].sum(axis=1) for label in known)])
    return np.append(-1, known)[sums.argmax(axis=1)]


def check_matrix(proximity, forest, X, new=None, k=4):
    exact = ratios(forest, X, proximity.kind, new)
    dense, random = proximity.toarray(), np.random.default_rng(1)
    assert_allclose(dense, np.divide(*exact).astype(float), rtol=0, atol=1e-13 if proximity.kind == "gap" else 0)
    sparse = proximity.tocsr()
    assert_array_equal(sparse.toarray(), dense)
    assert sparse.nnz == np.count_nonzero(dense) and sparse.has_canonical_format
    rows, columns = np.indices(dense.shape)
    assert_array_equal(proximity[rows, columns], dense)
    for shape in [(), (2,), (19,)]:
        vectors = random.normal(size=(len(X), *shape))
        assert_allclose(proximity @ vectors, dense @ vectors, atol=1e-11)
    others = dense * (1 - np.eye(len(X))) if new is None else dense
    assert_array_equal(proximity.neighbors(k), naive_neighbors(others, k))
    labels = random.choice([-1, 0, 3, 64_999], len(X))
    assert_array_equal(proximity.votes(labels), naive_votes(*exact, labels))


@pytest.mark.parametrize("kind", KINDS)
def test_every_form_equals_the_naive_matrix(device, kind):
    (X, y), new = table(70), table(12, seed=1)[0]
    forest = fit(X, y, device=device)
    proximity = Proximity(forest, X, kind)
    check_matrix(proximity, forest, X)
    check_matrix(proximity.against(new), forest, X, new)
    assert_array_equal(proximity.neighbors(3, X=new), proximity.against(new).neighbors(3))


@pytest.mark.parametrize("kind", ["plain", "oob"])
def test_huge_leaves_are_counted_in_bits(device, kind, monkeypatch):
    monkeypatch.setattr(pairs, "SMALLEST_HUGE", 6)
    (X, y), new = table(60), table(5, seed=1)[0]
    forest = fit(X, y, 70, device, max_depth=2)
    proximity = Proximity(forest, X, kind)
    check_matrix(proximity, forest, X)
    check_matrix(proximity.against(new), forest, X, new)
    assert len(proximity._pairing.pairs.huge_bits) > 1


@settings(max_examples=25)
@given(st.integers(1, 40), st.integers(1, 9), st.sampled_from(KINDS), st.integers(1, 45), st.integers(1, 5))
def test_any_small_forest(n_rows, n_trees, kind, k, max_depth):
    X, y = table(n_rows, seed=k)
    forest = fit(X.round(), y, n_trees, max_depth=max_depth)
    check_matrix(Proximity(forest, X.round(), kind), forest, X.round(), k=k)


def test_counts_past_one_byte():
    X, y = table(30)
    forest = fit(X, y, 300)
    assert_array_equal(Proximity(forest, X).toarray(), naive(forest, X, "plain"))


def everything(forest, X, y, kind):
    proximity, vectors = Proximity(forest, X, kind), np.random.default_rng(0).normal(size=(len(X), 5))
    products = proximity @ vectors, proximity @ vectors[:, 0]
    assert_array_equal(products[0][:, 0], products[1])
    found = proximity.toarray(), proximity.tocsr().data, *proximity.neighbors(5), proximity.votes(y)
    return *found, *products, proximity.outlier_scores(y), proximity.embedding()


@pytest.mark.parametrize("kind", KINDS)
def test_devices_agree_to_the_bit(cuda, kind):
    X, y = table(50)
    on_cpu, on_gpu = (everything(fit(X, y, 5, device, min_samples_leaf=9), X, y, kind) for device in ("cpu", "cuda"))
    for ours, theirs in zip(on_cpu, on_gpu, strict=True):
        assert_array_equal(ours, theirs)


@pytest.mark.parametrize("kind", KINDS)
def test_threads_and_pieces_change_no_bit(kind, monkeypatch):
    X, y = table(450)
    forest = fit(X, y)
    whole = everything(forest, X, y, kind)
    for module, name, value in [
        (context, "FEWEST_THREAD_VISITS", 1),
        (leaf_index, "CPU_CHUNK", 500),
        (matrix, "CHUNK_ENTRIES", 5000),
        (cpu_kernels, "SPAN_VISITS", 50_000),
        (proximity_leaves, "FEWEST_THREAD_PAIRS", 1),
        (proximity_leaves, "SUM_BYTES", 1),
    ]:
        monkeypatch.setattr(module, name, value)
    for ours, theirs in zip(whole, everything(forest.set_params(n_jobs=3), X, y, kind), strict=True):
        assert_array_equal(ours, theirs)


def test_indexing_is_numpys(device, monkeypatch):
    monkeypatch.setattr(matrix, "CHUNK_ENTRIES", 60)
    X, y = table(20)
    proximity = Proximity(fit(X, y, device=device), X, "gap")
    dense = proximity.toarray()
    for key in np.s_[3, -1, 2:9:3, [4, 4, -2], [], y == 1, (2, 5), (2, [1, 3]), ([5, 0, 5], [3, 2, 1])]:
        assert_array_equal(proximity[key], dense[key], strict=True)
    for key in [np.s_[:, 3], np.s_[1:8, ::2], np.s_[[1, 2], 5:], np.ix_([1, 7], [0, 2, 4])]:
        assert_array_equal(proximity[key], dense[key], strict=True)
    assert type(proximity[2, 5]) is float
    assert_array_equal(proximity.votes(y, rows=[7, 2]), proximity.votes(y)[[7, 2]])
    assert_array_equal(proximity.votes(np.full(20, -1)), -1)
    for key in [20, -21, 1.5, (0, 20), (0, 0, 0), [True, False], "a"]:
        with pytest.raises(IndexError):
            proximity[key]


@pytest.mark.parametrize("max_surrogates", [0, 2])
def test_gap_times_y_is_the_out_of_bag_prediction(device, max_surrogates):
    random = np.random.default_rng(0)
    X, y = table(120)
    X[:, 3] = X[:, 0] + 0.3 * X[:, 3]
    target = X[:, 0] + random.normal(size=len(X))
    X[random.random(X.shape) < 0.2] = np.nan
    weights = random.choice([0, 0.5, 1, 3], len(X))
    options = {"oob_score": True, "min_samples_leaf": 3, "max_surrogates": max_surrogates}
    with pytest.warns(UserWarning):  # heavy rows are in every bag
        classifier = fit(X, y, 6, device, weights, **options)
        regressor = RandomForestRegressor(6, device="cpu", random_state=0, **options).fit(X, target, weights)
    for forest, values, expected in [
        (classifier, np.eye(3)[y], classifier.oob_decision_function_),
        (regressor.set_params(device=device), target, regressor.oob_prediction_),
    ]:
        proximity, voted = Proximity(forest, X, "gap"), ~np.isnan(expected)
        assert 0 < voted.sum() < voted.size
        assert_allclose((proximity @ values)[voted], expected[voted], atol=1e-8)
        assert_allclose((proximity.toarray() @ values)[voted], expected[voted], atol=1e-8)
        assert not proximity[:, weights == 0].any()
        predict = getattr(forest, "predict_proba", forest.predict)
        assert_allclose(proximity.against(X[:9]) @ values, predict(X[:9]), atol=1e-8)


@pytest.mark.parametrize("kind", ["oob", "gap"])
def test_rows_of_zero_weight_are_out_of_every_bag(kind):
    X, y = table(40)
    forest = fit(X, y, sample_weight=np.arange(40) % 3)
    check_matrix(Proximity(forest, X, kind), forest, X)


@pytest.mark.parametrize("kind", ["oob", "gap"])
def test_other_rows_than_the_training_rows_are_refused(kind):
    X, y = table(40)
    for rows, message in [(X[::-1], "same order"), (X[1:], "40 training rows")]:
        with pytest.raises(ValueError, match=message):
            Proximity(fit(X, y), rows, kind)
    with pytest.raises(ValueError, match="bootstrap=True"):
        Proximity(fit(X, y, bootstrap=False), X, kind)


@pytest.mark.parametrize("kind", KINDS)
def test_an_unsupervised_forest_gives_the_block_of_its_real_rows(device, kind):
    X, _ = table(40)
    forest = UnsupervisedForest(7, min_samples_leaf=3, device="cpu", random_state=0).fit(X)
    inner = forest.forest_.set_params(device=device)
    both = with_resampled_copy(inner._fitted.schema.read(X), inner.random_state)[0]
    proximity = Proximity(forest, X, kind)
    assert_allclose(proximity.toarray(), naive(inner, both, kind)[:40, :40], atol=1e-13)
    assert_allclose(proximity @ X, proximity.toarray() @ X, atol=1e-12)
    assert_allclose(proximity.against(X[:5]).toarray(), naive(inner, both, kind, X[:5])[:, :40], atol=1e-13)
    for rows, message in [(X[::-1], "same order"), (X[1:], "40 training rows")] * (kind != "plain"):
        with pytest.raises(ValueError, match=message):
            Proximity(forest, rows, kind)


@pytest.mark.parametrize("kind", KINDS)
def test_a_gpu_with_few_warps_and_small_pieces_agrees(cuda, kind, monkeypatch):
    """Warps take several queries each, leaves and groups outgrow a warp, and trees come in batches."""
    from gpuforest_kernels.cuda import proximity as kernels
    from gpuforest_kernels.cuda import proximity_leaves as leaves
    from gpuforest_kernels.cuda import proximity_walk as walk

    X, y = table(150)
    X[:40] = X[-1]
    expected = everything(fit(X, y, 5, max_depth=2), X, y, kind)
    for module, name, value in [
        (walk, "MOST_WARPS", 5),
        (kernels, "SPAN_VISITS", 30_000),
        (leaves, "SORTED_ENTRIES", 300),
        (leaves, "MOST_SUMS", 20),
        (leaf_index, "GPU_CHUNK", 300),
        (matrix, "CHUNK_ENTRIES", 3000),
    ]:
        monkeypatch.setattr(module, name, value)
    for ours, theirs in zip(expected, everything(fit(X, y, 5, "cuda", max_depth=2), X, y, kind), strict=True):
        assert_array_equal(ours, theirs)


def test_a_missing_value_in_a_vector_reaches_only_its_neighbours(device):
    X, y = table(30)
    for kind in KINDS:
        proximity, vector = Proximity(fit(X, y, device=device), X, kind), np.r_[np.nan, np.ones(29)]
        assert_array_equal(np.isnan(proximity @ vector), proximity[:, 0] > 0)


def test_a_later_fit_changes_nothing():
    X, y = table(40)
    forest = fit(X, y)
    proximity, expected = Proximity(forest, X, "gap"), naive(forest, X, "gap", X[:5])
    forest.set_params(n_estimators=3).fit(X[:, :2], y)
    assert_allclose(proximity.against(X[:5]).toarray(), expected, atol=1e-14)


def test_duplicates_cost_no_pairs():
    """Ungrouped, these rows would make 10**11 visits."""
    X = np.arange(200_000)[:, None] % 4
    proximity = Proximity(fit(X[:100], X[:100, 0], 10), X)
    indices, proximities = proximity.neighbors(2)
    assert indices[[0, 4, 199_999]].tolist() == [[4, 8], [0, 8], [3, 7]] and (proximities == 1).all()
    assert not proximity.outlier_scores().any()


def test_pairs_and_columns_fill_no_whole_rows(monkeypatch):
    X, y = table(200)
    proximity = Proximity(fit(X, y), X, "gap")
    dense, rows = proximity.toarray(), np.arange(200)
    monkeypatch.delattr(cpu_kernels, "fill_dense")
    for key in [(7, 9), (rows, rows[::-1]), np.s_[:, 5], np.s_[:, :9], np.ix_(rows, [4, 2]), ([], []), np.s_[:, :0]]:
        assert_array_equal(proximity[key], dense[key], strict=True)


def test_rows_with_equal_hashes_are_still_told_apart(monkeypatch):
    monkeypatch.setattr(leaf_index, "HASH_BITS", 1)
    X, y = table(60)
    forest = fit(X, y)
    check_matrix(Proximity(forest, X), forest, X)


def test_what_cannot_fit_is_refused(monkeypatch):
    X = np.arange(1_000_000)[:, None] % 2
    forest = fit(X[:50], X[:50, 0], 1)
    proximity = Proximity(forest, X)
    assert 0 < _memory.free_host_bytes() != 1e9
    monkeypatch.setattr(_memory, "free_host_bytes", lambda: 1e9)
    for request, message in [
        (proximity.toarray, r"1,000,000 x 1,000,000 .* 8,000\.0 GB.*neighbors"),
        (lambda: proximity[:, 1:], r"8,000\.0 GB"),
        (proximity.tocsr, r"about 500,000,000,000 .* 8,000\.0 GB.*neighbors"),
        (lambda: proximity.neighbors(10_000), "fewer"),
        (lambda: proximity.embedding(10_000), "fewer"),
        (lambda: proximity.against(X[:200]).tocsr(), r"with 100,000,000 .* 1\.2 GB"),
        (lambda: forest.proximity(X), r"8,000\.0 GB"),
    ]:
        with pytest.raises(MemoryError, match=message):
            request()


def test_progress_shows_if_verbose_or_long(capsys, monkeypatch):
    monkeypatch.setattr(cpu_kernels, "SPAN_VISITS", 500)
    X, y = table(40)
    for verbose, quiet_seconds, shows in [(0, 1000, False), (1, 1000, True), (0, 0, True)]:
        monkeypatch.setattr(context, "QUIET_SECONDS", quiet_seconds)
        Proximity(fit(X, y).set_params(verbose=verbose), X).neighbors(2)
        assert ("Finding neighbours on cpu: 100%" in capsys.readouterr().err) == shows


def test_an_interrupt_ends_the_job_and_spoils_nothing(monkeypatch):
    X, y = table(40)
    proximity, calls = Proximity(fit(X, y), X), []
    expected = proximity.neighbors(2)

    def interrupted(_, queries, *outputs):
        calls.append(len(queries))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cpu_kernels, "SPAN_VISITS", 500)
        patch.setattr(cpu_kernels, "nearest", interrupted)
        proximity.neighbors(2)
    assert sum(calls) < 10
    assert_array_equal(proximity.neighbors(2), expected)


def test_bad_arguments_are_named():
    X, y = table(20)
    forest = fit(X, y)
    proximity = Proximity(forest, X)
    for call, error, message in [
        (lambda: Proximity(forest, X, "out"), ValueError, "kind must be"),
        (lambda: Proximity(X, forest), TypeError, "fitted forest"),
        (lambda: Proximity(RandomForestClassifier(), X), ValueError, "not fitted"),
        (lambda: Proximity(UnsupervisedForest(), X), ValueError, "not fitted"),
        (lambda: proximity.against(X[:, :2]), ValueError, "2 features"),
        (lambda: proximity @ np.ones(19), ValueError, r"\(20,\)"),
        (lambda: proximity @ y.astype(str), TypeError, "real numbers"),
        (lambda: proximity.neighbors(0), ValueError, "k must be"),
        (lambda: proximity.neighbors(2.0), ValueError, "k must be"),
        (lambda: proximity.votes(y - 2), ValueError, "labels must be"),
        (lambda: proximity.votes(y / 2), ValueError, "labels must be"),
        (lambda: proximity.embedding(21), ValueError, "n_components must be"),
        (lambda: proximity.clusters(0), ValueError, "n_clusters must be"),
        (lambda: proximity.outlier_scores(y[1:]), ValueError, "each of the 20 rows"),
        (lambda: proximity.outlier_scores(np.c_[y, y]), ValueError, "one output"),
        (lambda: proximity.prototypes(X[:, 0]), ValueError, "continuous"),
        (lambda: np.asarray(proximity), TypeError, "toarray"),
        (lambda: pickle.dumps(proximity), TypeError, "Save the forest"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_proximity_of_two_tables_or_rows(device):
    (X, y), new = table(30), table(12, seed=1)[0]
    forest = fit(X, y, device=device)
    expected = naive(forest, X, "plain", new)
    assert_array_equal(forest.proximity(X), naive(forest, X, "plain"))
    for a, b in [np.s_[:, :], np.s_[:3, :], np.s_[:, :3], np.s_[2, :], np.s_[:, 4]]:
        assert_array_equal(forest.proximity(new[a], X[b]), expected[a, b], strict=True)
    pair = forest.proximity(new[1].tolist(), X[expected[1].argmax()])
    assert type(pair) is float and pair == expected[1].max() and forest.proximity(X[0]) == 1


def test_single_rows_of_a_frame():
    X, y = table(30)
    frame = pd.DataFrame({"size": X[:, 0], "colour": np.where(X[:, 1] > 0, "red", "blue")})
    frame.loc[1, "colour"] = None
    forest = fit(frame, y)
    expected = naive(forest, frame, "plain")
    for row in (0, 1):
        assert_array_equal(forest.proximity(frame.iloc[row][::-1], frame), expected[row])


@pytest.mark.parametrize("runs_on", ["cpu", "auto"])
def test_rows_on_a_gpu_give_results_there(cuda, runs_on):
    X, y = table(30)
    forest = fit(X, y)
    on_host, on_gpu = Proximity(forest, X, "gap"), Proximity(forest.set_params(device=runs_on), cuda.asarray(X), "gap")
    assert ("cuda" in repr(on_gpu)) == (runs_on == "auto")
    for use in [
        lambda proximity, move: proximity.toarray(),
        lambda proximity, move: proximity[move(np.array([1, 2])), 3:],
        lambda proximity, move: proximity @ move(X),
        lambda proximity, move: proximity.neighbors(2)[0],
        lambda proximity, move: proximity.neighbors(2, move(X[:3]))[1],
        lambda proximity, move: proximity.votes(move(y)),
        lambda proximity, move: proximity.outlier_scores(move(y)),
        lambda proximity, move: proximity.clusters(2),
        lambda proximity, move: forest.proximity(move(X[0]), X),
        lambda proximity, move: forest.proximity(move(X)),
    ]:
        assert_array_equal(use(on_gpu, cuda.asarray).get(), use(on_host, np.asarray))
    assert_array_equal(on_gpu.prototypes(y).values, on_host.prototypes(y).values)


def launch_every_kernel():
    X, y = table(20)
    everything(fit(X, y, 3, "cuda"), X, y, "oob")
    plain = Proximity(fit(X, y, 3, "cuda"), X)
    plain @ plain[y, y]
