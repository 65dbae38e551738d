"""Categorical splits: the order of levels in each tree, and what it does for accuracy."""

import importlib

import numpy as np
import pytest
from hypothesis import given, settings
from sklearn.metrics import roc_auc_score

from gpuforest import ExtraTreesClassifier, ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from gpuforest_kernels import cpu
from gpuforest_kernels.cpu.levels import level_ranks
from gpuforest_kernels.rules.levels import NO_RANK
from sample_data import tables
from tests.reference.problems import Problem, prepare, problems

LEVELS = ("400 levels", "normal", "3 levels", "31 levels", "30 levels")


def ranks_of(ready, numbers):
    bags = cpu.bags(ready.sampling, ready.growth.seed, numbers)
    ranks = level_ranks(ready.coded, ready.targets, bags, ready.growth, numbers)
    return ranks.reshape(len(numbers), ready.coded.n_ranks).astype(int)


def planted(n_rows, n_levels, effect, n_outputs=1):
    """A column of levels with random effects, beside a numeric signal and a numeric column of noise."""
    random = np.random.default_rng(0)
    X = np.column_stack([random.integers(0, n_levels, n_rows), random.standard_normal((n_rows, 2))])
    y = effect * random.standard_normal((n_levels, n_outputs))[X[:, 0].astype(int)]
    return X, (y + X[:, 1:2] + random.standard_normal(y.shape)).squeeze()


def gain_over_codes(forest, X, y):
    half = len(X) // 2
    forest.set_params(n_estimators=30, random_state=0, n_jobs=1)
    native, codes = (
        forest.set_params(categorical_features=columns).fit(X[:half], y[:half]).score(X[half:], y[half:])
        for columns in ([0], None)
    )
    return native - codes


@settings(max_examples=40)
@given(problems(columns=LEVELS))
def test_ranks_permute_the_levels_in_the_bag_and_leave_missing_last(problem):
    ready = prepare(problem, cpu)
    for table, bag in zip(ranks_of(ready, range(2)), cpu.bags(ready.sampling, problem.seed, range(2)), strict=True):
        for feature in np.flatnonzero(problem.categorical):
            n_levels, n_codes = problem.n_levels[feature], ready.coded.n_codes[feature]
            ranks = table[ready.coded.level_start[feature] :][:n_codes]
            drawn = np.isin(np.arange(n_levels), problem.X[bag > 0, feature])
            assert sorted(ranks[:n_levels][drawn]) == list(range(drawn.sum()))
            assert (ranks[:n_levels][~drawn] == NO_RANK).all()
            assert ranks[n_levels:].tolist() == list(range(n_levels, n_codes))


def test_a_tree_has_its_own_order_in_any_batch():
    ready = prepare(Problem(500, LEVELS), cpu)
    together = ranks_of(ready, range(4))
    np.testing.assert_array_equal(ranks_of(ready, range(2, 4)), together[2:])
    assert len(np.unique(together, axis=0)) == 4


@pytest.mark.parametrize("n_classes", [0, 2, 9])
def test_only_in_bag_targets_shape_the_order(n_classes):
    ready = prepare(Problem(2000, ("31 levels",), n_classes=n_classes, n_outputs=2), cpu)
    in_bag = cpu.bags(ready.sampling, ready.growth.seed, range(1)) > 0
    others = ready.targets[:, ::-1] if n_classes else 0.99

    def ranks_after_changing(rows):
        return ranks_of(ready._replace(targets=np.where(rows, others, ready.targets)), range(1))

    np.testing.assert_array_equal(ranks_after_changing(~in_bag), ranks_of(ready, range(1)))
    assert (ranks_after_changing(in_bag) != ranks_of(ready, range(1))).any()


@pytest.mark.parametrize("n_levels", [8, 1000])
def test_one_split_finds_a_scattered_set_of_levels(n_levels):
    X = np.arange(20 * n_levels)[:, None] % n_levels
    y = np.random.default_rng(0).permutation(n_levels)[X[:, 0]] % 2
    stump = RandomForestClassifier(1, max_depth=1, bootstrap=False, categorical_features=[0], random_state=0)
    # The cut may fall inside a histogram slot, which holds four of 1,000 levels.
    assert stump.fit(X, y).score(X, y) >= 1 - 2 / 1000


def test_weights_shape_the_order_without_a_bootstrap():
    random = np.random.default_rng(0)
    X, heavy = np.arange(400)[:, None] % 20, np.arange(400) < 100
    y = np.where(heavy, random.permutation(20)[X[:, 0]] % 2, random.permutation(20)[X[:, 0]] % 2)
    stump = RandomForestClassifier(1, max_depth=1, bootstrap=False, categorical_features=[0], random_state=0)
    assert stump.fit(X, y, sample_weight=np.where(heavy, 100, 1)).score(X[heavy], y[heavy]) == 1


def test_every_level_can_be_told_from_every_other():
    X = np.arange(900)[:, None] % 450
    forest = RandomForestClassifier(2, bootstrap=False, categorical_features=[0], random_state=0)
    assert forest.fit(X, X[:, 0]).score(X, X[:, 0]) == 1


@pytest.mark.parametrize("n_levels", [5, 50])
def test_unseen_and_missing_levels_get_the_mean_of_the_known_ones(n_levels, device):
    X = np.arange(4.0 * n_levels)[:, None] % n_levels
    forest = RandomForestRegressor(200, bootstrap=False, categorical_features=[0], random_state=0, device=device)
    predicted = forest.fit(X, X[:, 0] % 5 == 2).predict([[2], [3], [999], [np.nan]])
    np.testing.assert_allclose(predicted, [1, 0, 0.2, 0.2], atol=0.07)
    assert predicted[:2].tolist() == [1, 0]


@pytest.mark.parametrize("heavier", [0, 1])
def test_a_level_that_a_node_never_saw_takes_neither_side_always(heavier):
    """Level 2 occurs only where the second column is 1, and so has by far the highest mean."""
    rows = np.repeat([[heavier, 0], [1 - heavier, 0], [2, 1], [0, 1], [1, 1]], [300, 100, 100, 100, 100], axis=0)
    forest = RandomForestRegressor(200, categorical_features=[0], random_state=0)
    forest.fit(rows, (rows[:, 0] == 1) + 100 * rows[:, 1])
    assert forest.predict([[2, 0]])[0] == pytest.approx(0.75 if heavier else 0.25, abs=0.1)


def shops(seed, n_shops, n_rows):
    """A shop's size sets its sales, and the second column measures that size roughly. Each seed has other shops."""
    random = np.random.default_rng(seed)
    size, shop = np.exp(np.linspace(-1.5, 1.5, n_shops)), random.integers(n_shops, size=n_rows)
    X = np.column_stack(
        [1000 * seed + random.permutation(n_shops)[shop], size[shop] * random.lognormal(0, 0.2, n_rows)]
    )
    return X, random.poisson(3 * size[shop])


@pytest.mark.parametrize("n_shops", [8, 40, 500])
@pytest.mark.parametrize(
    "kind", [RandomForestRegressor, ExtraTreesRegressor, RandomForestClassifier, ExtraTreesClassifier]
)
def test_new_levels_cost_little_beside_dropping_the_column(kind, n_shops):
    (X, y), (new, truth) = shops(0, n_shops, 4000), shops(1, 300, 3000)
    if "Classifier" in kind.__name__:
        y, truth = np.digitize(y, [2, 6]), np.digitize(truth, [2, 6])
    without = kind(40, max_features=None, random_state=0).fit(X[:, 1:], y).score(new[:, 1:], truth)
    forest = kind(40, max_features=None, random_state=0, categorical_features=[0])
    assert forest.fit(X, y).score(new, truth) > without - 0.05


def cost_of_levels(X, y, n_rows, **params):
    """How much better the rows after the first `n_rows` are predicted without the first column."""
    without = RandomForestRegressor(60, random_state=0, **params).fit(X[:n_rows, 1:], y[:n_rows])
    forest = RandomForestRegressor(60, random_state=0, categorical_features=[0], **params).fit(X[:n_rows], y[:n_rows])
    return without.score(X[n_rows:, 1:], y[n_rows:]) - forest.score(X[n_rows:], y[n_rows:])


@pytest.mark.parametrize("n_shops", [30, 100])
def test_new_levels_cost_little_in_a_small_table(n_shops):
    random, shop = np.random.default_rng(0), np.arange(2500) // 5
    traits = random.normal(size=(500, 3))[shop]
    y = traits @ [1, 0.7, 0.5] + 0.4 * random.normal(size=2500)
    assert cost_of_levels(np.column_stack([shop, traits]), y, 5 * n_shops) < 0.06


def test_a_regressor_that_tries_few_features_keeps_the_whole_discount():
    random, shop = np.random.default_rng(0), np.r_[np.arange(9000) // 30, 300 + np.arange(1500) // 5]
    X = np.column_stack([shop, random.normal(size=(600, 3))[shop], random.normal(size=(len(shop), 3))])
    y = X @ [0, 2, 1, 0, 1, 0, 0] + random.normal(size=len(shop))
    assert cost_of_levels(X, y, 9000, max_features=2) < 0.105


@pytest.mark.parametrize(("n_rows", "n_makers", "noise"), [(3000, 4000, 1), (150, 100, 0.5), (150, 200, 0.5)])
def test_levels_of_one_or_two_rows_cost_nothing(n_rows, n_makers, noise):
    random = np.random.default_rng(0)
    maker = random.integers(0, n_makers, 4000)
    quality = 0.84 * random.normal(size=4000)[maker] + 0.55 * random.normal(size=4000)
    X = np.column_stack([maker, quality[:, None] + noise * random.normal(size=(4000, 4))])
    assert cost_of_levels(X, quality, n_rows) < 0.01


@pytest.mark.parametrize(
    "limit",
    [{"max_leaf_nodes": 16}, {"min_samples_split": 0.05}, {"min_samples_leaf": 0.02}, {"max_depth": 4}],
    ids=str,
)
def test_a_shallow_tree_still_uses_a_strong_column_of_many_levels(limit):
    X, y = planted(12_000, 300, 1.0)
    forest = RandomForestRegressor(10, categorical_features=[0], random_state=0, **limit).fit(X[:9000], y[:9000])
    assert forest.score(X[9000:], y[9000:]) > 0.57  # the other columns explain a third, and all of them two thirds


@pytest.mark.parametrize(("n_levels", "max_depth", "least"), [(8, None, 0.99), (200, None, 0.98), (50, 4, 0.9)])
def test_strong_effects_of_known_levels_are_not_shrunk(n_levels, max_depth, least):
    random = np.random.default_rng(0)
    X = np.column_stack([random.integers(n_levels, size=8000), random.normal(size=8000)])
    y = random.normal(size=n_levels)[X[:, 0].astype(int)] + X[:, 1]
    forest = RandomForestRegressor(30, max_depth=max_depth, random_state=0, categorical_features=[0])
    assert forest.fit(X[:6000], y[:6000]).score(X[6000:], y[6000:]) > least


def test_a_set_of_levels_that_gains_enough_is_not_lost_to_the_discount():
    X = np.column_stack([np.arange(3200) % 32, np.arange(3200) // 1600])
    y = X[:, 0] % 2 + 0.6 * X[:, 1]  # The levels gain 0.25, and the second column 0.09.
    forest = RandomForestRegressor(1, bootstrap=False, min_impurity_decrease=0.2, categorical_features=[0])
    assert forest.fit(X, y)[0].tree_.feature.tolist() == [0, -2, -2]


@pytest.mark.parametrize(("n_outputs", "least"), [(1, 0.2), (3, 0.05)])
def test_a_thousand_levels_with_real_effects_beat_codes(n_outputs, least):
    assert gain_over_codes(RandomForestRegressor(), *planted(20_000, 1000, 1.0, n_outputs)) > least


@pytest.mark.parametrize("n_classes", [2, 5])
def test_a_thousand_levels_beat_codes_for_classes(n_classes):
    X, signal = planted(20_000, 1000, 2.0)
    assert gain_over_codes(RandomForestClassifier(), X, signal.argsort().argsort() * n_classes // len(X)) > 0.03


@pytest.mark.parametrize("n_levels", [1000, 50_000])
def test_levels_without_effects_do_no_harm(n_levels):
    assert gain_over_codes(RandomForestRegressor(), *planted(10_000, n_levels, 0.0)) > -0.003


def test_coin_flips_stay_unpredictable_out_of_bag():
    random = np.random.default_rng(0)
    X, y = random.integers(0, 300, (3000, 1)), random.integers(0, 2, 3000)
    forest = RandomForestClassifier(oob_score=True, categorical_features=[0], random_state=0, n_jobs=1).fit(X, y)
    assert forest.oob_score_ == pytest.approx(0.5, abs=0.04)


@pytest.mark.usefixtures("data_folder")
def test_adult_scores_as_well_as_with_codes():
    raw, coded = tables.load_frame("adult"), tables.load("adult")

    def mean_scores(X_train, X_test):
        forests = (RandomForestClassifier(random_state=seed, n_jobs=1) for seed in range(3))
        shares = [forest.fit(X_train, coded.y_train).predict_proba(X_test)[:, 1] for forest in forests]
        return np.mean([[np.mean((s > 0.5) == coded.y_test), roc_auc_score(coded.y_test, s)] for s in shares], axis=0)

    native = mean_scores(raw.frame.iloc[raw.train], raw.frame.iloc[raw.test])
    assert (native >= [0.853, 0.903]).all()
    assert (native >= mean_scores(coded.X_train, coded.X_test) - 0.003).all()


@pytest.mark.usefixtures("data_folder")
def test_flights_score_as_well_as_with_codes():
    raw, coded, n_rows = tables.load_frame("flights"), tables.load("flights"), 60_000
    forest, y = RandomForestRegressor(20, random_state=0, n_jobs=1), coded.y_train[:n_rows]
    native = forest.fit(raw.frame.iloc[raw.train[:n_rows]], y).score(raw.frame.iloc[raw.test], coded.y_test)
    assert native >= forest.fit(coded.X_train[:n_rows], y).score(coded.X_test, coded.y_test) - 0.003


def check_same_ranks(problem):
    back_end = importlib.import_module("gpuforest_kernels.cuda")
    on_gpu = importlib.import_module("gpuforest_kernels.cuda.levels").level_ranks
    ready, numbers = prepare(problem, back_end), range(3, 6)
    bags = back_end.bags(ready.sampling, ready.growth.seed, numbers)
    growth = back_end.runtime.bundle_to_device(ready.growth)
    ranks = on_gpu(ready.coded, back_end.xp.asarray(ready.targets.ravel()), bags, growth, numbers)
    np.testing.assert_array_equal(back_end.to_host(ranks), ranks_of(prepare(problem, cpu), numbers).ravel())


@settings(max_examples=25)
@given(problem=problems(columns=LEVELS, dtype="float32"))
def test_cuda_orders_levels_as_the_cpu_does(problem, cuda):
    check_same_ranks(problem)


@pytest.mark.parametrize("n_classes", [0, 3])
def test_cuda_orders_levels_that_pass_a_block_and_its_shared_memory(n_classes, cuda):
    check_same_ranks(Problem(9000, ("700 levels", *LEVELS), 1, 0.1, "float32", n_classes, n_outputs=2))
