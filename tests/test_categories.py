"""Categorical splits: the order of levels in each tree, and what it does for accuracy."""

import importlib

import numpy as np
import pytest
from hypothesis import given, settings
from sklearn.metrics import roc_auc_score

from benchmarks import tables
from gpuforest import RandomForestClassifier, RandomForestRegressor
from gpuforest_kernels import cpu
from gpuforest_kernels.cpu.levels import level_ranks
from tests.reference.problems import Problem, prepare, problems

LEVELS = ("400 levels", "normal", "3 levels", "31 levels", "30 levels")


def ranks_of(ready, numbers):
    ranks = level_ranks(ready.coded, ready.targets, ready.sampling, ready.growth, numbers)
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
def test_ranks_permute_the_levels_and_leave_missing_last(problem):
    ready = prepare(problem, cpu)
    for table in ranks_of(ready, range(2)):
        for feature in np.flatnonzero(problem.categorical):
            n_levels, n_codes = problem.n_levels[feature], ready.coded.n_codes[feature]
            ranks = table[ready.coded.level_start[feature] :][:n_codes]
            assert [*sorted(ranks[:n_levels]), *ranks[n_levels:]] == list(range(n_codes))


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
def test_unseen_and_missing_levels_follow_the_heavier_child(n_levels, device):
    X = np.arange(4.0 * n_levels)[:, None] % n_levels
    for rare in (0, 1):
        y = np.where(X[:, 0] == 2, rare, 1 - rare)
        forest = RandomForestClassifier(2, bootstrap=False, categorical_features=[0], random_state=0, device=device)
        assert forest.fit(X, y).predict([[2], [999], [np.nan]]).tolist() == [rare, 1 - rare, 1 - rare]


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
    ranks = on_gpu(ready.coded, back_end.xp.asarray(ready.targets.ravel()), ready.sampling, ready.growth, numbers)
    np.testing.assert_array_equal(back_end.to_host(ranks), ranks_of(prepare(problem, cpu), numbers).ravel())


@settings(max_examples=25)
@given(problem=problems(columns=LEVELS, dtype="float32"))
def test_cuda_orders_levels_as_the_cpu_does(problem, cuda):
    check_same_ranks(problem)


@pytest.mark.parametrize("n_classes", [0, 3])
def test_cuda_orders_levels_that_pass_a_block_and_its_shared_memory(n_classes, cuda):
    check_same_ranks(Problem(9000, ("700 levels", *LEVELS), 1, 0.1, "float32", n_classes, n_outputs=2))
