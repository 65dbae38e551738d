"""Whether a model from outside has the layout that `arrays` describes. Kernels trust it, and check no index."""

import numpy as np

from ..arrays import CLIPPED_WEIGHT, ESCAPE, MASK_LEVELS, MAX_CODES, MAX_WEIGHT, Counts, Model, Trees, input_bits
from ..jit.compiling import kernel
from ..rules import inlined
from ..rules.node_word import flag_in, input_in, is_leaf, key_in, split_word
from ..rules.splits import HIGHEST_KEY, LOWEST_KEY, MINUS_ZERO_KEY
from .builder import bundle_trees
from .slicing import batches, leaf_starts, select, unpack
from .surrogate_check import check_surrogates

TREE_ARRAYS = {
    "nodes": np.uint64,
    "node_start": np.int64,
    "lists": np.int32,
    "list_start": np.int64,
    "leaf_values": np.float64,
    "n_levels": np.int32,
    "fine_features": np.int32,
    "fine_start": np.int64,
    "fine_thresholds": np.float64,
    "class_start": np.int32,
    "surrogates": np.uint64,
    "surrogate_lists": np.int32,
    "surrogate_list_start": np.int64,
}
LEAF_ARRAYS = {
    "leaf_rows": np.uint8,
    "large_leaf_rows": np.int32,
    "leaf_weights": np.uint8,
    "large_leaf_weights": np.int32,
    "leaf_spread": np.float32,
}
# Only a model that keeps them has these.
NODE_ARRAYS = ("node_values", "node_losses")

SOUND, BAD_SHAPE, BAD_SPLIT, BAD_LEAF, BAD_LIST, TOO_HEAVY = range(6)
FAULTS = {
    BAD_SHAPE: "a tree's nodes are not in breadth-first order",
    BAD_SPLIT: "a split tests a feature or a threshold that does not exist",
    BAD_LEAF: "a leaf points to the wrong value",
    BAD_LIST: "a list of classes or levels is malformed",
    TOO_HEAVY: "a tree has more weight than any fit gives it",
}


def require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def is_vector(array: object, dtype: type) -> bool:
    return isinstance(array, np.ndarray) and array.dtype == dtype and array.ndim == 1


def divides(starts: np.ndarray, n_parts: int, total: int, least: int) -> bool:
    """Whether `starts` cuts `range(total)` into this many parts of at least `least` entries."""
    if len(starts) != n_parts + 1 or starts[0] != 0 or starts[-1] != total:
        return False
    # With every start in range, no difference can overflow.
    return bool(starts.min() >= 0 and starts.max() <= total and (np.diff(starts) >= least).all())


@inlined
def _level_list_end(lists: np.ndarray, first: int, n_levels: int) -> int:
    """Where the list of levels at `first` ends, or -1 if it is malformed."""
    if first >= len(lists) or not 0 <= lists[first] < len(lists) - first:
        return -1
    end, previous = first + 1 + lists[first], -1
    for place in range(first + 1, end):
        if not previous < lists[place] <= n_levels:
            return -1
        previous = lists[place]
    return end


@inlined
def _mixture_end(lists: np.ndarray, first: int, class_start: np.ndarray, weight: int, may_be_clipped: bool) -> int:
    """Where the list of classes at `first` ends, or -1 unless each output has classes that share its weight."""
    if first + 2 > len(lists) or not 0 < lists[first] <= (len(lists) - first - 2) // 2:
        return -1
    if lists[first + 1] != weight and not (may_be_clipped and lists[first + 1] == CLIPPED_WEIGHT):
        return -1
    place, end, previous = first + 2, first + 2 + 2 * np.int64(lists[first]), -1
    for output in range(len(class_start) - 1):
        total = 0
        while place < end and previous < lists[place] < class_start[output + 1] and lists[place + 1] > 0:
            previous, total, place = lists[place], total + lists[place + 1], place + 2
        if total != lists[first + 1]:
            return -1
        previous = class_start[output + 1] - 1
    return end if place == end else -1


@inlined
def _tree_fault(trees: Trees, nodes: np.ndarray, lists: np.ndarray, weights: np.ndarray, may_be_clipped: bool) -> int:
    n_leaves = n_listed = total_weight = 0
    for node in range(len(nodes)):
        word, child = np.int64(nodes[node]), 2 * (node - n_leaves) + 1
        key, index = key_in(word), input_in(trees, word)
        # Every node is the child of an earlier split. With the count of leaves, that makes the nodes one tree.
        if node >= child:
            return BAD_SHAPE
        if is_leaf(word):
            if trees.n_classes == 0:
                if key != n_leaves:
                    return BAD_LEAF
            elif key >= trees.n_classes or trees.n_outputs > 1:
                if key != trees.n_classes + n_listed:
                    return BAD_LEAF
                n_listed = _mixture_end(lists, n_listed, trees.class_start, weights[n_leaves], may_be_clipped)
            total_weight += weights[n_leaves]
            n_leaves += 1
        elif word != split_word(trees, key, child - node, flag_in(trees, word), index) or child + 1 >= len(nodes):
            return BAD_SHAPE
        elif not 0 < index < trees.n_inputs:
            return BAD_SPLIT
        elif index > trees.n_features:
            fine = index - trees.n_features - 1
            if key >= trees.fine_start[fine + 1] - trees.fine_start[fine]:
                return BAD_SPLIT
        elif trees.n_levels[index] > MASK_LEVELS:
            n_listed = _level_list_end(lists, n_listed, trees.n_levels[index]) if key == n_listed else -1
        elif trees.n_levels[index] == 0 and (key == MINUS_ZERO_KEY or not LOWEST_KEY <= key <= HIGHEST_KEY):
            return BAD_SPLIT
        if n_listed < 0:
            return BAD_LIST
    if n_listed != len(lists):
        return BAD_LIST
    return TOO_HEAVY if total_weight > MAX_WEIGHT else SOUND


@kernel
def _first_fault(trees: Trees, weights: np.ndarray, may_be_clipped: bool) -> int:
    for tree in range(trees.n_trees):
        first, end = trees.node_start[tree], trees.node_start[tree + 1]
        lists = trees.lists[trees.list_start[tree] : trees.list_start[tree + 1]]
        fault = _tree_fault(trees, trees.nodes[first:end], lists, weights[(first + tree) // 2 :], may_be_clipped)
        if fault != SOUND:
            return fault
    return SOUND


def _check_columns(trees: Trees) -> None:
    levels, fine, thresholds = trees.n_levels, trees.fine_features, trees.fine_thresholds
    require(trees.n_features > 0 and input_bits(trees.n_features) < 31, "the number of features is out of range")
    require(levels[0] == 0 and levels.min() >= 0 and levels.max() <= MAX_CODES, "a count of levels is out of range")
    require(
        ((fine >= 0) & (fine < trees.n_features)).all() and (np.diff(fine) > 0).all() and not levels[1 + fine].any(),
        "the features with fine thresholds are not distinct numeric features",
    )
    require(divides(trees.fine_start, len(fine), len(thresholds), 1), "the fine thresholds do not match their features")
    rising = thresholds[1:] > thresholds[:-1]
    rising[trees.fine_start[1:-1] - 1] = True
    require(rising.all() and not np.isnan(thresholds).any(), "the fine thresholds are not in order")


def _check_sizes(trees: Trees) -> None:
    require(
        trees.n_trees > 0 and divides(trees.node_start, trees.n_trees, len(trees.nodes), 1),
        "the trees do not cover the nodes",
    )
    sizes = np.diff(trees.node_start)
    require((sizes % 2 == 1).all() and sizes.max() < 2**31, "a tree has an impossible number of nodes")
    require(divides(trees.list_start, trees.n_trees, len(trees.lists), 0), "the trees do not cover the lists")
    require(
        trees.n_outputs > 0 and divides(trees.class_start, trees.n_outputs, trees.n_classes, min(trees.n_classes, 1)),
        "the outputs do not cover the classes",
    )


def _check_leaves(model: Model) -> None:
    trees, values, spread = model.trees, model.trees.leaf_values, model.leaf_spread
    n_leaves = int(leaf_starts(trees)[-1])
    for small, large in (model.leaf_rows, model.leaf_weights):
        require(
            len(small) == n_leaves and len(large) == np.count_nonzero(small == ESCAPE),
            "the counts of rows and weights do not match the leaves",
        )
        require(small.min() > 0 and large.min(initial=ESCAPE) >= ESCAPE, "a leaf's count is out of range")
    regression = trees.n_classes == 0
    require(len(values) == regression * n_leaves * trees.n_outputs, "the values do not match the leaves")
    require(values.min(initial=0) > -1 and values.max(initial=0) < 1, "a leaf's value is out of range")
    n_spreads = np.count_nonzero(model.leaf_rows.small > 1) if regression else 0
    require(len(spread) == n_spreads, "the spreads do not match the leaves")
    require(spread.min(initial=0) >= 0 and spread.max(initial=0) <= 2, "a leaf's spread is out of range")


def _check_nodes(model: Model) -> None:
    trees, values, losses = model.trees, model.node_values, model.node_losses
    n_nodes = (
        len(trees.nodes) if len(losses) and (trees.n_classes, trees.n_outputs) in {(2, 1), (0, trees.n_outputs)} else 0
    )
    require((len(losses), len(values)) == (n_nodes, n_nodes * trees.n_outputs), "the nodes' values do not match them")
    require(values.min(initial=0) >= -1 and values.max(initial=0) <= 1, "a node's value is out of range")
    require(losses.min(initial=0) >= 0 and losses.max(initial=0) < np.inf, "a node's loss is out of range")


def model_arrays(model: Model) -> dict[str, np.ndarray]:
    """All that a model consists of, by name."""
    leaves = (*model.leaf_rows, *model.leaf_weights, model.leaf_spread)
    arrays = {name: getattr(model.trees, name) for name in TREE_ARRAYS} | dict(zip(LEAF_ARRAYS, leaves, strict=True))
    arrays |= {name: getattr(model, name) for name in NODE_ARRAYS if len(model.node_losses)}
    return arrays | {"max_surrogates": np.array([model.trees.max_surrogates], np.int64)}


def checked_model(arrays: dict[str, np.ndarray]) -> Model:
    """The model that `model_arrays` took apart, or a ValueError that names the first fault."""
    dtypes = TREE_ARRAYS | LEAF_ARRAYS | dict.fromkeys(NODE_ARRAYS, np.float64) | {"max_surrogates": np.int64}
    arrays = dict.fromkeys(NODE_ARRAYS, np.zeros(0)) | arrays
    require(arrays.keys() == dtypes.keys(), "the trees' arrays are not the expected ones")
    for name, dtype in dtypes.items():
        require(is_vector(arrays[name], dtype), f"{name} is not a vector of {np.dtype(dtype)}")
    require(len(arrays["class_start"]) and len(arrays["max_surrogates"]) == 1, "an array has the wrong length")
    # Numba would compile every kernel again for arrays that are read-only, as joblib's memory maps are.
    arrays = {name: np.require(array, requirements=("C", "A", "W", "E")) for name, array in arrays.items()}
    trees = bundle_trees(**{name: arrays[name] for name in TREE_ARRAYS}, max_surrogates=arrays["max_surrogates"].item())
    rows, large_rows, weights, large_weights, spread = (arrays[name] for name in LEAF_ARRAYS)
    model = Model(
        trees, Counts(rows, large_rows), Counts(weights, large_weights), spread, *(arrays[name] for name in NODE_ARRAYS)
    )
    _check_columns(trees)
    _check_sizes(trees)
    _check_leaves(model)
    _check_nodes(model)
    check_surrogates(trees)
    for first, end in batches(trees):
        part = select(model, first, end)
        grown = unpack(part)
        require((grown.leaf_rows <= grown.leaf_weights).all(), "a leaf has more rows than weight")
        fault = _first_fault(part.trees, grown.leaf_weights, len(part.node_losses) > 0)
        require(fault == SOUND, FAULTS.get(fault, ""))
    return model
