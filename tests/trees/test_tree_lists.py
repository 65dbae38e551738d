"""Trees as programs use them: their parameters, subsets of a forest, and joined forests."""

import copy
import pickle
import random
import weakref

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn import ensemble, metrics
from sklearn.base import clone

import gpuforest
from gpuforest import RandomForestClassifier, RandomForestRegressor, export
from tests.support.problems import ESTIMATORS, FORESTS, make, outputs, same_trees, table
from tests.support.tree_tables import KINDS, fit_kind, new_rows


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_forest_has_the_attributes_of_scikit_learn(kind):
    X, y = table(kind)
    forest, theirs = make(kind), getattr(ensemble, kind.__name__)()
    assert type(forest.estimator) is type(theirs.estimator) and not hasattr(forest, "estimator_")
    assert type(forest.fit(X, y).estimator_) is type(theirs.estimator) and forest.is_categorical_ is None
    forest.set_params(categorical_features=[1]).fit(X.round(), y)
    assert forest.is_categorical_.tolist() == [False, True, False, False, False]


def test_a_tree_keeps_the_parameters_that_it_was_grown_with(tmp_path):
    X, y = table(RandomForestRegressor)
    forest = make(RandomForestRegressor, max_depth=2, max_features="sqrt", warm_start=True).fit(X, y)
    forest.set_params(n_estimators=6, max_depth=3).fit(X, y).set_params(max_depth=9).save(tmp_path / "forest")
    seeds = [tree.random_state for tree in forest]
    assert len(set(seeds)) == 6 and all(type(seed) is int and 0 <= seed < 2**31 for seed in seeds)
    for trees in (forest, gpuforest.load(tmp_path / "forest"), pickle.loads(pickle.dumps(list(forest)))):
        assert [tree.max_depth for tree in trees] == [2, 2, 2, 2, 3, 3]
        assert [tree.random_state for tree in trees] == seeds
    assert (forest[0].criterion, forest[0].max_features, forest[0].max_features_) == ("squared_error", "sqrt", 2)
    assert all(getattr(forest[5], name) == value for name, value in forest[5].get_params().items())
    assert clone(forest.estimator_).set_params(**forest[5].get_params()).fit(X, y).get_depth() == 3
    with pytest.raises(AttributeError):
        forest[0].max_depth = 5


@pytest.mark.parametrize(("kind", "scoring"), [(RandomForestClassifier, "neg_log_loss"), (RandomForestRegressor, "r2")])
def test_a_tree_is_scored_as_one_of_scikit_learn(kind, scoring):
    X, y = table(kind)
    X, weights = X.astype(np.float32), np.arange(len(X))
    forest = make(kind, max_depth=2).fit(X, y)
    ours, theirs = forest[0], export.to_sklearn(forest)[0]
    assert ours.score(X, y, weights) == pytest.approx(theirs.score(X, y, weights))
    assert_allclose(*(metrics.get_scorer(scoring)(tree, X, y) for tree in (ours, theirs)))
    if kind is RandomForestClassifier:
        assert_allclose(np.exp(ours.predict_log_proba(X)), theirs.predict_proba(X))


@pytest.mark.parametrize("kind", KINDS)
def test_the_arrays_of_a_tree_apply_rows(kind):
    tree, rows = fit_kind(kind)[0][1], new_rows(40)
    for arrays in (tree.tree_, pickle.loads(pickle.dumps(tree.tree_))):
        assert_array_equal(arrays.apply(rows), tree.apply(rows, check_input=False))


@pytest.mark.parametrize("kind", FORESTS)
@pytest.mark.parametrize("normalize", [False, True])
def test_the_arrays_of_a_tree_give_the_importances_of_scikit_learn(kind, normalize):
    X, y = table(kind)
    forest = make(kind).fit(X.astype(np.float32), np.column_stack([y, y[::-1]]))
    trees = forest[0].tree_, export.to_sklearn(forest)[0].tree_
    assert_allclose(*(tree.compute_feature_importances(normalize=normalize) for tree in trees))


@pytest.mark.parametrize("kind", KINDS)
def test_a_subset_predicts_the_mean_of_its_trees(kind, tmp_path):
    forest, rows = copy.copy(fit_kind(kind)[0]), new_rows(40)
    trees, samples = [forest[1], forest[0], forest[1]], list(forest.estimators_samples_)
    forest.estimators_ = trees
    forest.save(tmp_path / "forest")
    for subset in (forest, gpuforest.load(tmp_path / "forest")):
        assert_allclose(
            np.hstack(outputs(subset, rows)), np.mean([np.hstack(outputs(each, rows)) for each in trees], 0)
        )
        assert_equal(subset.estimators_samples_, [samples[1], samples[0], samples[1]])
        assert [tree.to_text() for tree in subset] == [tree.to_text() for tree in trees]
    assert forest.estimators_ == trees


@pytest.mark.parametrize("options", [{}, {"criterion": "absolute_error"}, {"monotonic_cst": [1, 0, 0, 0, 0]}], ids=str)
def test_joined_forests_vote_together(options, device):
    X, y = table(RandomForestRegressor)
    one = make(RandomForestRegressor, **options).fit(X[:60], y[:60])
    other = make(RandomForestRegressor, n_estimators=2, max_depth=3, **options).fit(
        X[60:], 100 * y[60:], 1 + X[60:, 0] ** 2
    )
    expected, arrays = (4 * one.predict(X) + 2 * other.predict(X)) / 6, [tree.tree_ for tree in (*one, *other)]
    one.estimators_ += other.estimators_
    one = pickle.loads(pickle.dumps(one)).set_params(device=device)
    assert_allclose(one.predict(X), expected)
    assert [tree.max_depth for tree in one] == [None] * 4 + [3] * 2 and len(other) == 2
    for name in ("value", "impurity", "weighted_n_node_samples"):
        assert_equal([getattr(tree.tree_, name) for tree in one], [getattr(each, name) for each in arrays])


def batch(number, n_rows=150):
    """Each batch has its own years, and levels that overlap those of the next. The first has an empty column."""
    random = np.random.default_rng(number)
    hours, few, more, many = (random.integers(span, size=n_rows) + number * span // 2 for span in (10**5, 4, 24, 50))
    columns = {"few": few.astype(str), "more": np.char.add("m", more.astype(str)), "many": many}
    frame = pd.DataFrame(columns, dtype="category").assign(
        time=pd.Timestamp("2020") + pd.to_timedelta(hours * 3_600_001, "ms"),
        fine=1e9 + random.random(n_rows),
        late=random.choice([*"ab"], n_rows) if number else None,
    )
    return frame.mask(random.random(frame.shape) < 0.1), (few + more % 2 + many % 2 + hours // 10**4) % 3


@pytest.mark.parametrize("kind", FORESTS)
def test_forests_that_saw_other_levels_and_times_are_joined(kind, tmp_path):
    forests = [make(kind, min_samples_leaf=2).fit(*batch(number)) for number in (0, 1, 2)]
    rows = pd.concat([batch(number)[0] for number in (0, 1, 2, 3)])
    for order in (forests, forests[::-1]):
        joined = copy.copy(order[0])
        for other in order[1:]:
            joined.estimators_ += other.estimators_
        joined.save(tmp_path / "forest")
        joined = gpuforest.load(tmp_path / "forest")
        assert_array_equal(joined.apply(rows), np.hstack([each.apply(rows) for each in order]))
        assert_allclose(outputs(joined, rows), np.mean([outputs(each, rows) for each in order], 0))


def test_out_of_bag_results_stay_only_while_they_hold():
    X, y = table()
    forest, shorter = (make(RandomForestClassifier, n_estimators=n, oob_score=True).fit(X, y) for n in (30, 20))
    forest.estimators_ = list(forest)
    assert forest.oob_score_ > 0.5
    forest.estimators_ = forest.estimators_[:20]
    assert same_trees(forest, shorter) and not [
        name for name in dir(forest) if name.startswith("oob") and name[-1] == "_"
    ]
    assert_array_equal(forest.oob_importance(X, y).mean, shorter.oob_importance(X, y).mean)
    del forest.estimators_[0]
    with pytest.raises(ValueError, match="oob_importance needs"):
        forest.oob_importance(X, y)


CHANGES = {
    "append": lambda trees, new: trees.append(new),
    "extend": lambda trees, new: trees.extend([new, new]),
    "insert": lambda trees, new: trees.insert(1, new),
    "pop": lambda trees, new: trees.pop(),
    "remove": lambda trees, new: [trees.remove(tree) for tree in list(trees)[::2]],
    "reverse": lambda trees, new: trees.reverse(),
    "sort": lambda trees, new: trees.sort(key=lambda tree: tree.random_state),
    "shuffle": lambda trees, new: random.Random(0).shuffle(trees),
    "set": lambda trees, new: trees.__setitem__(slice(1, 3), [new]),
    "delete": lambda trees, new: trees.__delitem__(slice(2, None)),
    "add": lambda trees, new: trees.__iadd__([new]),
    "repeat": lambda trees, new: trees.__imul__(2),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_changing_the_list_changes_the_forest(change):
    X, y = table()
    forest, new = make(RandomForestClassifier).fit(X, y), make(RandomForestClassifier, random_state=1).fit(X, y)[0]
    before, expected, trees = list(forest), list(forest), forest.estimators_
    change(expected, new)
    change(trees, new)
    assert list(trees) == list(forest) == expected != before
    assert_array_equal(forest.apply(X).T, [tree.apply(X) for tree in expected])


def test_a_list_from_before_another_change_raises():
    forest = make(RandomForestClassifier).fit(*table())
    trees = forest.estimators_
    forest.estimators_.pop()
    with pytest.raises(RuntimeError, match="Read estimators_ again"):
        trees.pop()


def test_trees_that_do_not_belong_together_are_refused_and_change_nothing():
    frame, y = pd.DataFrame({"age": [1, 2, 3, 4], "pet": [*"abab"]}), [0, 1, 1, 0]
    forest, regressor = (make(kind).fit(frame, y) for kind in FORESTS)
    fitted = forest._fitted
    for other, message in [
        (clone(forest).fit(frame, [0, 2, 2, 0]), "the classes"),
        (clone(forest).fit(frame[["pet", "age"]], y), "another order"),
        (clone(forest).fit(frame.assign(age=frame.age.astype("category")), y), "'age' as different kinds"),
        (clone(forest).fit(frame.assign(age=frame.age + 2**60), y), "'age' as different kinds"),
        (clone(forest).set_params(max_surrogates=1).fit(frame.assign(pet=[*"acac"]), y), "surrogates.*column 'pet'"),
        (clone(forest).fit(frame.assign(age=pd.to_timedelta(frame.age)), y), "'age' as different kinds"),
        (clone(forest).set_params(monotonic_cst=[1, 0]).fit(frame, y), "other monotonic constraints"),
        (regressor, "different kinds or numbers of outputs"),
        (pickle.loads(pickle.dumps(list(clone(forest).fit(frame, y, [1, 2, 3, 4])))), "Pickle its forest"),
    ]:
        with pytest.raises(ValueError, match=message):
            forest.estimators_ += list(other)
    with pytest.raises(ValueError, match="at least one tree"):
        forest.estimators_.clear()
    with pytest.raises(ValueError, match="each other's trees"):
        forest.estimators_ = regressor.estimators_
    with pytest.raises(TypeError, match="Got DecisionTreeClassifier"):
        forest.estimators_.append(forest.estimator_)
    with pytest.raises(ValueError, match="'poisson' for others"):
        regressor.estimators_ += clone(regressor).set_params(criterion="poisson").fit(frame, y).estimators_
    assert forest._fitted is fitted


def test_what_was_learned_for_the_whole_forest_does_not_outlive_it():
    X, y = table()
    forest, plain = (make(RandomForestClassifier, n_estimators=n, calibrate=n == 30).fit(X, y) for n in (30, 5))
    del forest.estimators_[5:]
    assert_array_equal(forest.predict_proba(X), plain.predict_proba(X))
    with pytest.raises(TypeError, match="keeps more than its trees"):
        make(gpuforest.RandomForestQuantileRegressor).fit(X, y).estimators_.pop()


def test_a_new_estimator_takes_copied_and_pickled_trees():
    X, y = table()
    forest, new = make(RandomForestClassifier).fit(X, y), make(RandomForestClassifier)
    new.estimators_ = copy.deepcopy(forest.estimators_[:2]) + pickle.loads(pickle.dumps(forest.estimators_[2:]))
    assert same_trees(new, forest)
    assert_equal(new.estimators_samples_, forest.estimators_samples_)


def test_a_warm_start_after_a_subset_repeats_no_tree():
    X, y = table()
    forest = make(RandomForestClassifier, warm_start=True).fit(X, y)
    forest.estimators_ = [forest[2], forest[0]]
    assert len({tree.to_text() for tree in forest.set_params(n_estimators=6).fit(X, y)}) == 6


def test_a_subset_lets_go_of_the_other_trees():
    forest = make(RandomForestClassifier).fit(*table())
    nodes = weakref.ref(forest._fitted.trees.nodes)
    forest.estimators_ = forest.estimators_[:1]
    assert nodes() is None
