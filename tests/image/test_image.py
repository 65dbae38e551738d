"""The image classifier: against plain arithmetic on pixels, on both devices, and parameter by parameter."""

import copy
import json
import pickle
import tracemalloc
from dataclasses import replace
from pathlib import Path

import joblib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.format import open_memmap
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GroupKFold, cross_val_score

from gpuforest import RandomForestClassifier, load, sweep
from gpuforest._fit.bagging import by_group
from gpuforest._model import ReportSummary
from gpuforest._model.bootstraps import Bagging
from gpuforest._storage.files import FORMAT
from gpuforest.image import ImageForestClassifier, _reading, _voting
from gpuforest.metrics import ClassificationReport
from gpuforest_kernels import cpu
from gpuforest_kernels.model.check import model_arrays
from gpuforest_kernels.model.slicing import starts_of
from gpuforest_kernels.rules.pixels import FIT_PATCHES
from tests.models.make import image_answers

SIZE = 5
KINDS = ["across", "down", "plain"]


def textures(n_images=12, seed=0):
    """Noisy stripes in two directions, and noise alone, in images of several sizes."""
    random, images = np.random.default_rng(seed), []
    for number in range(n_images):
        rows, columns = np.indices(random.integers(12, 20, 2))
        stripes = [rows % 2, columns % 2, 0.5][number % 3]
        images.append((60 + 40 * stripes + random.integers(0, 60, rows.shape)).astype(np.uint8))
    return images, np.resize(KINDS, n_images)


IMAGES, LABELS = textures()
NEW_IMAGES, NEW_LABELS = textures(seed=1)
# Stored as int16, as float32 twice, and as float64 with gaps that no float32 threshold can split.
DEPTHS = {
    "uint8": lambda image: image,
    "uint16": lambda image: image.astype(np.uint16) * 257,
    "float32": lambda image: image / np.float32(255),
    "float64": lambda image: 1 + image * 1e-12,
}


def forest(n_estimators=6, **parameters):
    defaults = {"patch_size": SIZE, "n_tests": 18, "fit_patches": 40, "random_state": 0, "device": "cpu"}
    return ImageForestClassifier(n_estimators, **defaults | parameters)


def shares(images=IMAGES, new=NEW_IMAGES, **parameters):
    return forest(**parameters).fit(images, LABELS).predict_proba(new)


def with_holes(images):
    random = np.random.default_rng(2)
    return [np.ma.MaskedArray(image, random.random(image.shape) < 0.02) for image in images]


def whole_patches(image, size=SIZE):
    return ~sliding_window_view(np.ma.getmaskarray(image), (size, size)).any(axis=(2, 3))


def table_of(image, tests):
    """Every test on every unmasked patch, by NumPy."""
    patches = sliding_window_view(np.ma.getdata(image).astype(float), (SIZE, SIZE))[whole_patches(image)]
    column, row, other_column, other_row, subtracts = (tests >> shift & 0x7FFF for shift in range(0, 61, 15))
    first, second = patches[:, row, column], patches[:, other_row, other_column]
    return np.where(subtracts, first - second, np.maximum(first, second))


def launch_every_kernel():
    forest(1, device="cuda").fit(IMAGES[:3], LABELS[:3]).predict(IMAGES[:1])


@pytest.mark.parametrize("depth", DEPTHS)
def test_it_learns_textures_at_any_depth(depth):
    fitted = forest(20).fit(map(DEPTHS[depth], IMAGES), LABELS)
    assert fitted.score([DEPTHS[depth](image) for image in NEW_IMAGES], NEW_LABELS) == 1


@pytest.mark.parametrize("depth", DEPTHS)
def test_a_tree_is_the_ordinary_tree_on_a_table_of_its_tests(depth):
    # Few grey levels get a slot each, whether codes are ranks or the pixels themselves.
    images, new = (with_holes([DEPTHS[depth](image // 8) for image in some]) for some in (IMAGES, NEW_IMAGES[:3]))
    fitted = forest(1, fit_patches=None, bootstrap=False, max_features=None).fit(images, LABELS)
    tables = [table_of(image, fitted._fitted.pixel_tests[0]) for image in images]
    ordinary = RandomForestClassifier(1, bootstrap=False, max_features=None, min_samples_leaf=5, random_state=0)
    ordinary.fit(np.vstack(tables), np.repeat(LABELS, [len(table) for table in tables]))
    assert fitted.n_nodes_ == ordinary.n_nodes_ > 20
    for image, found in zip(new, fitted.predict_proba(new), strict=True):
        expected = ordinary.predict_proba(table_of(image, fitted._fitted.pixel_tests[0]))
        assert_array_equal(fitted.proba_map(image)[2:-2, 2:-2][whole_patches(image)], expected)
        assert_allclose(found, expected.mean(axis=0), atol=1e-8)


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
@pytest.mark.parametrize(("depth", "voting"), [("uint8", "soft"), ("float32", "hard"), ("float64", "soft")])
def test_both_devices_agree(depth, voting, cuda):
    images = with_holes([DEPTHS[depth](image) for image in IMAGES])
    here, there = (
        forest(3, device=device, voting=voting, oob_score=True, predict_patches=30).fit(images, LABELS)
        for device in ("cpu", "cuda")
    )
    assert (here.device_, there.device_) == ("cpu", "cuda:0")
    np.testing.assert_equal(model_arrays(here._fitted.model), model_arrays(there._fitted.model))
    assert_array_equal(here.oob_decision_function_, there.oob_decision_function_)
    assert_array_equal(here.predict_proba(images), there.predict_proba(images))
    assert_array_equal(here.proba_map(images[0]), there.proba_map(images[0]))


def test_the_gpu_does_the_work_that_was_asked_of_it(machine):
    launch_every_kernel()
    assert {"place_patches", "write_pixel_results", "vote_on_patches"} <= machine.kernels.keys()


def test_images_may_be_on_the_gpu(cuda):
    stack = np.stack([image[:12, :12] for image in IMAGES])
    assert_array_equal(shares(cuda.asarray(stack), [cuda.asarray(stack[0])]), shares(stack, stack[:1]))


@settings(max_examples=60)
@given(st.integers(0, 1000), st.integers(1, 4), st.sampled_from([1, 7, 50, None]))
def test_patches_are_distinct_and_inside_the_mask(seed, size, wanted):
    random = np.random.default_rng(seed)
    images = [np.ma.masked_less(random.random(random.integers(4, 15, 2)), 0.1) for _ in range(3)]
    for image in images:
        image[:size, :size] = 1
    pictures, _ = _reading.read_images(images, size, None)
    counts = _reading.count_patches(pictures, wanted)
    stream, packed = (seed, 0, FIT_PATCHES), _reading.pack(pictures, cpu)
    patches = cpu.pixels.place(packed, starts_of(counts), stream, range(counts.sum()))
    for number, image in enumerate(images):
        corners = patches.corners[patches.owners == number] - sum(earlier.size for earlier in images[:number])
        allowed = whole_patches(image, size)
        assert len(set(corners)) == len(corners) == min(allowed.sum(), wanted or np.inf)
        assert allowed[np.divmod(corners, image.shape[1])].all()


def test_masked_pixels_have_no_effect():
    masked = with_holes([image.astype(float) for image in IMAGES])
    spoiled = [np.ma.masked_invalid(image.filled(np.nan)) for image in masked]
    assert_array_equal(shares(masked, masked), shares(spoiled, spoiled))


def test_out_of_bag_leaves_out_whole_images_and_groups():
    """Each pair of images has its own grey level and a label at random, so only a leak can beat chance."""
    random = np.random.default_rng(0)
    patients = np.arange(200) // 2
    images, labels = np.broadcast_to(patients[:, None, None], (200, 8, 8)), random.integers(0, 2, 100)[patients]
    model = forest(30, oob_score=True, tests="value", n_tests=1)
    assert model.fit(images[::2], labels[::2]).score(images[::2], labels[::2]) > 0.95
    assert model.oob_score_ < 0.65
    assert model.fit(images, labels).oob_score_ > 0.9
    assert model.fit(images, labels, groups=patients.astype(str)).oob_score_ < 0.65


def test_an_image_that_every_tree_drew_has_no_out_of_bag_vote():
    with pytest.warns(UserWarning, match="do not have OOB scores"):
        fitted = forest(1, oob_score=True).fit(IMAGES, LABELS)
    sampling = by_group(Bagging(None, 12), np.arange(12)).sampling(12)[0]
    left_out = cpu.bags(sampling, fitted._fitted.seed, range(1))[0] == 0
    assert_array_equal(fitted.oob_decision_function_[left_out], fitted.predict_proba(IMAGES)[left_out])
    assert np.isnan(fitted.oob_decision_function_[~left_out]).all()
    assert fitted.oob_score_ == np.mean((fitted.predict(IMAGES) == LABELS)[left_out])
    expected = ClassificationReport.from_labels(LABELS[left_out], fitted.predict(IMAGES)[left_out], labels=KINDS)
    assert_array_equal(fitted.oob_report_.confusion, expected.confusion)
    fitted.set_params(oob_score=False).fit(IMAGES, LABELS)
    assert not hasattr(fitted, "oob_score_") and not hasattr(fitted, "oob_report_")


def test_evaluate_lists_every_class():
    report = forest(20).fit(IMAGES, LABELS).evaluate(NEW_IMAGES[:2], ["across", "across"], [1, 3])
    assert report.labels.tolist() == KINDS and report.confusion[0].tolist() == [1, 3, 0]


def test_weights_in_third_place_are_not_taken_for_groups():
    with pytest.raises(TypeError, match="positional"):
        forest().fit(IMAGES, LABELS, np.ones(12))


@pytest.mark.parametrize(
    "change",
    [
        *({"n_estimators": 7}, {"patch_size": 4}, {"tests": "max"}, {"n_tests": 9}, {"fit_patches": None}),
        *({"predict_patches": 5}, {"max_patches": 100}, {"criterion": "entropy"}, {"max_depth": 2}),
        *({"min_samples_split": 50}, {"min_samples_leaf": 1}, {"max_features": 1}, {"bootstrap": False}),
        *({"voting": "hard"}, {"random_state": 1}),
    ],
    ids=str,
)
def test_each_parameter_acts(change):
    assert not np.array_equal(shares(**change), shares())


@pytest.mark.parametrize(
    ("tests", "kinds"),
    [("value", {"value"}), (["value", "difference"], {"value", "difference"}), (("max", "value"), {"value", "max"})],
)
def test_only_the_tests_asked_for_are_drawn(tests, kinds):
    drawn = forest(tests=tests).fit(IMAGES, LABELS)._fitted.pixel_tests
    one_pixel = drawn & (2**30 - 1) == drawn >> 30 & (2**30 - 1)
    assert set(np.where(drawn >> 60, "difference", np.where(one_pixel, "value", "max")).ravel()) == kinds


def test_differences_ignore_brightness():
    brighter = [image + 50 for image in NEW_IMAGES]
    assert_array_equal(shares(new=brighter, tests="difference"), shares(tests="difference"))


@pytest.mark.parametrize(("fit_patches", "max_patches", "rows"), [(7, None, 84), (40, 120, 108), (40, 1, 12)])
def test_patch_counts(fit_patches, max_patches, rows):
    fitted = forest(1, fit_patches=fit_patches, max_patches=max_patches, bootstrap=False).fit(IMAGES, LABELS)
    assert fitted._fitted.model.leaf_rows.unpack().sum() == rows


def test_verbose_shows_progress(capsys):
    shares(verbose=1)
    assert "6/6" in capsys.readouterr().err


def test_rescale_mixes_depths():
    mixed = [[image, DEPTHS["uint16"](image), image / 255][number // 4] for number, image in enumerate(IMAGES)]
    assert_array_equal(shares(mixed, mixed, rescale=True), shares(IMAGES, IMAGES, rescale=True))


def test_threads_batches_and_other_images_change_nothing(monkeypatch):
    expected = shares(n_jobs=1, predict_patches=50)
    assert_array_equal(shares(new=NEW_IMAGES[5:6], predict_patches=50), expected[5:6])
    monkeypatch.setattr(_voting, "BATCH_PIXELS", 700)
    monkeypatch.setattr(_voting, "BATCH_VOTES", 100)
    monkeypatch.setattr(cpu.pixels, "FEWEST_THREAD_PAIRS", 1)
    assert_array_equal(shares(n_jobs=3, predict_patches=50), expected)


@pytest.mark.parametrize(
    "held",
    [
        *(Image.fromarray, np.asfortranarray, np.ma.MaskedArray, np.ndarray.tolist),
        *(lambda image: image[..., None], lambda image: image[None], lambda image: image.astype(">u2")),
    ],
)
def test_images_as_users_hold_them(held):
    assert_array_equal(shares(map(held, IMAGES), [held(image) for image in NEW_IMAGES]), shares())


def test_one_image_of_one_patch():
    fitted = forest().fit([np.ones((SIZE, SIZE), bool)], ["only"])
    assert fitted.predict([np.zeros((9, 6), bool)]).tolist() == ["only"]


def test_the_class_map_finds_each_texture():
    image = np.ma.MaskedArray(np.hstack([NEW_IMAGES[0][:12, :12], NEW_IMAGES[1][:12, :12]]))
    image[0, 0] = np.ma.masked
    found = forest(20).fit(IMAGES, LABELS).class_map(image)
    assert_array_equal(~found.mask, np.pad(whole_patches(image), 2))
    assert np.mean(found[:, :10] == "across") > 0.9 and np.mean(found[:, 14:] == "down") > 0.9


@pytest.mark.parametrize("size", [4, 5])
def test_tiles_change_no_map(size, device, monkeypatch):
    fitted, image = forest(patch_size=size).fit(IMAGES, LABELS), with_holes(NEW_IMAGES)[0]
    image[:8, :8] = np.ma.masked
    whole = fitted.proba_map(image)
    monkeypatch.setattr(_reading, "TILE", 4)
    assert_array_equal(fitted.set_params(device=device).proba_map(image), whole)
    labels = fitted.class_map(image)
    assert_array_equal(labels.mask, np.isnan(whole[..., 0]))
    assert_array_equal(labels.compressed(), fitted.classes_[whole[~labels.mask].argmax(axis=1)])


def test_a_map_between_files_takes_the_memory_of_a_tile(tmp_path, monkeypatch):
    fitted = forest(1).fit(IMAGES, np.arange(12) % 3 + 1)
    image, out = (open_memmap(tmp_path / name, "w+", np.uint8, (1500, 1500)) for name in ("in.npy", "out.npy"))
    image[:] = np.random.default_rng(0).integers(60, 160, image.shape)
    expected = fitted.class_map(image[:100]).filled(0)
    monkeypatch.setattr(_reading, "TILE", 64)
    tracemalloc.start()
    assert fitted.class_map(image, out=out) is out
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < image.size / 2
    assert_array_equal(out[:98], expected[:98])
    assert out[2:-2, 2:-2].all()


def test_shares_go_into_any_float_array():
    fitted, out = forest().fit(IMAGES, LABELS), np.full((*IMAGES[0].shape, 3), np.nan, np.float32)
    assert fitted.proba_map(IMAGES[0], out) is out
    assert_array_equal(out, fitted.proba_map(IMAGES[0]).astype(np.float32))


def test_pickles_copies_clones_and_files(tmp_path):
    images = [DEPTHS["float64"](image) for image in IMAGES]
    fitted = forest(30, oob_score=True, tests=("value", "difference")).fit(images, LABELS)
    expected = fitted.predict_proba(images)
    fitted.save(tmp_path / "model")
    loaded, refitted = load(tmp_path / "model"), clone(fitted).fit(images, LABELS)
    joblib.dump(fitted, tmp_path / "dump")
    mapped = joblib.load(tmp_path / "dump", mmap_mode="r")
    assert pickle.loads(pickle.dumps(forest())).get_params() == forest().get_params()
    for twin in (pickle.loads(pickle.dumps(fitted)), copy.deepcopy(fitted), refitted, loaded, mapped):
        assert str(twin.oob_report_) == str(fitted.oob_report_)
        assert twin.get_params() == fitted.get_params()
        assert_array_equal(twin.predict_proba(images), expected)
        assert_array_equal(twin.oob_decision_function_, fitted.oob_decision_function_)


@pytest.mark.parametrize("number", range(2, FORMAT + 1))
def test_files_of_every_format_still_give_their_answers(number, device):
    stem = Path(__file__).parents[1] / "models" / f"image-{number}"
    expected = json.loads(stem.with_suffix(".json").read_text())
    loaded = load(stem.with_suffix(".forest")).set_params(device=device)
    assert image_answers(loaded, expected["images"]) == expected


def test_a_pickle_names_no_inner_class_and_is_checked():
    fitted = forest().fit(IMAGES, LABELS)
    assert b"gpuforest_kernels" not in pickle.dumps(fitted)
    state, blank = fitted.__getstate__(), forest()
    del state["attributes"]["max_patches"]
    blank.set_params(max_patches=1).__setstate__(state)
    assert blank.get_params() == fitted.get_params()
    with pytest.raises(ValueError, match="newer"):
        blank.__setstate__(state | {"format": FORMAT + 1})
    arrays = state["attributes"]["_fitted"]["arrays"]
    arrays["trees/nodes"] = arrays["trees/nodes"][:-1]
    with pytest.raises(ValueError, match="tree"):
        blank.__setstate__(state)


@pytest.mark.parametrize(
    "change", [{"means": np.ones((12, 2))}, {"summary": ReportSummary(3, np.full((1, 3), 3, np.int32))}]
)
def test_out_of_bag_results_must_match_the_trees(change, tmp_path):
    fitted = forest(30, oob_score=True).fit(IMAGES, LABELS)
    fitted._fitted = replace(fitted._fitted, oob=replace(fitted._fitted.oob, **change))
    fitted.save(tmp_path / "model")
    with pytest.raises(ValueError, match="out-of-bag results"):
        load(tmp_path / "model")


def test_wrong_files_are_refused(tmp_path):
    path, fitted = tmp_path / "model", forest().fit(IMAGES, LABELS)
    fitted.save(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match="damaged"):
        load(path)
    fitted._fitted = replace(fitted._fitted, patch_size=2)
    fitted.save(path)
    with pytest.raises(ValueError, match="outside the patch"):
        load(path)


def test_model_selection_takes_masked_images():
    images, patients = with_holes(IMAGES), np.arange(12) // 3
    assert cross_val_score(forest(20), images, LABELS, groups=patients, cv=GroupKFold(2)).min() > 0.8
    result = sweep(forest(40), {"max_depth": [1, 6]}, images, LABELS, groups=patients, repeats=1)
    assert result["nodes"][0] == 120 < result["nodes"][1] and result["score"][1] > 0.8


@pytest.mark.parametrize(
    ("images", "error", "words"),
    [
        ([], ValueError, "no images"),
        ("folder", TypeError, "list of grey images"),
        (["a.png"], TypeError, "Read files into arrays"),
        (IMAGES[0], ValueError, r"as \[image\]"),
        (np.zeros((9, 9, 3), np.uint8), ValueError, "single colour image"),
        ([np.zeros((9, 9, 3), np.uint8)], ValueError, "Make colour images grey"),
        ([Image.new("P", (9, 9))], ValueError, "palette"),
        ([IMAGES[0], IMAGES[1][:4]], ValueError, "Image 1 .* smaller than a patch"),
        ([IMAGES[0], IMAGES[1] / 255], ValueError, "Image 1 has float pixels, but .* uint8"),
        ([np.ma.MaskedArray(IMAGES[0], True)], ValueError, "True marks the pixels to leave out"),
        ([np.broadcast_to(np.uint8(0), (50_000, 50_000))], ValueError, "limit"),
    ],
)
def test_bad_images_are_refused_and_the_forest_stays(images, error, words):
    fitted = forest().fit(IMAGES, LABELS)
    with pytest.raises(error, match=words):
        fitted.fit(images, [0] * len(images))
    with pytest.raises(error, match=words):
        fitted.predict(images)
    assert_array_equal(fitted.predict_proba(NEW_IMAGES), shares())


@pytest.mark.parametrize(
    ("parameters", "arguments", "words"),
    [
        ({"tests": "feat_sc"}, {}, "'value', 'difference' or 'max'"),
        ({"tests": []}, {}, "tests"),
        ({"patch_size": 0}, {}, "patch_size"),
        ({"patch_size": 1, "tests": "difference"}, {}, "no pair"),
        ({"fit_patches": 0}, {}, "fit_patches"),
        ({"oob_score": True, "bootstrap": False}, {}, "bootstrap=True"),
        ({"rescale": True}, {"X": [image * 1.0 for image in IMAGES]}, "floats from 0 to 1"),
        ({}, {"X": [image * np.nan for image in IMAGES]}, "NaN or infinity"),
        ({}, {"y": LABELS[1:]}, "one label for each of the 12 images"),
        ({}, {"y": np.linspace(0, 1, 12)}, "continuous"),
        ({"oob_score": True}, {"groups": [7] * 12}, "in different groups"),
        ({}, {"groups": [1, 2]}, "groups must hold one label for each"),
        ({}, {"groups": [np.nan, *range(11)]}, "none missing"),
        ({}, {"groups": [None, *"abcdefghijk"]}, "none missing"),
    ],
)
def test_bad_fits_are_refused(parameters, arguments, words):
    with pytest.raises(ValueError, match=words):
        forest(**parameters).fit(**{"X": IMAGES, "y": LABELS} | arguments)


def test_bad_maps_are_refused():
    image = IMAGES[0].copy()
    with pytest.raises(NotFittedError):
        forest().class_map(image)
    fitted = forest().fit(IMAGES, np.arange(12) % 3 * 100)
    for arguments, words in [
        ((np.stack([image, image]),), "one grey image"),
        ((image / 255,), "fitted on uint8"),
        ((image, np.zeros(image.shape, np.int8)), "cannot hold the labels"),
        ((image, np.zeros((3, 3), int)), "out has the shape"),
        ((image, image), "overlaps the image"),
    ]:
        with pytest.raises(ValueError, match=words):
            fitted.class_map(*arguments)
    with pytest.raises(ValueError, match="float type"):
        fitted.proba_map(image, np.zeros((*image.shape, 3), int))
    with pytest.raises(TypeError, match="NumPy array"):
        fitted.proba_map(image, [])
    assert_array_equal(image, IMAGES[0])
