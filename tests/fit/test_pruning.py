"""`max_leaf_nodes` and `ccp_alpha`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble

import gpuforest
from gpuforest_kernels.host import plan
from gpuforest_kernels.model.check import checked_model, model_arrays
from tests.support.tree_tables import KINDS, assert_statistics_match_rows, fit_kind, gains, new_rows, walk


@pytest.fixture(autouse=True)
def _same_discount_on_levels(monkeypatch):
    """It ends sooner under `max_leaf_nodes`, and a limited tree is then not the top of the full one."""
    monkeypatch.setattr(plan, "halfway_rows", lambda *_: 50)


def places_in_full_tree(pruned, full):
    """For each node of a pruned tree, the same node of the full one."""
    places = [0]
    for node in np.flatnonzero(pruned.children_left >= 0):
        places += [full.children_left[places[node]], full.children_right[places[node]]]
    return np.array(places)


def kept_splits(pruned, full):
    return set(places_in_full_tree(pruned, full)[pruned.children_left >= 0])


def cut_weakest_links(tree, alpha):
    """The splits that Breiman's procedure leaves."""
    splits, gain = set(np.flatnonzero(tree.children_left >= 0)), gains(tree) / tree.weighted_n_node_samples[0]
    while splits:
        below = {}
        for node in sorted(splits, reverse=True):
            below[node] = [node, *below.get(tree.children_left[node], []), *below.get(tree.children_right[node], [])]
        weakest = min(below.values(), key=lambda branch: gain[branch].mean())
        if gain[weakest].mean() > alpha:
            break
        splits -= set(weakest)
    return splits


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n_leaves", [2, 12])
def test_max_leaf_nodes_keeps_the_best_split_at_each_step(kind, n_leaves):
    for pruned, full in zip(fit_kind(kind, max_leaf_nodes=n_leaves)[0], fit_kind(kind)[0], strict=True):
        assert pruned.get_n_leaves() == n_leaves
        left, gain, frontier = kept_splits(pruned.tree_, full.tree_), gains(full.tree_), {0}
        while left:
            best = max(left & frontier, key=gain.__getitem__)
            assert gain[best] >= gain[list(frontier)].max() * (1 - 1e-9)
            left.remove(best)
            frontier ^= {best, full.tree_.children_left[best], full.tree_.children_right[best]}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("share", [0.0031, 0.021, 2])
def test_ccp_alpha_cuts_the_weakest_links(kind, share):
    forest = fit_kind(kind, 120)[0]
    alpha = share * forest[0].tree_.impurity[0]
    for pruned, full in zip(fit_kind(kind, 120, ccp_alpha=alpha)[0], forest, strict=True):
        assert kept_splits(pruned.tree_, full.tree_) == cut_weakest_links(full.tree_, alpha)


@pytest.mark.parametrize("kind", KINDS)
def test_pruned_trees_are_whole_and_route_as_the_top_of_the_full_ones(kind):
    full, rows = fit_kind(kind, max_surrogates=0)[0], new_rows(60)
    alpha = 0.002 * full[0].tree_.impurity[0]
    forest, X, y = fit_kind(kind, max_surrogates=0, max_leaf_nodes=25, ccp_alpha=alpha)
    assert forest.n_nodes_ < full.n_nodes_
    checked_model(model_arrays(forest._fitted.model))
    assert_statistics_match_rows(forest, X, y)
    for pruned, whole in zip(forest, full, strict=True):
        ends = places_in_full_tree(pruned.tree_, whole.tree_)[pruned.apply(rows)]
        assert all(end in walk(whole.tree_, row) for end, row in zip(ends, rows.to_numpy(), strict=True))


@pytest.mark.parametrize("kind", KINDS)
def test_a_limit_that_is_never_reached_changes_nothing(kind):
    arrays = model_arrays(fit_kind(kind, max_leaf_nodes=10**30)[0]._fitted.model)
    for name, array in model_arrays(fit_kind(kind)[0]._fitted.model).items():
        assert_array_equal(arrays[name], array, strict=True, err_msg=name)


@pytest.mark.parametrize(
    "limits", [{"max_leaf_nodes": 9}, {"ccp_alpha": 0.01}, {"max_leaf_nodes": 9, "ccp_alpha": 0.03}]
)
@pytest.mark.parametrize("name", ["RandomForestClassifier", "RandomForestRegressor"])
def test_pruning_equals_scikit_learns(name, limits):
    random = np.random.default_rng(1)
    X, weights = random.integers(16, size=(400, 3)).astype(float), random.integers(1, 50, 400)
    y = np.round(X @ [0.2, 0.1, 0.05] + 0.3 * random.normal(size=400))
    settings = {"bootstrap": False, "max_features": None, "min_samples_leaf": 8, "random_state": 0} | limits
    ours, theirs = (getattr(package, name)(1, **settings).fit(X, y, weights) for package in (gpuforest, ensemble))
    assert 2 < ours[0].get_n_leaves() == theirs[0].get_n_leaves() < 25
    method = "predict_proba" if hasattr(ours, "classes_") else "predict"
    assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-12)


@pytest.mark.parametrize("kind", ["gini", "regression"])
def test_both_devices_prune_alike(kind, cuda):
    settings = {"n_estimators": 2, "max_leaf_nodes": 10, "ccp_alpha": 0.02, "max_surrogates": 0}
    on_cpu, on_gpu = (
        model_arrays(fit_kind(kind, 80, device=name, **settings)[0]._fitted.model) for name in ("cpu", "cuda")
    )
    for name, array in on_cpu.items():
        assert_array_equal(on_gpu[name], array, strict=True, err_msg=name)
