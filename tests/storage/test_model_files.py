"""Saving, loading and pickling."""

import copy
import json
import os
import pickle
import stat
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal, assert_equal
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from scipy.sparse import issparse
from sklearn.exceptions import NotFittedError
from sklearn.metrics import balanced_accuracy_score

from gpuforest import RandomForestClassifier, RandomForestRegressor, load
from gpuforest._storage import files
from gpuforest._storage.files import FORMAT
from gpuforest_kernels.model.check import model_arrays
from tests.models.make import MODELS, answers, calibrated_answers, quantile_answers
from tests.support.tree_tables import KINDS, fit_kind, new_rows

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")

X = np.random.default_rng(0).normal(size=(40, 3))
Y = (X[:, 0] > 0).astype(int)


class Annotated(RandomForestClassifier):
    def __init__(self, note="", oob_score=False):
        super().__init__(3, oob_score=oob_score)
        self.note = note


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.forest"


@pytest.fixture
def saved(path):
    RandomForestClassifier(2, random_state=0).fit(X, Y).save(path)
    return path


def reopened(forest, path):
    forest.save(path)
    return load(path)


def assert_same_forest(ours, theirs):
    assert type(ours) is type(theirs)
    assert_equal(ours.__getstate__(), theirs.__getstate__())
    for name in dir(theirs):
        if name.endswith("_") and not name.startswith(("_", "estimators_")):
            own, other = getattr(ours, name), getattr(theirs, name)
            assert type(own) is type(other) and getattr(own, "dtype", None) == getattr(other, "dtype", None), name


@pytest.mark.parametrize("kind", KINDS)
def test_a_forest_opens_whole(kind, path):
    weights = np.arange(300) % 4
    forest, rows = fit_kind(kind, 300, weights, bootstrap=True, oob_score=True)[0], new_rows()
    for other in (reopened(forest, path), pickle.loads(pickle.dumps(forest)), copy.deepcopy(forest)):
        assert_same_forest(other, forest)
        assert_array_equal(other.predict(rows), forest.predict(rows), strict=True)
        assert_array_equal(other.feature_importances_, forest.feature_importances_)
        assert_equal(other.estimators_samples_, forest.estimators_samples_)
        assert other[2].to_text() == forest[2].to_text()


def test_a_warm_start_carries_on_from_a_file(path):
    forest, frame, y = fit_kind("regression", warm_start=True)
    other = reopened(forest, path)
    for each in (forest, other):
        each.set_params(n_estimators=5, max_samples=0.5, max_surrogates=1).fit(frame, 9 * y)
    assert_same_forest(reopened(other, path), forest)


def test_a_forest_from_a_gpu_opens_where_there_is_none(machine, path):
    forest = RandomForestClassifier(2, device="cuda", random_state=0).fit(X, Y)
    expected, pickled = forest.predict_proba(X), pickle.dumps(forest)
    forest.save(path)
    assert_array_equal(load(path).predict_proba(X), expected)
    machine.n_devices = 0
    for other in (load(path), pickle.loads(pickled)):
        with pytest.warns(UserWarning, match="Predicting on the CPU"):
            assert_array_equal(other.predict_proba(X), expected)
        assert other.device_ == "cuda:0"


@pytest.mark.parametrize("scale", [0, 5e-324, 1.7e308])
def test_targets_of_any_size_survive(scale, path):
    forest = RandomForestRegressor(2, max_depth=1).fit(X, scale * np.sign(X[:, 0] * X[:, 1]))
    assert_same_forest(reopened(forest, path), forest)


@pytest.mark.parametrize(
    "labels",
    [
        *([False, True], [-3, 2**40], [1.0, 4.0], ["", "naïve\n"], [b"a", b"\xff"], np.array(["a", "b"], object)),
        np.array(["2020-01-01", "2021-01-01"], "M8[D]"),
        np.array([1, 2], ">i4"),
    ],
)
def test_labels_keep_their_type(labels, path):
    forest = RandomForestClassifier(2).fit(X, np.asarray(labels)[Y])
    assert_array_equal(reopened(forest, path).predict(X), forest.predict(X), strict=True)


@pytest.mark.parametrize(
    "parameters",
    [
        {"class_weight": {0: 1, np.int64(1): np.float32(2.5)}},
        {"class_weight": [{False: 1.0, True: 3}]},
        {"class_weight": {0: 1, 1: 2, "1": 3, 2.5: 4, b"x": 5, None: 6, (1, "a"): 7}},
        {"max_features": 1, "max_samples": 1.0, "max_depth": np.uint8(3), "bootstrap": np.True_},
        {"categorical_features": np.array([False, True, False])},
        {"categorical_features": (1,)},
    ],
)
def test_parameters_keep_their_types(parameters, path):
    forest = RandomForestClassifier(2, **parameters).fit(X.round(), Y)
    assert repr(reopened(forest, path).get_params()) == repr(forest.get_params())


def test_an_index_of_names_is_kept_as_an_array(path):
    frame = pd.DataFrame(X.round(), columns=[*"abc"])
    forest = RandomForestClassifier(2, categorical_features=frame.columns[1:]).fit(frame, Y)
    assert reopened(forest, path).categorical_features.tolist() == ["b", "c"]


@pytest.mark.parametrize("wrapper", [np.random.RandomState, np.random.Generator])
@pytest.mark.parametrize("bits", [np.random.MT19937, np.random.PCG64, np.random.Philox, np.random.SFC64])
def test_a_random_generator_goes_on_where_it_was(wrapper, bits, path):
    generator = wrapper(bits(5))
    generator.normal()
    other = reopened(RandomForestClassifier(2, random_state=generator).fit(X, Y), path).random_state
    assert type(other) is wrapper
    assert_array_equal(other.normal(size=5), generator.normal(size=5))


def test_save_leaves_out_callables_and_subclasses_and_pickle_keeps_them(path):
    forest = Annotated("mine", balanced_accuracy_score).fit(X, Y)
    plain, pickled = reopened(forest, path), pickle.loads(pickle.dumps(forest))
    assert type(plain) is RandomForestClassifier and not hasattr(plain, "note")
    assert plain.oob_score is False and plain.oob_score_ == forest.oob_score_
    assert_array_equal(plain.predict_proba(X), forest.predict_proba(X))
    assert_same_forest(pickled, forest)
    assert pickle.loads(pickle.dumps(Annotated("unfitted"))).note == "unfitted"


def test_arrays_come_back_aligned_and_writable(path, tmp_path):
    forest = fit_kind("regression")[0]
    joblib.dump(forest, tmp_path / "dump")
    for other in (reopened(forest, path), joblib.load(tmp_path / "dump", mmap_mode="r")):
        for array in model_arrays(other._fitted.model).values():
            assert type(array) is np.ndarray and array.flags.carray
        assert_array_equal(other.predict(new_rows()), forest.predict(new_rows()))


def test_a_loaded_forest_does_not_depend_on_its_file(saved):
    forest = load(saved)
    expected = forest.predict_proba(X)
    saved.write_bytes(b"")
    assert_array_equal(forest.predict_proba(X), expected)


def test_the_file_does_not_grow_with_the_rows(path):
    sizes = []
    for repeats in (100, 1000):
        RandomForestClassifier(2, max_features=None).fit(np.tile(X, (repeats, 1)), np.tile(Y, repeats)).save(path)
        sizes.append(path.stat().st_size)
    assert abs(sizes[1] - sizes[0]) < 64


def test_saving_again_gives_the_same_bytes(saved, tmp_path):
    load(str(saved)).save(str(tmp_path / "again"))
    assert (tmp_path / "again").read_bytes() == saved.read_bytes()


@pytest.mark.parametrize("error", [OSError("No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_keeps_the_old_file_and_leaves_nothing(saved, monkeypatch, error):
    def write_half(arrays, draft, metadata):
        Path(draft).write_bytes(b"half")
        raise error

    old, forest = saved.read_bytes(), load(saved)
    monkeypatch.setattr(files, "save_file", write_half)
    with pytest.raises(type(error)):
        forest.save(saved)
    assert saved.read_bytes() == old and list(saved.parent.iterdir()) == [saved]


def test_what_could_not_be_loaded_is_not_saved(saved):
    old = saved.read_bytes()
    with pytest.raises(NotFittedError):
        RandomForestClassifier().save(saved)
    with pytest.raises(ValueError, match="'max_depth' parameter"):
        load(saved).set_params(max_depth=-1).save(saved)
    with pytest.raises(TypeError, match="categorical_features is of type object"):
        load(saved).set_params(categorical_features=object()).save(saved)
    with pytest.raises(AttributeError):
        load(saved).classes_ = np.arange(3)
    assert saved.read_bytes() == old


@posix
def test_a_new_file_follows_the_umask_and_an_old_one_keeps_its_mode(saved, tmp_path):
    (tmp_path / "ordinary").touch()
    assert saved.stat().st_mode == (tmp_path / "ordinary").stat().st_mode
    saved.chmod(0o640)
    (tmp_path / "link").symlink_to(saved)
    RandomForestClassifier(5).fit(X, Y).save(tmp_path / "link")
    assert (tmp_path / "link").is_symlink() and len(load(saved)) == 5
    assert stat.S_IMODE(saved.stat().st_mode) == 0o640


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="only root can give a file away")
@pytest.mark.parametrize(
    ("may_set", "expected"),
    [({1234, 5678}, (1234, 5678, 0o664)), ({5678}, (0, 5678, 0o664)), (set(), (0, 0, 0o644))],
    ids=["root", "a member of the group", "a stranger"],
)
def test_a_replaced_file_keeps_its_owner_and_group_where_the_process_may(saved, monkeypatch, may_set, expected):
    def chown(path, user, group, real=os.chown):
        if {user, group} - {-1, *may_set}:
            raise PermissionError
        real(path, user, group)

    os.chown(saved, 1234, 5678)
    os.utime(saved, (0, 0))
    saved.chmod(0o664)
    monkeypatch.setattr(os, "chown", chown)
    RandomForestClassifier(5).fit(X, Y).save(saved)
    status = saved.stat()
    assert (status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)) == expected
    assert status.st_mtime > 0 and len(load(saved)) == 5


def test_bad_paths_raise_os_errors(saved, tmp_path):
    with pytest.raises(FileNotFoundError):
        load(tmp_path / "absent")
    with pytest.raises(OSError, match=tmp_path.name):
        load(tmp_path)
    with pytest.raises(FileNotFoundError, match="folder does not exist"):
        load(saved).save(tmp_path / "absent" / "model")
    with pytest.raises(OSError, match="not a regular file"):
        load(saved).save(tmp_path)


def test_a_truncated_file_says_so(saved):
    whole = saved.read_bytes()
    for length in [*range(0, len(whole), 41), len(whole) - 1]:
        saved.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="truncated"):
            load(saved)


def test_a_changed_byte_says_damaged(saved):
    whole = saved.read_bytes()
    for place in range(0, len(whole), 7):
        saved.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :])
        with pytest.raises(ValueError, match=r"damaged|newer"):
            load(saved)


def test_a_newer_format_says_so(saved):
    forest = load(saved)
    with safe_open(saved, "np") as file:
        seal = json.loads(file.metadata()["gpuforest"])
    save_file(load_file(saved), saved, {"gpuforest": json.dumps(seal | {"format": FORMAT + 1})})
    with pytest.raises(ValueError, match=r"newer.*Upgrade"):
        load(saved)
    with pytest.raises(ValueError, match="newer"):
        forest.__setstate__(forest.__getstate__() | {"format": FORMAT + 1})


def test_other_files_are_refused(saved):
    for content in (pickle.dumps(load(saved)), b"a,b\n1,2\n3,4\n"):
        saved.write_bytes(content)
        with pytest.raises(ValueError, match="not a gpuforest model"):
            load(saved)
    save_file({"weights": X}, saved)
    with pytest.raises(ValueError, match="not a gpuforest model"):
        load(saved)


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
@pytest.mark.parametrize("name", MODELS)
def test_files_of_every_format_still_give_their_answers(name, number, device):
    stem = Path(__file__).parents[1] / "models" / f"{name}-{number}"
    expected = json.loads(stem.with_suffix(".json").read_text())
    forest = load(stem.with_suffix(".forest")).set_params(device=device)
    found = answers(forest, expected["rows"])
    assert found.pop("importances") == pytest.approx(expected.pop("importances"))
    assert found == expected


@pytest.mark.parametrize("number", range(3, FORMAT + 1))
@pytest.mark.parametrize(("name", "ask"), [("calibrated", calibrated_answers), ("quantile", quantile_answers)])
def test_calibrated_and_quantile_files_still_give_their_answers(name, ask, number):
    stem = Path(__file__).parents[1] / "models" / f"{name}-{number}"
    found = ask(load(stem.with_suffix(".forest")))
    for key, expected in json.loads(stem.with_suffix(".json").read_text()).items():
        np.testing.assert_allclose(found[key], expected, rtol=1e-12)


@pytest.mark.parametrize("number", range(3, FORMAT + 1))
def test_files_with_sparse_out_of_bag_shares_still_give_them(number):
    stem = Path(__file__).parents[1] / "models" / f"many-classes-{number}"
    forest = load(stem.with_suffix(".forest"))
    assert issparse(forest._fitted.oob.means)
    assert_array_equal(forest.oob_decision_function_, json.loads(stem.with_suffix(".json").read_text())["oob_shares"])


def test_the_kept_classifier_has_every_part_of_the_format():
    arrays = model_arrays(load(Path(__file__).parents[1] / "models" / f"classifier-{FORMAT}.forest")._fitted.model)
    assert all(len(arrays[name]) for name in ("lists", "fine_thresholds", "surrogates", "surrogate_lists"))
    assert {3, 4} <= set((arrays["nodes"] & np.uint64(15)) - np.uint64(1))  # splits on few levels, and on many


def test_a_wide_numeric_table_adds_a_byte_a_column(tmp_path):
    X = np.random.default_rng(0).normal(size=(10, 20_000))
    forest = RandomForestClassifier(2, random_state=0).fit(X, X[:, 0] > 0)
    forest.save(tmp_path / "forest")
    assert (tmp_path / "forest").stat().st_size < 25_000
    assert_array_equal(load(tmp_path / "forest").predict_proba(X), forest.predict_proba(X))
