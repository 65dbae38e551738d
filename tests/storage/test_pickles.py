"""Pickles of earlier versions open, and today's name only public paths.

`models/objects-N.pickle` was written by the version whose format was N. Each object lies beside its answers.
"""

import io
import pickle
import pkgutil
from functools import cache
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal, assert_equal

from gpuforest import ExtraTreesRegressor, export
from gpuforest._storage.files import FORMAT

MODELS = Path(__file__).parents[1] / "models"
EARLIER_FORMATS = [1, 2]


@cache
def pickled_in(number):
    return pickle.loads((MODELS / f"objects-{number}.pickle").read_bytes())


@pytest.fixture(params=["as it was written", "pickled again"])
def opened(request):
    return pickled_in if request.param == "as it was written" else lambda n: pickle.loads(pickle.dumps(pickled_in(n)))


@pytest.mark.parametrize("number", EARLIER_FORMATS)
def test_earlier_forests_and_trees_give_their_answers(opened, number):
    objects = opened(number)
    forest, *answers = objects["forest"]
    assert_equal(
        [forest.predict(objects["X"]), forest.oob_decision_function_, list(forest.estimators_samples_)], answers
    )
    assert objects["unfitted"].get_params() == ExtraTreesRegressor(7).get_params()
    tree, *answers = objects["tree"]
    assert_equal([tree.predict(objects["X"]), tree.to_text()], answers)
    arrays, value = objects["tree arrays"]
    assert_array_equal(arrays.value, value)


def test_earlier_image_forests_results_and_exports_give_their_answers(opened):
    objects = opened(2)
    forest, images, *answers = objects["image forest"]
    assert_equal([forest.predict_proba(images), repr(forest.oob_report_)], answers)
    forest, *answers = objects["unsupervised"]
    assert_equal([forest.apply(objects["X"]), forest.oob_score_], answers)
    for result, text in objects["results"]:
        assert repr(result) == text
    assert {type(tree) for tree in objects["shap"]["trees"]} == {export.ShapTree}


def test_a_pickle_names_only_public_paths_and_each_object_has_a_format_number():
    named = set()

    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            named.add((module, name))
            return super().find_class(module, name)

    everything = [pickled_in(2), pickle.loads((MODELS / "imputer-2.pickle").read_bytes())]
    Reader(io.BytesIO(pickle.dumps(everything))).load()
    ours = {(module, name) for module, name in named if module.startswith("gpuforest")}
    assert {"ProximityImputer", "ImageForestClassifier", "Tree", "Sweep", "ByOutput"} <= {name for _, name in ours}
    for module, name in ours:
        assert "_" not in module and name in pkgutil.resolve_name(module).__all__
        kind = pkgutil.resolve_name(f"{module}:{name}")
        with pytest.raises(ValueError, match="newer"):
            kind.__new__(kind).__setstate__({"format": FORMAT + 1, "attributes": {}})
