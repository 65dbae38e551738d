"""The CPU forest equals the reference forest, node for node."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

from gpuforest_kernels import cpu
from gpuforest_kernels.cpu.levels import level_ranks
from tests.reference.forest import Leaf, Tree
from tests.reference.parity import SHARED_CODES
from tests.reference.problems import OPTIONS, Problem, fit, problems, random_problem


def reference_trees(problem, fitted):
    coded = fitted.coded
    for number in range(problem.n_trees):
        bag = cpu.bags(fitted.sampling, problem.seed, range(number, number + 1))
        table = level_ranks(coded, fitted.targets, bag, fitted.growth, range(number, number + 1))
        ranks = {f: table[coded.level_start[f] :].astype(int) for f in np.flatnonzero(problem.categorical)}
        yield Tree(problem, number, ranks)


def listed(trees, tree, offset, per_item=1, header=1):
    entry = trees.lists[trees.list_start[tree] + offset :]
    return entry[header : header + per_item * entry[0]]


def stored_split(trees, tree, word):
    """The feature, default side, threshold and other levels that a node's 64 bits stand for."""
    key, feature = word >> 32, word % 2**trees.input_bits - 1
    default_left = bool(word >> trees.input_bits & 1)
    if feature >= trees.n_features:
        index = feature - trees.n_features
        return trees.fine_features[index], default_left, trees.fine_thresholds[trees.fine_start[index] + key], None
    n_levels = int(trees.n_levels[1 + feature])
    if n_levels == 0:
        bits = key - 2**31 if key >= 2**31 else 2**32 - 1 - key
        return feature, default_left, float(np.uint32(bits).view(np.float32)), None
    if n_levels <= 30:
        levels = [level for level in range(32) if key >> level & 1 == default_left]
    else:
        levels = listed(trees, tree, key).tolist()
    return feature, default_left, None, {None if level == n_levels else level for level in levels}


def stored_shares(trees, tree, key):
    shares = np.zeros(trees.n_classes)
    if key < trees.n_classes:
        shares[key] = 1
    else:
        pairs = listed(trees, tree, key - trees.n_classes, per_item=2, header=2)
        shares[pairs[::2]] = pairs[1::2] / trees.lists[trees.list_start[tree] + key - trees.n_classes + 1]
    return shares


def check_nodes(problem, fitted, references):
    model, trees, leaves = fitted.model, fitted.model.trees, []
    for number, reference in enumerate(references):
        words = trees.nodes[trees.node_start[number] : trees.node_start[number + 1]].tolist()
        n_splits = 0
        for place, (word, node) in enumerate(zip(words, reference.nodes(), strict=True)):
            assert (word % 2**32 == 0) == isinstance(node, Leaf), (number, place)
            if isinstance(node, Leaf):
                leaves.append(node)
                if problem.n_classes:
                    assert stored_shares(trees, number, word >> 32).tolist() == node.value.tolist()
                continue
            expected = node.feature, node.default_left, node.threshold, node.other_levels
            assert stored_split(trees, number, word) == expected, (number, place)
            assert place + (word % 2**32 >> trees.input_bits + 1) == 2 * n_splits + 1
            n_splits += 1
    assert model.leaf_rows.unpack().tolist() == [leaf.n_rows for leaf in leaves]
    assert model.leaf_weights.unpack().tolist() == [leaf.weight for leaf in leaves]
    if not problem.n_classes:
        values = np.ldexp(trees.leaf_values, fitted.target_exponent).reshape(len(leaves), -1)
        for value, leaf in zip(values, leaves, strict=True):
            slack = 1e-5 * leaf.spread if problem.objective == "squared_error" else 0
            slack += 1e-8 * np.ptp(problem.y) * bool(problem.directions or problem.objective == "poisson")
            assert (np.abs(value - leaf.value) <= 1e-15 * np.abs(value) + slack).all()
        spreads = np.ldexp(model.leaf_spread.astype(float), fitted.target_exponent)
        np.testing.assert_allclose(spreads, [leaf.spread for leaf in leaves if leaf.n_rows > 1], rtol=1e-2)
    if len(model.node_values):
        kept = np.ldexp(model.node_values, fitted.target_exponent).reshape(len(trees.nodes), -1)
        expected = [node.value[-problem.n_outputs :] for tree in references for node in tree.nodes()]
        np.testing.assert_allclose(kept, expected, rtol=1e-14, atol=1e-8 * np.ptp(problem.y))


def check_predictions(problem, fitted, references):
    X = problem.X_test
    reached = [[tree.leaf(row) for row in X] for tree in references]
    for tree, leaves, places in zip(references, reached, cpu.leaves(fitted.model, X, X.dtype, 1).T, strict=True):
        nodes = tree.nodes()
        assert all(nodes[place] is leaf for place, leaf in zip(places, leaves, strict=True))
    values = np.array([[leaf.value for leaf in leaves] for leaves in reached])
    votes = np.ldexp(cpu.votes(fitted.model, X, X.dtype, False, 1), fitted.target_exponent)
    if not problem.n_classes:
        np.testing.assert_allclose(votes, sum(values), rtol=1e-14, atol=1e-8 * np.ptp(problem.y))
        return
    np.testing.assert_array_equal(votes, sum(values))
    winners = values.reshape(len(references), len(X), problem.n_outputs, -1).argmax(-1)
    hard_votes = np.eye(problem.n_classes)[winners].sum(0).reshape(len(X), -1)
    np.testing.assert_array_equal(cpu.votes(fitted.model, X, X.dtype, True, 1), hard_votes)


def check(problem):
    fitted = fit(problem, cpu)
    references = list(reference_trees(problem, fitted))
    check_nodes(problem, fitted, references)
    check_predictions(problem, fitted, references)


@settings(max_examples=300)
@given(problems())
def test_small_forests_equal_the_reference(problem):
    check(problem)


@pytest.mark.parametrize("fixed", OPTIONS.values(), ids=OPTIONS)
def test_other_criteria_and_constraints_equal_the_reference(fixed):
    for seed in range(40):
        check(random_problem(seed, (1, 2, 5, 17, 32, 33, 65, 129, 300), fixed))
    check(random_problem(0, (1100,), fixed | {"max_depth": 3}))


@settings(max_examples=30)
@given(problems(sizes=(511, 512, 513, 1024, 1025, 2500), n_trees=1, max_depth=6))
def test_nodes_that_take_several_tiles_and_histogram_copies(problem):
    check(problem)


@pytest.mark.parametrize("random_cuts", [False, True])
def test_a_column_with_more_values_than_codes(random_cuts):
    check(Problem(150_000, ("normal",), missing_share=0.02, drawn_share=0.02, n_trees=1, random_cuts=random_cuts))
    check(replace(SHARED_CODES, random_cuts=random_cuts))


def test_the_search_among_mostly_constant_features_is_bounded():
    check(Problem(30, ("normal",) * 3 + ("sparse",) * 2000, max_features=3))


@pytest.mark.parametrize(
    "options",
    [
        {"n_classes": 2, "n_outputs": 8},
        {"n_classes": 3, "n_outputs": 11, "min_samples_leaf": 3, "weighting": "whole"},
        {"n_classes": 0, "n_outputs": 14, "weighting": "spread"},
        {"n_classes": 0, "n_outputs": 17, "min_samples_leaf": 2, "random_cuts": True},
        {"n_classes": 0, "n_outputs": 8, "criterion": "absolute_error"},
    ],
    ids=str,
)
def test_many_outputs_equal_the_reference(options, monkeypatch):
    monkeypatch.setattr("gpuforest_kernels.cpu.workspace.LINES_ROOM", 4800)  # too little for the top of some trees
    check(Problem(400, ("normal", "few values", "256 values", "31 levels"), missing_share=0.2, n_trees=1, **options))
