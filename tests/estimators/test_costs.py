"""Looking at a forest, and many classes, cost no more than the answer needs."""

import copy
import inspect
import pickle
import random

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal, assert_equal
from sklearn.pipeline import make_pipeline

from gpuforest import ProximityImputer, RandomForestClassifier, Tree, UnsupervisedForest, load, plot
from gpuforest._estimators import forest as forest_module
from gpuforest._fit import vote_blocks
from gpuforest._model import FittedForest
from gpuforest._predict import predicting
from gpuforest.image import ImageForestClassifier
from tests.support.memory import peak_bytes
from tests.support.problems import ESTIMATORS, make, table

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")

N_CLASSES = 1500
MANY_Y = np.arange(2 * N_CLASSES) // 2
MANY_X = MANY_Y[:, None] + np.random.default_rng(0).normal(size=(len(MANY_Y), 2))
DENSE_BYTES = 8 * len(MANY_Y) * N_CLASSES


def warm_peak_bytes(call):
    call()  # compiles and imports
    return peak_bytes(call)


@pytest.fixture
def work(monkeypatch):
    """The names of the costly steps that were taken."""
    done = []

    def watch(owner, name):
        step = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments: (done.append(name), step(*arguments))[1])

    watch(Tree, "__init__")
    watch(forest_module, "feature_importances")
    watch(FittedForest, "drawn_rows")
    return done


def look_at(estimator):
    for shown in (estimator, make_pipeline(estimator)):
        shown._repr_mimebundle_()
    return [repr(value) for _, value in inspect.getmembers(estimator)]


@pytest.mark.parametrize("kind", [*ESTIMATORS, UnsupervisedForest, ProximityImputer, ImageForestClassifier])
def test_looking_at_an_estimator_works_nothing_out(kind, work):
    X, y = table(kind)
    settings = {"bootstrap": True, "oob_score": True} if kind in ESTIMATORS else {}
    if kind is ImageForestClassifier:
        X, y, settings = X.reshape(6, 10, 10), np.arange(6) % 2, {"patch_size": 3, "oob_score": True}
    estimator = make(kind, **settings)
    look_at(estimator)
    assert not [name for name in dir(estimator) if name.endswith("_") and name[0] != "_"]
    look_at(estimator.fit(X, y))
    listed = dir(estimator)
    assert hasattr(estimator, "estimators_") == hasattr(estimator, "estimators_samples_") == (kind in ESTIMATORS)
    assert not work
    assert listed == sorted(name for name in object.__dir__(estimator) if hasattr(estimator, name))


def test_one_item_of_a_list_costs_one_tree(work):
    forest = make(RandomForestClassifier, n_estimators=30).fit(*table())
    assert forest.estimators_[-2] is forest[28] and len(forest.estimators_) == 30
    samples = forest.estimators_samples_
    assert samples[np.int64(7)] is samples[-23] and len(samples) == 30
    assert work == ["__init__", "drawn_rows"]


def test_the_lists_act_as_lists():
    X, y = table()
    forest = make(RandomForestClassifier).fit(X, y)
    trees, samples = list(forest), list(forest.estimators_samples_)
    assert isinstance(forest.estimators_, list) and trees == forest.estimators_ and forest.estimators_ != trees[1:]
    for found in (forest.estimators_[::-1][::-1], [] + forest.estimators_, copy.copy(forest.estimators_)):  # noqa: RUF005
        assert type(found) is list and found == trees
    assert forest.estimators_.index(trees[2]) == 2 and list(reversed(forest.estimators_)) == trees[::-1]
    assert random.Random(0).sample(forest.estimators_, 1)[0] in forest.estimators_
    assert str(forest.estimators_) == str(trees)
    for convert in (np.array, np.concatenate, np.vstack, lambda rows: pd.DataFrame(rows).to_numpy()):
        assert_array_equal(convert(forest.estimators_samples_), convert(samples), strict=True)
    assert_equal(pickle.loads(pickle.dumps(forest.estimators_samples_)), samples)
    with pytest.raises(IndexError):
        forest.estimators_samples_[4]

    changed = forest.estimators_samples_
    del changed[0]
    changed.append(None)
    assert_equal(list(changed), [*samples[1:], None])


def test_a_list_keeps_its_trees_through_a_later_fit():
    X, y = table()
    forest, twin = (make(RandomForestClassifier).fit(X, y) for _ in range(2))
    trees, samples = forest.estimators_, forest.estimators_samples_
    forest.set_params(n_estimators=2, random_state=1).fit(X[:50], y[:50])
    assert [tree.to_text() for tree in trees] == [tree.to_text() for tree in twin]
    assert_equal(samples, twin.estimators_samples_)


@pytest.fixture(scope="module")
def many():
    return make(RandomForestClassifier, n_estimators=3, oob_score=True).fit(MANY_X, MANY_Y)


@pytest.mark.parametrize("weights", [None, MANY_Y % 9], ids=["all rows", "zero weights"])
def test_a_fit_holds_no_votes_for_every_row_and_class(monkeypatch, weights):
    monkeypatch.setattr(vote_blocks, "BLOCK_CELLS", 1 << 17)
    monkeypatch.setattr(predicting, "CHUNK_VOTES", 1 << 17)
    forest = make(RandomForestClassifier, n_estimators=3, max_features=None, oob_error_goal=0.0)
    without = make(RandomForestClassifier, n_estimators=3, max_features=None)
    extra = warm_peak_bytes(lambda: forest.fit(MANY_X, MANY_Y, weights)) - warm_peak_bytes(
        lambda: without.fit(MANY_X, MANY_Y)
    )
    assert extra < DENSE_BYTES / 8


def test_out_of_bag_shares_of_many_classes_are_expanded_only_on_demand(many, tmp_path):
    assert warm_peak_bytes(lambda: look_at(copy.copy(many))) < DENSE_BYTES / 8
    assert "oob_decision_function_" in dir(many)
    shares = many.oob_decision_function_
    assert shares.nbytes == DENSE_BYTES and shares is many.oob_decision_function_
    many.save(tmp_path / "forest")
    pickled = pickle.dumps(many)
    assert max((tmp_path / "forest").stat().st_size, len(pickled)) < DENSE_BYTES / 50
    for other in (load(tmp_path / "forest"), pickle.loads(pickled)):
        assert_array_equal(other.oob_decision_function_, shares, strict=True)
    assert not hasattr(other.set_params(oob_score=False).fit(*table()), "oob_decision_function_")


def test_text_and_charts_of_a_tree_hold_no_share_for_every_node_and_class(many):
    from matplotlib.figure import Figure

    def show():
        tree = copy.copy(many[0])
        return tree.to_text(max_depth=2), tree.to_text(), plot.tree(tree, Figure().subplots())

    assert warm_peak_bytes(show) < DENSE_BYTES / 8


def test_the_outcomes_of_nodes_are_those_of_the_dense_values():
    X, y = table()
    tree = make(RandomForestClassifier, min_samples_leaf=2).fit(X, np.column_stack([y, np.arange(120) % 7]))[0]
    nodes = list(range(tree.tree_.node_count))[::-2]
    values = tree.tree_.value[nodes]
    assert_equal(tree._outcomes(nodes), (values.argmax(axis=2), values.max(axis=2)))
