"""Outlier scores, embeddings, clusters and prototypes equal what the dense matrix gives, and find what was planted."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_matrix
from sklearn.metrics import adjusted_rand_score, roc_auc_score

from gpuforest import ExtraTreesRegressor, Proximity, RandomForestRegressor, UnsupervisedForest
from gpuforest._analysis.proximity import overlaps
from tests.analysis.test_proximity import KINDS, fit, naive, table


def blobs(n_rows, shares, n_features=8, seed=0):
    random = np.random.default_rng(seed)
    y = random.choice(len(shares), n_rows, p=shares)
    return random.normal(size=(n_rows, n_features)) + 3 * random.normal(size=(len(shares), n_features))[y], y


def naive_scores(dense, y):
    scores = np.empty(len(y))
    for label in np.unique(y):
        raw = len(y) / np.square(dense[np.ix_(y == label, y == label)]).sum(axis=1)
        scores[y == label] = (raw - np.median(raw)) / np.median(np.abs(raw - np.median(raw)))
    return scores


@pytest.mark.parametrize("kind", KINDS)
def test_outlier_scores_equal_the_naive_ones(device, kind):
    X, y = table(60)[0], np.arange(60) % 3
    forest = fit(X, y, 30, device, min_samples_leaf=4)
    proximity, dense = Proximity(forest, X, kind), naive(forest, X, kind)
    assert_allclose(proximity.outlier_scores(y), naive_scores(dense, y), atol=1e-9)
    assert_allclose(proximity.outlier_scores(), naive_scores(dense, 0 * y), atol=1e-9)


@pytest.mark.parametrize("n_trees", [1, 9])
def test_pairs_of_trees_give_the_scores_of_the_walk(device, n_trees, monkeypatch):
    X, y = table(90)
    proximity, labels = Proximity(fit(X, y, n_trees, device, min_samples_leaf=4), X), np.arange(90) % 3
    if device == "cuda":
        monkeypatch.setattr("gpuforest_kernels.cuda.proximity_leaves.SORTED_ENTRIES", 250)
    found = []
    for cost in (0, np.inf):
        monkeypatch.setattr(overlaps, "PAIR_VISITS", cost)
        found.append([proximity.outlier_scores(labels), proximity.outlier_scores()])
    assert_array_equal(*found)


def test_huge_leaves_are_not_walked_for_outliers_or_prototypes(monkeypatch):
    X, y = blobs(1500, [0.5, 0.5])
    proximity = Proximity(UnsupervisedForest(10, max_depth=5, random_state=0).fit(X), X)
    monkeypatch.delattr("gpuforest_kernels.cpu.proximity.sum_squares")
    assert_allclose(proximity.outlier_scores(y), naive_scores(proximity.toarray(), y), atol=1e-9)
    assert y[proximity.prototypes(y).centers].tolist() == [0, 1]


def test_labels_may_be_held_in_any_way():
    X, y = table(60)
    proximity, names = Proximity(fit(X, y), X), np.array(["c", "a", "b"])[y]
    for labels in [names, names.tolist(), pd.Series(names, dtype="category"), pl.Series(names), y[:, None], y * 1.0]:
        assert_array_equal(proximity.outlier_scores(labels), proximity.outlier_scores(y))
    with pytest.raises(ValueError, match=r"NaN|missing"):
        proximity.outlier_scores(np.r_[np.nan, y[1:]])


@pytest.mark.parametrize("kind", ["plain", "oob"])
def test_planted_wrong_labels_are_found(kind):
    X, y = blobs(600, [1 / 3] * 3)
    y[:12] = (y[:12] + 1) % 3
    scores = Proximity(fit(X, y, 100), X, kind).outlier_scores(y)
    assert roc_auc_score(np.arange(600) < 12, scores) > 0.99


def test_rows_that_break_the_pattern_are_found_without_labels():
    random = np.random.default_rng(0)
    X = random.normal(size=(600, 1)) + 0.2 * random.normal(size=(600, 6))
    X[:10] = random.normal(size=(10, 6))
    scores = Proximity(UnsupervisedForest(random_state=0).fit(X), X).outlier_scores()
    assert roc_auc_score(np.arange(600) < 10, scores) > 0.95


def test_a_regression_is_one_class_unless_labels_are_named():
    X, y = table(60)[0], np.arange(60) % 3
    forest = RandomForestRegressor(20, min_samples_leaf=4, random_state=0).fit(X, X[:, 0])
    proximity, dense = Proximity(forest, X), naive(forest, X, "plain")
    for targets in (None, X[:, 0], y):
        assert_allclose(proximity.outlier_scores(targets), naive_scores(dense, 0 * y), atol=1e-9)
    assert_allclose(proximity.outlier_scores(y.astype(str)), naive_scores(dense, y), atol=1e-9)


def test_with_a_mad_of_zero_the_mean_deviation_scales():
    X = np.repeat([0, 1, 2], [18, 2, 10])[:, None]
    scores = Proximity(fit(X, X[:, 0], bootstrap=False), X).outlier_scores(X[:, 0] == 2)
    assert_allclose(scores, np.repeat([0, 10, 0], [18, 2, 10]))


@pytest.mark.parametrize("kind", ["oob", "gap"])
def test_only_rows_that_every_tree_drew_have_no_score(kind):
    X, y = table(60)
    forest = fit(X, y, 2)
    always_drawn = np.isin(np.arange(60), np.intersect1d(*forest.estimators_samples_))
    assert always_drawn.any()
    assert_array_equal(np.isfinite(Proximity(forest, X, kind).outlier_scores(y)), ~always_drawn)


@pytest.mark.parametrize("n_rows", [60, 450], ids=["dense solver", "iterative solver"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_embedding_is_classical_scaling(kind, n_rows):
    X, y = table(n_rows)
    proximity = Proximity(fit(X, y, 12), X, kind)
    dense, centring = proximity.toarray(), np.eye(n_rows) - 1 / n_rows
    squared_distances = (1 - (dense + dense.T) / 2) * (1 - np.eye(n_rows))
    values, vectors = np.linalg.eigh(-centring @ squared_distances @ centring / 2)
    expected, points = (vectors * np.sqrt(np.abs(values)))[:, :-4:-1], proximity.embedding(3)
    assert_allclose(points, expected * np.sign((points * expected).sum(axis=0)), atol=1e-5)


def test_devices_agree_through_the_iterative_solver(cuda):
    X, y = table(300)
    on_cpu, on_gpu = (Proximity(fit(X, y, 4, device), X, "gap") for device in ("cpu", "cuda"))
    assert_array_equal(on_cpu.embedding(), on_gpu.embedding())


def test_a_full_embedding_keeps_every_distance():
    X, y = table(25)
    proximity = Proximity(fit(X, y), X)
    points = proximity.embedding(25)
    assert_allclose(np.square(points[:, None] - points).sum(axis=2), 1 - proximity.toarray(), atol=1e-9)


def test_rows_that_all_meet_or_never_meet():
    X = table(600)[0][200:]
    together = Proximity(fit(X, np.zeros(400)), X)
    assert not together.embedding().any() and not together.outlier_scores().any() and not together.clusters(1).any()
    apart = Proximity(ExtraTreesRegressor(3, random_state=0).fit(X, X[:, 0]), X)
    points = apart.embedding()
    assert_allclose(points.T @ points, np.eye(2) / 2, atol=1e-9)
    assert_array_equal(apart.embedding(), points)
    assert (apart.neighbors(1)[0] == -1).all()


@pytest.mark.parametrize("shares", [[0.9, 0.1], [0.7, 0.2, 0.1], [1 / 8] * 8])
@pytest.mark.parametrize("kind", KINDS)
def test_clusters_keep_their_fringes(kind, shares):
    X, y = blobs(1500, shares)
    clusters = Proximity(UnsupervisedForest(random_state=0).fit(X), X, kind).clusters(len(shares))
    assert adjusted_rand_score(y, clusters) > 0.9
    assert_array_equal(pd.unique(clusters), np.arange(len(shares)))


def test_clusters_take_the_dimensions_asked_for():
    X, y = blobs(300, [1 / 6] * 6)
    proximity = Proximity(fit(X, y, 30), X)
    assert adjusted_rand_score(y, proximity.clusters(6, n_components=1)) < 0.9
    assert adjusted_rand_score(y, proximity.clusters(6)) > 0.99


@pytest.mark.parametrize("kind", KINDS)
def test_prototypes_equal_the_naive_ones(device, kind):
    X, y = table(60)
    X += np.arange(60)[:, None] / 50
    forest = fit(X, y, 30, device, min_samples_leaf=2)
    proximity = Proximity(forest, X, kind)
    found, dense = proximity.prototypes(y, k=4), proximity.toarray() * (y[:, None] == y)
    densities = np.square(dense).sum(axis=1)
    assert found.names[0] == "feature_0"
    for label, center, members, values in zip(found.classes, found.centers, found.members, found.values, strict=True):
        assert y[center] == label and densities[center] == pytest.approx(densities[y == label].max())
        closest = [row for row in np.argsort(-dense[center], kind="stable") if row != center and dense[center, row]]
        assert members.tolist() == [center, *closest[:4]]
        assert_allclose(values, np.median(X[members], axis=0))
    assert_array_equal(
        proximity.prototypes(y, k=4).values, Proximity(forest, csr_matrix(X), kind).prototypes(y, 4).values
    )


def test_prototypes_are_in_the_users_terms():
    frame = pd.DataFrame(
        {
            "serial": 2**40 + np.repeat([1, 7], 10),
            "colour": ["<red>"] * 9 + [None] + ["blue"] * 10,
            "seen": pd.to_datetime(np.repeat(["2020-01-02 03:04:05", "2024-06-07 00:00:00"], 10)),
            "took": pd.to_timedelta(np.repeat([90, 5], 10), "s"),
            "size": [np.nan] * 11 + [2.5] * 9,
        }
    )
    labels = np.repeat(["old", "young"], 10)
    found = Proximity(fit(frame, labels), frame).prototypes(labels)
    assert found.classes.tolist() == ["old", "young"] and found.names.tolist() == list(frame)
    assert found.values[1].tolist() == frame.iloc[-1].tolist()
    assert found.values[0, :4].tolist() == frame.iloc[0, :4].tolist() and np.isnan(found.values[0, 4])
    assert "<red>" in str(found) and "2020-01-02" in str(found) and "&lt;red&gt;" in found._repr_html_()
