"""What a forest remembers of its fits: enough to redraw any tree's bag, and to add trees in a warm start."""

import dataclasses
import zlib
from typing import Any

import numpy as np

from gpuforest_kernels import cpu
from gpuforest_kernels.arrays import Model, Sampling

from .._inputs.warm_start import refuse_warm_start
from .._targets import Targets
from .weights import Bagging

# A round is a run of trees that drew from the same rows in the same way. `_rounds` has these columns, and
# `_round_weights` has for each round the weight of every row, or an empty array if no weights were given.
# `_round_chances` likewise has each row's chance to be in a tree that is thinned without a bootstrap, and
# `_round_extras` has those of the fields EXTRAS that the round's `Bagging` set.
FIRST_TREE, N_ROWS, N_DRAWS, TARGET_CHECKSUM = range(4)
ROUND_ATTRIBUTES = ("_rounds", "_round_weights", "_round_chances", "_round_extras")
EXTRAS = ("multipliers", "classes", "class_draws")


def record_round(earlier: dict[str, Any] | None, targets: Targets, bagging: Bagging) -> dict[str, Any]:
    """The attributes in ROUND_ATTRIBUTES once the trees of this fit are added to `earlier`'s."""
    weights, chances = _for_all_rows(bagging.weights, bagging.keep), _for_all_rows(bagging.chances, bagging.keep)
    entry = np.array([[0, targets.values.shape[1], bagging.n_draws, target_checksum(targets.values)]], np.int64)
    extras = {name: array for name in EXTRAS if (array := getattr(bagging, name)) is not None}
    new = dict(zip(ROUND_ATTRIBUTES, (entry, [weights], [chances], [extras]), strict=True))
    if earlier is None:
        return new
    rounds, all_weights, all_chances, all_extras = (earlier[name] for name in ROUND_ATTRIBUTES)
    last: tuple[Any, ...] = rounds[-1, N_ROWS:], all_weights[-1], all_chances[-1], *map(all_extras[-1].get, EXTRAS)
    this: tuple[Any, ...] = entry[0, N_ROWS:], weights, chances, *map(extras.get, EXTRAS)
    if all(map(np.array_equal, last, this)):
        return {name: earlier[name] for name in ROUND_ATTRIBUTES}
    entry[0, FIRST_TREE] = earlier["_model"].trees.n_trees
    return {name: earlier[name] + new[name] for name in ROUND_ATTRIBUTES[1:]} | {"_rounds": np.vstack([rounds, entry])}


def target_checksum(values: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(values).data)


def _for_all_rows(values: np.ndarray | None, keep: np.ndarray | None) -> np.ndarray:
    if values is None or keep is None:
        return np.zeros(0) if values is None else values
    spread = np.zeros(len(keep))
    spread[keep] = values
    return spread


def _round_of(state: dict[str, Any], tree: int) -> int:
    return int(np.searchsorted(state["_rounds"][:, FIRST_TREE], tree, side="right")) - 1


def weight_unit(state: dict[str, Any], tree: int) -> float:
    """The user's weight that one unit of a tree's integer weights stands for."""
    index = _round_of(state, tree)
    bagging, n_rows = _round_bagging(state, index)
    return 1.0 if bagging.n_draws and bagging.multipliers is None else bagging.sampling(n_rows)[1]


def _round_bagging(state: dict[str, Any], index: int) -> tuple[Bagging, int]:
    """Also gives the number of kept rows."""
    n_rows, n_draws = state["_rounds"][index, [N_ROWS, N_DRAWS]].tolist()
    weights, chances = state["_round_weights"][index], state["_round_chances"][index]
    keep = None if weights.all() else weights > 0
    kept = (None if not len(each) else each if keep is None else each[keep] for each in (weights, chances))
    return Bagging(keep, n_draws, *kept, **state["_round_extras"][index]), n_rows if keep is None else int(keep.sum())


def round_sampling(state: dict[str, Any], index: int) -> tuple[Sampling, np.ndarray | None]:
    """How a round's trees drew from the rows of non-zero weight, and which rows those are unless they are all."""
    bagging, n_rows = _round_bagging(state, index)
    return bagging.sampling(n_rows)[0], bagging.keep


def drawn_rows(state: dict[str, Any], tree: int) -> np.ndarray:
    """The rows in a tree's bag, ascending, each as often as it was drawn."""
    sampling, keep = round_sampling(state, _round_of(state, tree))
    rows = (np.arange(sampling.n_rows) if keep is None else np.flatnonzero(keep)).astype(np.int32)
    bag = cpu.bags(sampling._replace(total_weight=0), state["_seed"], range(tree, tree + 1))[0]
    return rows.repeat(bag if sampling.n_draws else bag > 0)


def check_same_targets(earlier: dict[str, Any], targets: Targets) -> None:
    """Refuse a warm start whose new trees would number classes differently from the old ones."""
    if change := _change_of_targets(earlier, targets):
        refuse_warm_start(change)


def _change_of_targets(earlier: dict[str, Any], targets: Targets) -> str | None:
    n_outputs = earlier["n_outputs_"]
    if len(targets.values) != n_outputs:
        return f"y has {len(targets.values)} outputs and the forest has {n_outputs}"
    for output, labels in enumerate(targets.classes):
        known = earlier["classes_"] if n_outputs == 1 else earlier["classes_"][output]
        if labels.tolist() != known.tolist():
            return f"y has the classes {labels} and the forest has {known}"
    return None


def rescale_leaves(model: Model, shift: int) -> Model:
    """The model with its regression values multiplied by 2**shift."""
    if shift == 0:
        return model
    trees = model.trees._replace(leaf_values=np.ldexp(model.trees.leaf_values, shift))
    return dataclasses.replace(model, trees=trees, leaf_spread=np.ldexp(model.leaf_spread, shift))
