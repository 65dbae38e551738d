"""Calibrated probabilities and sets of labels, held against new rows."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, make_classification
from sklearn.metrics import log_loss

import gpuforest
from gpuforest import ExtraTreesClassifier, RandomForestClassifier, export, load
from tests.support.problems import make, same_trees, table

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")

X, Y = table(n_rows=200)
RARE_X, RARE_Y = make_classification(8000, 8, n_informative=4, weights=[0.93], flip_y=0.02, random_state=0)


def calibrated(n_estimators=20, device="cpu", **parameters):
    return make(RandomForestClassifier, device, n_estimators, calibrate=True, **parameters)


def losses(X, y, n_rows, **parameters):
    """On the rows after `n_rows`, without and with calibration."""
    forests = (calibrated(100, **parameters).set_params(calibrate=each) for each in (False, True))
    return [forest.fit(X[:n_rows], y[:n_rows]).evaluate(X[n_rows:], y[n_rows:]).log_loss for forest in forests]


def test_many_classes_get_a_much_lower_log_loss():
    plain, better = losses(*load_digits(return_X_y=True), 900)
    assert better < 0.6 * plain


def test_letters(data_folder):
    letters = pd.read_csv(data_folder / "letter-recognition.data", header=None)
    y = letters.pop(0)
    assert calibrated(100).fit(letters[:16_000], y[:16_000]).evaluate(letters[16_000:], y[16_000:]).log_loss < 0.13


@pytest.mark.parametrize(("loader", "n_rows"), [(load_iris, 45), (load_breast_cancer, 60)])
def test_small_tables_lose_nothing(loader, n_rows):
    X, y = loader(return_X_y=True)
    orders = (np.random.default_rng(seed).permutation(len(y)) for seed in range(6))
    plain, better = np.mean([losses(X[order], y[order], n_rows) for order in orders], axis=0)
    assert better < plain + 0.01


@pytest.mark.parametrize("settings", [{"max_samples": "balanced"}, {"class_weight": "balanced", "max_depth": 5}])
def test_the_shift_of_balancing_is_undone(settings):
    forest = calibrated(50, **settings).fit(RARE_X[:3000], RARE_Y[:3000])
    plain = make(RandomForestClassifier, n_estimators=50, **settings).fit(RARE_X[:3000], RARE_Y[:3000])
    assert same_trees(forest, plain)
    assert plain.predict_proba(RARE_X[3000:])[:, 1].mean() > 2 * RARE_Y.mean()
    assert forest.predict_proba(RARE_X[3000:])[:, 1].mean() == pytest.approx(RARE_Y[:3000].mean(), rel=0.1)


def test_sample_weights_say_which_mix_of_classes_is_real():
    weights = np.where(RARE_Y, 5.0, 1.0)
    shares = calibrated(50).fit(RARE_X[:3000], RARE_Y[:3000], weights[:3000]).predict_proba(RARE_X[3000:])[:, 1]
    expected = np.average(RARE_Y[:3000], weights=weights[:3000])
    assert np.average(shares, weights=weights[3000:]) == pytest.approx(expected, rel=0.1)


def test_all_results_come_from_the_same_probabilities():
    forest = calibrated(8, max_samples={"a": 5}).fit(X, np.array(["a", "b", "c"])[Y])
    shares, out_of_bag = forest.predict_proba(X), forest.oob_decision_function_
    assert shares.min() > 0
    assert_allclose(shares.sum(axis=1), 1)
    assert_array_equal(forest.predict(X), forest.classes_[shares.argmax(axis=1)])
    assert_array_equal(forest.predict_log_proba(X), np.log(shares))
    assert_array_equal(forest.predict_proba(X[:1]), shares[:1])
    voted = ~np.isnan(out_of_bag[:, 0])
    assert 0 < voted.sum() < len(X) and out_of_bag[voted].min() > 0
    assert forest.oob_score_ == np.mean(out_of_bag[voted].argmax(axis=1) == Y[voted])
    assert forest.oob_report_.log_loss == pytest.approx(log_loss(Y[voted], out_of_bag[voted]))
    assert f"{1 - forest.oob_score_:.2%}" in str(forest.describe())
    assert set(np.unique(forest[0].predict_proba(X))) == {0, 1}


@pytest.mark.parametrize("coverage", [0.8, 0.9, 0.97])
def test_sets_hold_the_true_class_as_often_as_asked(coverage):
    X, y = make_classification(6000, 8, n_informative=6, n_classes=6, class_sep=0.8, random_state=0)
    forest = calibrated(100).fit(X[:2000], y[:2000])
    sets = forest.predict_set(X[2000:], coverage)
    assert sets.dtype == bool and sets[np.arange(4000), forest.predict(X[2000:])].all()
    assert coverage - 0.02 < sets[np.arange(4000), y[2000:]].mean() < coverage + 0.03


def test_devices_agree_on_several_outputs(cuda):
    y = np.column_stack([Y, X[:, 2] > 1])[:60]
    on_cpu, on_gpu = (calibrated(6, device).fit(X[:60], y) for device in ("cpu", "cuda"))
    assert_array_equal(on_gpu.oob_decision_function_, on_cpu.oob_decision_function_)
    assert_array_equal(on_gpu.predict(cuda.asarray(X)).get(), on_cpu.predict(X))
    for method in ("predict_proba", "predict_set"):
        for found, expected in zip(getattr(on_gpu, method)(cuda.asarray(X)), getattr(on_cpu, method)(X), strict=True):
            assert_array_equal(found.get(), expected)


def test_a_gpu_predicts_the_calibrated_label(cuda):
    forest = calibrated(10, max_samples="balanced").fit(RARE_X[:600], RARE_Y[:600])
    expected = forest.predict_proba(RARE_X[:200]).argmax(axis=1)
    assert (expected != np.mean([tree.predict_proba(RARE_X[:200]) for tree in forest], axis=0).argmax(axis=1)).any()
    assert_array_equal(forest.set_params(device="cuda").predict(RARE_X[:200]), expected)


@pytest.mark.parametrize("y", [np.zeros(200), np.arange(200) // 2, np.arange(200), np.arange(200) == 7])
def test_one_class_and_classes_of_few_rows(y):
    forest = calibrated().fit(X, y, np.arange(200) > 1)
    assert forest.predict_proba(X).min() > 0 and forest.predict_set(X).any(axis=1).all()
    assert_allclose(forest.oob_decision_function_.sum(axis=1), 1)


def test_files_pickles_warm_starts_and_dask_carry_it(tmp_path):
    forest = calibrated().fit(X, Y)
    forest.save(tmp_path / "forest")
    grown = calibrated(7, warm_start=True).fit(X, Y).set_params(n_estimators=20).fit(X, Y)
    for copy in (load(tmp_path / "forest"), pickle.loads(pickle.dumps(forest)), grown):
        assert_array_equal(copy.predict_proba(X), forest.predict_proba(X))
        assert_array_equal(copy.predict_set(X), forest.predict_set(X))
    assert_array_equal(gpuforest.dask.predict_proba(forest, X).compute(scheduler="sync"), forest.predict_proba(X))


@pytest.mark.parametrize(("fitted", "other"), [("soft", "hard"), ("hard", "soft")])
def test_it_is_not_applied_to_another_kind_of_votes(fitted, other, tmp_path):
    forest = calibrated(voting=fitted, max_depth=2).fit(X, Y)
    expected = forest.predict_proba(X)
    forest.set_params(voting=other).save(tmp_path / "forest")
    for each in (forest, load(tmp_path / "forest")):
        for ask in (each.predict, each.predict_proba, each.predict_set):
            with pytest.raises(ValueError, match=f"calibrated with voting='{fitted}'"):
                ask(X)
        assert_array_equal(each.set_params(voting=fitted).predict_proba(X), expected)
    assert (forest.set_params(voting=other).fit(X, Y).predict_proba(X) != expected).any()


@pytest.mark.parametrize("field", ["offsets", "powers", "log_factors", "set_errors", "hard"])
def test_a_file_with_a_bad_calibration_is_refused(field, tmp_path):
    forest = calibrated().fit(X, Y)
    (own,) = (targets := forest._fitted.targets).calibrations
    forest._fitted = replace(forest._fitted, targets=replace(targets, calibrations=[own | {field: own[field] + 99}]))
    forest.save(tmp_path / "forest")
    with pytest.raises(ValueError, match="calibration is not valid"):
        load(tmp_path / "forest")


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: make(ExtraTreesClassifier, calibrate=True).fit(X, Y), "bootstrap=True"),
        (lambda: calibrated().fit(X[:1], Y[:1]), "every tree drew every row"),
        (lambda: make(RandomForestClassifier).fit(X, Y).predict_set(X), "calibrate=True"),
        (lambda: calibrated().fit(X, Y).predict_set(X, 90), "coverage must"),
        *(
            (lambda to=to: to(calibrated().fit(X, Y)), "calibrated probabilities")
            for to in (export.to_sklearn, export.to_onnx, export.to_treelite, export.to_shap)
        ),
    ],
)
def test_bad_requests_are_refused(ask, message):
    with pytest.raises(ValueError, match=message):
        ask()
