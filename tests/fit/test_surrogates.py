"""Surrogate splits: the search against a naive one, routing, joining models, and the loader's check."""

import importlib
import itertools
from typing import NamedTuple

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_digits

from gpuforest import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from gpuforest_kernels import cpu
from gpuforest_kernels.arrays import MASK_LEVELS
from gpuforest_kernels.cpu.keys import GENERAL, PLAIN, plan_block
from gpuforest_kernels.host import plan
from gpuforest_kernels.model.builder import ModelBuilder
from gpuforest_kernels.model.surrogate_check import check_surrogates
from gpuforest_kernels.objectives import OBJECTIVES

SEED = 7


class Table(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    n_levels: np.ndarray


def mixed_table(seed, n_rows, missing=0.15, dtype=np.float64):
    """Noisy views of one signal: rising, falling, coarse, finer than float32, and in few and in many levels."""
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=n_rows)
    views = signal + 0.5 * rng.normal(size=(7, n_rows))
    columns = [views[0], -views[1], views[2].round(), 1 + 1e-7 * views[3], np.ones(n_rows), views[5], 20 * views[6]]
    X = np.column_stack(columns).astype(dtype)
    X[1:][rng.random((n_rows - 1, 7)) < missing * np.array([1, 0, 1, 0, 1, 1, 1])] = np.nan
    n_levels = np.zeros(7, int)
    for feature in (5, 6):
        present = ~np.isnan(X[:, feature])
        levels, numbers = np.unique(X[present, feature].round(), return_inverse=True)
        X[present, feature], n_levels[feature] = rng.permutation(len(levels))[numbers], len(levels)
    return Table(X, (signal + 0.5 * rng.normal(size=n_rows) > 0).astype(np.int32), n_levels)


def grow(table, max_surrogates, numbers=range(3), sampling=None, device="cpu", n_threads=1, max_features=2):
    """Trees grown on the CPU, with surrogates found on `device`."""
    X, y, n_levels = table
    sampling = sampling or plan.plan_sampling(len(X), len(X), None)[0]
    growth = plan.plan_growth(
        sampling,
        **dict(
            seed=SEED, n_features=X.shape[1], n_outputs=1, n_classes=2, target_exponent=0, objective=OBJECTIVES["gini"]
        ),
        **dict(random_cuts=False, max_features=max_features, max_depth=None, min_samples_split=2, min_samples_leaf=1),
        **dict(min_weight_fraction_leaf=0.0, min_impurity_decrease=0.0, regression_accuracy=0.0),
    )
    coded = cpu.encode(X, X.dtype, n_levels, 1)
    builder = ModelBuilder(n_levels, np.array([2]))
    for grown in cpu.grow(coded, y[None], sampling, growth, numbers, 1):
        builder.add(grown)
    back_end = importlib.import_module(f"gpuforest_kernels.{device}")
    coded = back_end.encode(X, X.dtype, n_levels, 1)
    return back_end.add_surrogates(builder.build(), coded, sampling, SEED, numbers, max_surrogates, n_threads)


def leaves(model, X, device="cpu"):
    return importlib.import_module(f"gpuforest_kernels.{device}").leaves(model, X, X.dtype, 1)


def float_of(key):
    return float(np.uint32(key - 2**31 if key >= 2**31 else 2**32 - 1 - key).view(np.float32))


def read_tree(trees, tree):
    """For each split, by node: its feature, its left child, and its surrogates as (feature, rule).

    A rule is a threshold and whether it is reversed, or for each level whether it goes right.
    """
    mask, splits = (1 << trees.input_bits) - 1, {}
    rows = trees.surrogates.reshape(-1, trees.max_surrogates)[(trees.node_start[tree] - tree) // 2 :]
    lists = trees.surrogate_lists[trees.surrogate_list_start[tree] :].tolist()
    for node, word in enumerate(trees.nodes[trees.node_start[tree] : trees.node_start[tree + 1]].tolist()):
        if word & mask:
            surrogates = []
            for each in filter(None, rows[len(splits)].tolist()):
                key, rule = each >> 32, (float_of(each >> 32), bool(each >> trees.input_bits & 1))
                if trees.n_levels[each & mask]:
                    rule = {entry // 2: bool(entry % 2) for entry in lists[key + 1 : key + 1 + lists[key]]}
                surrogates.append(((each & mask) - 1, rule))
            feature = [*range(trees.n_features), *trees.fine_features][(word & mask) - 1]
            splits[node] = feature, 2 * len(splits) + 1, surrogates
    return splits


def rows_by_node(splits, leaf_ids):
    reached = {node: leaf_ids == node for node in range(2 * len(splits) + 1)}
    for node, (_, left, _) in reversed(splits.items()):
        reached[node] = reached[left] | reached[left + 1]
    return reached


def naive_surrogate(values, right, weights, categorical):
    """The best agreement, and its rule; a numeric one as the gap and whether it is reversed."""
    if categorical:
        rule, agreement = {}, 0
        for level in np.unique(values[~np.isnan(values)]):
            to_left, to_right = (weights[(values == level) & (right == side)].sum() for side in (False, True))
            heavier_right = weights[right].sum() > weights[~right].sum()
            rule[int(level)] = heavier_right if to_left == to_right else to_right > to_left
            agreement += max(to_left, to_right)
        return agreement, rule
    rounded = values.astype(np.float32)
    rounded = np.where(rounded < values, np.nextafter(rounded, np.float32(np.inf)), rounded).astype(float)
    distinct, best = np.unique(rounded[~np.isnan(rounded)]), (0, None)
    for reverse in (False, True):
        for below, above in itertools.pairwise(distinct):
            agreement = weights[~np.isnan(values) & (((values > below) != reverse) == right)].sum()
            if agreement > best[0]:
                best = agreement, (below, above, reverse)
    return best


def assert_equals_naive_search(table, n_kept, sampling, numbers):
    X, trees = table.X, grow(table, n_kept, numbers, sampling).trees
    check_surrogates(trees)
    leaf_ids = leaves(grow(table, 0, numbers, sampling), X)
    for tree, bag in enumerate(cpu.bags(sampling, SEED, numbers)):
        splits = read_tree(trees, tree)
        reached = rows_by_node(splits, leaf_ids[:, tree])
        for node, (feature, left, surrogates) in splits.items():
            rows = reached[node] & (bag > 0) & ~np.isnan(X[:, feature])
            right, weights = reached[left + 1][rows], bag[rows]
            found = [naive_surrogate(X[rows, f], right, weights, table.n_levels[f]) for f in range(X.shape[1])]
            baseline = max(weights[right].sum(), weights[~right].sum())
            useful = [each[0] for f, each in enumerate(found) if f != feature and each[0] > baseline]
            assert [found[f][0] for f, _ in surrogates] == sorted(useful, reverse=True)[:n_kept]
            assert len({feature, *(f for f, _ in surrogates)}) == 1 + len(surrogates)
            for f, rule in surrogates:
                if table.n_levels[f]:
                    assert rule == found[f][1]
                else:
                    below, above, reverse = found[f][1]
                    assert rule[1] == reverse and below <= rule[0] < above
                    assert rule[0] == pytest.approx((below + above) / 2, rel=2e-7)


@settings(max_examples=40)
@given(
    seed=st.integers(0, 10**6),
    n_rows=st.sampled_from([1, 2, 5, 30, 120]),
    missing=st.sampled_from([0, 0.15, 0.6]),
    n_kept=st.sampled_from([1, 3, 50]),
    draws=st.sampled_from([0, 0.5, 1]),
    weighted=st.booleans(),
)
def test_search_equals_a_naive_one(seed, n_rows, missing, n_kept, draws, weighted):
    weights = np.random.default_rng(seed).uniform(0.1, 9, n_rows) if weighted else None
    sampling, _ = plan.plan_sampling(n_rows, int(np.ceil(draws * n_rows)), weights)
    assert_equals_naive_search(mixed_table(seed, n_rows, missing), n_kept, sampling, range(4, 6))


def test_search_equals_a_naive_one_on_columns_with_two_byte_codes():
    assert_equals_naive_search(mixed_table(0, 500), 3, plan.plan_sampling(500, 500, None)[0], range(1))


def assert_same_trees(one, other):
    for name, mine, theirs in zip(one._fields, one, other, strict=True):
        np.testing.assert_array_equal(mine, theirs, name, strict=True)


@pytest.mark.parametrize("batch_cells", [1, 700, 10**7])
def test_devices_batches_and_threads_give_the_same_bits(device, batch_cells, monkeypatch):
    table = mixed_table(1, 300)
    expected = grow(table, 3).trees
    assert len(expected.surrogate_lists) and len(expected.fine_features)
    monkeypatch.setattr(f"gpuforest_kernels.{device}.surrogates.BATCH_CELLS", batch_cells)
    assert_same_trees(grow(table, 3, device=device, n_threads=2).trees, expected)


@pytest.mark.parametrize("n_rows", range(200, 208))
def test_a_node_with_nearly_all_rows_keeps_its_items_when_columns_go_one_at_a_time(monkeypatch, n_rows):
    """Its children's buffer then ends just before its own, and lanes write past the last item."""
    monkeypatch.setattr("gpuforest_kernels.cpu.surrogates.BATCH_CELLS", 1)
    ramp = np.maximum(np.arange(n_rows) - (n_rows - 50.0), 0)
    X, y = np.column_stack([ramp, -ramp]), np.append(np.zeros(n_rows - 4), [1000, 1010, 1030, 1e6])
    forest = RandomForestRegressor(1, bootstrap=False, max_surrogates=1, random_state=0, device="cpu").fit(X, y)
    for lacking in ([np.nan, 0], [0, np.nan]):
        np.testing.assert_allclose(forest.predict(X[-5:] + lacking), y[-5:])


def test_ties_do_not_favour_a_column():
    rng = np.random.default_rng(0)
    table = Table(np.tile(rng.random((400, 1)), 4), rng.integers(2, size=400, dtype=np.int32), np.zeros(4, int))
    trees = grow(table, 1, range(10)).trees
    counts = np.bincount([each[0][0] for tree in range(10) for _, _, each in read_tree(trees, tree).values()])
    np.testing.assert_allclose(counts / counts.sum(), [0.25] * 4, atol=0.05)


@pytest.mark.parametrize(
    "pair",
    [(-np.inf, np.inf), (-np.inf, -3e38), (3e38, np.inf), (-1e-45, 0), (0, 1e-45), (1, 1 + 2**-23), (-1, 1)],
    ids=str,
)
def test_extreme_and_adjacent_values_stay_apart(device, pair):
    y = np.arange(20, dtype=np.int32) % 2
    X = np.float32(pair)[np.column_stack([y, 1 - y])]
    model = grow(Table(X, y, np.zeros(2, int)), 1, range(1), device=device)
    feature, _, [(_, (threshold, _))] = read_tree(model.trees, 0)[0]
    assert X.min() <= threshold < X.max()
    np.testing.assert_array_equal(leaves(model, changed(X, np.s_[:, feature], np.nan)), leaves(model, X))


def side_by_surrogates(surrogates, row):
    for feature, rule in surrogates:
        if isinstance(rule, dict):
            if row[feature] in rule:
                return rule[row[feature]]
        elif not np.isnan(row[feature]):
            return (row[feature] > rule[0]) != rule[1]
    return None


def ordinary_side(trees, tree, node, value):
    """Whether the split itself sends `value` right."""
    word = int(trees.nodes[trees.node_start[tree] + node])
    key, flag, index = word >> 32, bool(word >> trees.input_bits & 1), word & ((1 << trees.input_bits) - 1)
    if index <= trees.n_features and (n_levels := int(trees.n_levels[index])):
        level = n_levels if np.isnan(value) else n_levels + 1 if value < 0 else int(value)
        if n_levels <= MASK_LEVELS:
            return bool(key >> level & 1)
        entry = trees.lists[trees.list_start[tree] + key :]
        return (level in entry[1 : 1 + entry[0]]) == flag
    if np.isnan(value):
        return not flag
    if index > trees.n_features:
        return value > trees.fine_thresholds[trees.fine_start[index - 1 - trees.n_features] + key]
    return value > float_of(key)


@pytest.mark.parametrize("n_columns", [5, 7], ids=["numeric", "mixed"])
def test_a_row_takes_the_first_surrogate_it_can(device, n_columns):
    X, y, n_levels = mixed_table(2, 200)
    model = grow(Table(X[:, :n_columns].copy(), y, n_levels[:n_columns]), 3)
    rng = np.random.default_rng(0)
    new = rng.permuted(X, axis=0)
    new[rng.random(200) < 0.2, 5:] = -1
    new[rng.random(new.shape) < 0.4] = np.nan
    new, ways = new[:, :n_columns].copy(), set()
    for tree, leaf_ids in enumerate(leaves(model, new, device).T):
        splits = read_tree(model.trees, tree)
        for row, leaf in zip(new, leaf_ids, strict=True):
            node = 0
            while node in splits:
                feature, left, surrogates = splits[node]
                side = side_by_surrogates(surrogates, row) if np.isnan(row[feature]) else None
                if np.isnan(row[feature]) and surrogates:
                    ways.add("none" if side is None else side_by_surrogates(surrogates[:1], row) is None)
                node = left + int(ordinary_side(model.trees, tree, node, row[feature]) if side is None else side)
            assert node == leaf
    assert ways == {"none", False, True}


def test_only_blocks_with_a_missing_value_take_the_general_step():
    X, y, n_levels = mixed_table(3, 60, missing=0)
    X = X[:, :5].copy()
    on, off = (grow(Table(X, y, n_levels[:5]), n_kept) for n_kept in (2, 0))
    np.testing.assert_array_equal(leaves(on, X), leaves(off, X))
    way = numba.njit(lambda trees, rows: plan_block(trees, rows)[0])
    assert way(on.trees, X) == PLAIN
    X[30, 0] = np.nan
    assert (way(on.trees, X), way(off.trees, X)) == (GENERAL, PLAIN)


def test_surrogates_gain_on_values_missing_only_at_predict_time():
    X, y = load_digits(return_X_y=True)
    holes = np.where(np.random.default_rng(0).random(X.shape) < 0.6, np.nan, X)[1::2]
    forests = [RandomForestClassifier(30, max_surrogates=k, random_state=0, n_jobs=1) for k in (0, 1, 5)]
    none, one, five = (forest.fit(X[::2], y[::2]).score(holes, y[1::2]) for forest in forests)
    assert one > none + 0.08 and five > one + 0.03


def test_a_twin_column_stands_in_exactly_in_pruned_random_trees():
    x = np.random.default_rng(0).integers(50, size=300).astype(float)
    X = np.column_stack([x, -x])
    forest = ExtraTreesRegressor(5, max_leaf_nodes=12, max_surrogates=1, random_state=0, n_jobs=1).fit(X, np.sin(x))
    for column in (0, 1):
        np.testing.assert_array_equal(forest.apply(changed(X, np.s_[:, column], np.nan)), forest.apply(X))


def test_a_gpu_short_of_memory_takes_smaller_batches_then_says_what_it_needs(machine, monkeypatch):
    table = mixed_table(1, 300)
    # Memory that another process takes after it was counted.
    monkeypatch.setattr("gpuforest_kernels.cuda.surrogates.free_bytes", lambda: 1 << 30)
    machine.capacity = machine.live_bytes + 150_000
    assert_same_trees(grow(table, 3, range(8), device="cuda").trees, grow(table, 3, range(8)).trees)
    with pytest.raises(MemoryError, match=r"surrogates takes up to [\d,]+ bytes"):
        grow(table, 3, range(300), device="cuda")


def joined(table, *models):
    builder = ModelBuilder(table.n_levels, np.array([2]))
    for model in models:
        builder.add_model(model)
    return builder.build()


def test_joined_models_equal_one_grown_at_once():
    table = mixed_table(4, 100)
    parts = grow(table, 2, range(2)), grow(table, 2, range(2, 5))
    assert_same_trees(joined(table, *parts).trees, grow(table, 2, range(5)).trees)


def test_joined_models_each_keep_their_own_number_of_surrogates():
    table = mixed_table(4, 100)
    parts = [grow(table, n_kept, range(2 * i, 2 * i + 2)) for i, n_kept in enumerate([1, 0, 4, 2])]
    model = joined(table, *parts)
    check_surrogates(model.trees)
    assert model.trees.max_surrogates == 4
    np.testing.assert_array_equal(leaves(model, table.X), np.hstack([leaves(part, table.X) for part in parts]))


def changed(array, place, value):
    array = array.copy()
    array[place] = value
    return array


def first_listed(trees):
    return np.flatnonzero(trees.n_levels[trees.surrogates & np.uint64((1 << trees.input_bits) - 1)])[0]


DAMAGE = {
    "wrong type": ("surrogate_lists", lambda t: t.surrogate_lists.astype(np.int64)),
    "other features": ("max_surrogates", lambda t: -1),
    "number of splits": ("surrogates", lambda t: t.surrogates[:-1]),
    "feature that does not exist": ("surrogates", lambda t: changed(t.surrogates, 0, t.n_features + 1)),
    "not blank": ("surrogates", lambda t: changed(t.surrogates, 0, 1 << 40)),
    "a list for each tree": ("surrogate_list_start", lambda t: t.surrogate_list_start[1:]),
    "tree's list out of bounds": ("surrogate_list_start", lambda t: changed(t.surrogate_list_start, 1, -5)),
    "misplaced": ("surrogate_list_start", lambda t: changed(t.surrogate_list_start, -1, 0)),
    "levels out of bounds": ("surrogates", lambda t: changed(t.surrogates, first_listed(t), 2**63 + 6)),
    "overlap": ("surrogate_lists", lambda t: changed(t.surrogate_lists, 0, 10**6)),
    "out of order": ("surrogate_lists", lambda t: changed(t.surrogate_lists, 1, -2)),
    "do not exist": ("surrogate_lists", lambda t: changed(t.surrogate_lists, -1, 10**6)),
}


@pytest.mark.parametrize("problem", DAMAGE)
def test_damaged_surrogates_are_refused(problem):
    trees, (field, damage) = grow(mixed_table(5, 60), 2).trees, DAMAGE[problem]
    with pytest.raises(ValueError, match=problem):
        check_surrogates(trees._replace(**{field: damage(trees)}))
