"""Files that are malformed under a valid checksum. Each must be refused, or else give a forest that works."""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

from gpuforest import load
from gpuforest._storage.files import FORMAT, checksum, read_arrays
from gpuforest_kernels.arrays import MASK_LEVELS
from tests.support.tree_tables import KINDS, fit_kind, new_rows, walk

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")

N_MUTATIONS = int(os.environ.get("GPUFOREST_FUZZ", 150))
ODD_VALUES = [None, True, 0, -1, 1, 2**31, 2**70, 0.5, float("nan"), "", "fit", [], [[]], {}, {"tensor": None}]
ODD_VALUES += [{"tuple": [1]}, {"pairs": [[[], 1]]}, {"scalar": 3}, {"labels": {"dtype": "O"}}, {"random_state": {}}]
ROWS = new_rows(12)


def take_apart(kind, path):
    settings = {"n_estimators": 2, "bootstrap": True, "oob_score": True, "random_state": np.random.RandomState(0)}
    fit_kind(kind, 150, 1 + np.arange(150) % 3, max_samples=2000, **settings)[0].save(path)
    return read_arrays(path)[0]


def seal(arrays, path):
    arrays = {name: np.array(array, order="C") for name, array in arrays.items()}
    save_file(arrays, path, {"gpuforest": json.dumps({"format": FORMAT, "sha256": checksum(arrays)})})
    return path


def described(arrays, change):
    description = json.loads(arrays["description"].tobytes())
    change(description)
    return arrays | {"description": np.frombuffer(json.dumps(description).encode(), np.uint8)}


def mutate_array(array, random):
    flat, move = array.flatten(), random.integers(9)
    if move == 0 or not flat.size:
        reshaped = [flat[:0], flat[1:], flat[:-1], np.append(flat, np.ones(1, flat.dtype)), array[None], flat.sum()]
        return [*reshaped, flat.view(np.uint8), flat.astype(np.float64)][random.integers(8)]
    place, other = random.integers(flat.size, size=2)
    if move <= 3:
        flat[place : place + 1].view(np.uint8)[random.integers(flat.itemsize)] ^= 1 << int(random.integers(8))
    elif move == 4:
        flat[place] = flat[other]
    elif move == 5:
        flat[[place, other]] = flat[[other, place]]
    elif move == 6:
        flat[place : place + 1] += np.array(random.choice([-2, -1, 1, 2])).astype(flat.dtype)
    elif flat.dtype.kind == "f":
        flat[place] = random.choice([np.nan, np.inf, -np.inf, 0, -1, 1e38])
    else:
        flat[place] = [0, np.iinfo(flat.dtype).min, np.iinfo(flat.dtype).max][random.integers(3)]
    return flat.reshape(array.shape)


def mutate_json(data, random):
    key = list(data)[random.integers(len(data))] if isinstance(data, dict) else random.integers(len(data))
    if isinstance(data[key], dict | list) and data[key] and random.random() < 0.85:
        mutate_json(data[key], random)
    elif random.random() < 0.2:
        del data[key]
    else:
        data[key] = ODD_VALUES[random.integers(len(ODD_VALUES))]


def mutate(arrays, random):
    if random.random() < 0.25:
        return described(arrays, lambda description: mutate_json(description, random))
    name = random.choice([*arrays, *["trees/nodes"] * 15, *["trees/lists"] * 5, *["trees/surrogates"] * 3])
    if random.random() < 0.02:
        return {other: array for other, array in arrays.items() if other != name}
    return arrays | {name: mutate_array(arrays[name], random)}


def exercise(forest):
    """Run the kernels, and check them against a walk in Python, where a bad index raises."""
    rows = ROWS.set_axis(getattr(forest, "feature_names_in_", range(ROWS.shape[1])), axis=1)
    for feature, name in enumerate(rows.columns):
        if forest._fitted.schema.kind(feature) not in ("numbers", "text"):
            rows[name] = np.nan
    assert not pd.isna(forest.predict(rows)).any()
    leaves = forest.apply(rows)
    for index, tree in enumerate(forest):
        assert np.isfinite(tree.tree_.value).all()
        if not forest._fitted.schema.to_user_units(np.arange(rows.shape[1]), 0.0).any():
            assert leaves[:, index].tolist() == [walk(tree.tree_, row)[-1] for row in rows.to_numpy()]
    assert np.isfinite(forest.feature_importances_).all()
    if max(max(each.n_rows, each.bagging.n_draws) for each in forest._fitted.bootstraps) < 10**5:
        assert len(list(forest.estimators_samples_)) == len(forest)


@pytest.mark.parametrize("kind", KINDS)
def test_a_mutated_file_is_refused_or_works(kind, tmp_path):
    path, random, n_opened = tmp_path / "model", np.random.default_rng(len(kind)), 0
    arrays = take_apart(kind, path)
    for _ in range(N_MUTATIONS):
        seal(mutate(arrays, random), path)
        try:
            forest = load(path)
        except ValueError as error:
            assert "damaged" in str(error)
            continue
        n_opened += 1
        exercise(forest)
    assert 0.05 < n_opened / N_MUTATIONS < 0.6


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return {kind: take_apart(kind, tmp_path_factory.mktemp("files") / "model") for kind in ("entropy", "regression")}


@pytest.mark.parametrize("kind", ["entropy", "regression"])
def test_a_mutated_file_that_opens_stays_in_bounds_on_a_gpu(files, machine, tmp_path, kind):
    """The PTX runner checks every access."""
    path, random, n_opened = tmp_path / "model", np.random.default_rng(0), 0
    trees = {name: array for name, array in files[kind].items() if name.startswith("trees/")}
    for name in random.choice([*trees, *["trees/nodes", "trees/surrogates"] * 10], N_MUTATIONS):
        try:
            forest = load(seal(files[kind] | {name: mutate_array(trees[name], random)}, path))
        except ValueError:
            continue
        n_opened += 1
        expected = forest.predict(ROWS)
        np.testing.assert_array_equal(forest.set_params(device="cuda").predict(ROWS), expected)
    assert n_opened > 5


def first_node(arrays, which):
    """Six features take the low 4 bits of a node."""
    inputs = (arrays["trees/nodes"] & np.uint64(15)).astype(int)
    many_levels = np.isin(inputs, np.flatnonzero(arrays["trees/n_levels"] > MASK_LEVELS))
    return np.flatnonzero(
        {"leaf": inputs == 0, "fine": inputs > 6, "listed": many_levels, "plain": inputs == 1}[which]
    )[0]


@pytest.mark.parametrize(
    ("kind", "which", "change", "fault"),
    [
        ("entropy", "plain", lambda word: word & ~0xFFFFFFE0, "breadth-first"),  # its own child
        ("entropy", "plain", lambda word: word | 0xFFFFFFE0, "breadth-first"),
        ("entropy", "plain", lambda word: word | 15, "does not exist"),
        ("entropy", "plain", lambda word: word | 0xFFFFFFFF << 32, "does not exist"),
        ("entropy", "fine", lambda word: word | 1 << 45, "does not exist"),
        ("entropy", "listed", lambda word: word | 1 << 60, "list"),
        ("entropy", "leaf", lambda word: word | 1 << 60, "wrong value"),
        ("entropy", "leaf", lambda word: word | 1 << 4, "breadth-first"),  # no longer a leaf, yet it leads nowhere
        ("regression", "leaf", lambda word: word | 1 << 60, "wrong value"),
    ],
)
def test_a_bad_node_is_refused(files, tmp_path, kind, which, change, fault):
    nodes, node = files[kind]["trees/nodes"].copy(), first_node(files[kind], which)
    nodes[node] = change(int(nodes[node]))
    with pytest.raises(ValueError, match=f"damaged.*{fault}"):
        load(seal(files[kind] | {"trees/nodes": nodes}, tmp_path / "model"))


@pytest.mark.parametrize("kind", ["entropy", "regression"])
def test_no_array_may_be_shorter_longer_or_of_another_type(files, tmp_path, kind):
    for name, array in files[kind].items():
        if not name.startswith(("random_state", "description")):
            longer = np.concatenate([array, np.ones((1, *array.shape[1:]), array.dtype)])
            for changed in [longer, np.zeros(array.shape, np.int16)] + [array[:-1]] * (len(array) > 0):
                with pytest.raises(ValueError, match="damaged"):
                    load(seal(files[kind] | {name: changed}, tmp_path / "model"))


@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        *(("bootstraps/0/bagging/weights", 3, value) for value in (-1, np.nan, np.inf)),
        ("bootstraps/0/bagging/weights", slice(None), 0),
        ("trees/n_levels", 4, 5),
        ("trees/max_surrogates", 0, 3),
        ("trees/fine_features", -1, 6),
        ("trees/class_start", 1, 2**31 - 1),
        ("trees/leaf_rows", 0, 0),
        ("trees/leaf_weights", 0, 255),
        ("trees/node_start", 1, 2**63 - 1),
        ("trees/list_start", 1, -1),
    ],
)
def test_a_bad_number_is_refused(files, tmp_path, name, place, value):
    array = files["entropy"][name].copy()
    array[place] = value
    with pytest.raises(ValueError, match="damaged"):
        load(seal(files["entropy"] | {name: array}, tmp_path / "model"))


def test_bad_sparse_out_of_bag_shares_are_refused(tmp_path):
    arrays = read_arrays(Path(__file__).parents[1] / "models" / f"many-classes-{FORMAT}.forest")[0]
    shares, classes, starts = (arrays[f"oob/means/{part}"] for part in range(3))
    for part, changed in [
        *((0, each) for each in (shares[1:], shares.astype("f4"))),
        *((1, each) for each in (classes[1:], classes + 20, classes - 20, classes[:, None])),
        *((2, each) for each in (starts[1:], starts[:0], starts * 2, np.where(np.arange(41) == 5, 10**6, starts))),
    ]:
        with pytest.raises(ValueError, match=r"damaged.*out-of-bag"):
            load(seal(arrays | {f"oob/means/{part}": changed}, tmp_path / "model"))


def misplace_random_state(description):
    description["parameters"]["random_state"]["random_state"]["fields"]["state"]["fields"]["pos"] = 10**6


def bootstrap_of(description):
    return description["fitted"]["bootstraps"][0]["fields"]


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda description: description.update(estimator="load"), "unknown estimator"),
        (lambda description: description.update(estimator="ExtraTreesRegressor", parameters={}), "another kind"),
        (lambda description: description["fitted"].update(predict=1), "attributes"),
        (lambda description: description["fitted"].update(objective="predict"), "criterion"),
        (lambda description: bootstrap_of(description).update(seed=2**64), "seed"),
        (lambda description: bootstrap_of(description).update(trees=[1, 2]), "bootstraps"),
        (lambda description: bootstrap_of(description).update(n_rows=0), "bootstraps"),
        (lambda description: bootstrap_of(description).update(n_rows=149), "bootstraps"),
        (lambda description: bootstrap_of(description)["bagging"]["fields"].update(n_draws=-1), "bootstraps"),
        (lambda description: bootstrap_of(description)["bagging"]["fields"].update(n_draws=2**31), "bootstraps"),
        (lambda description: description["parameters"].update(n_jobs="all"), "n_jobs"),
        (misplace_random_state, "position"),
    ],
)
def test_a_bad_description_is_refused(files, tmp_path, change, fault):
    with pytest.raises(ValueError, match=f"damaged.*{fault}"):
        load(seal(described(files["entropy"], change), tmp_path / "model"))
