"""The keys of a sparse matrix, which compiled code indexes as it would the flat (rows, inputs) array of a dense one."""

import operator
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from ..arrays import Array, Model
from ..jit.bundles import pointers
from ..jit.compiling import kernel
from ..rules.codes import count_below
from ..rules.routing import fine_key, key_of
from ..toolchain.numba_compat import INLINED
from .handles import handle_of, trees_at


class StoredKeys(NamedTuple):
    n_inputs: int
    starts: Array  # int64 (rows + 1,)
    inputs: Array  # int32: of each row's entries, ascending
    stored: Array  # uint32: their keys
    zeros: Array  # uint32 (inputs,): the keys of absent entries


def _key_at(keys: StoredKeys, cell: int) -> int:
    row = np.int64(np.uint64(cell) // np.uint64(keys.n_inputs))
    index, first, end = cell - row * keys.n_inputs, keys.starts[row], keys.starts[row + 1]
    entry = first + count_below(keys.inputs, first, end, index)
    return keys.stored[entry] if entry < end and keys.inputs[entry] == index else keys.zeros[index]


@overload(operator.getitem, jit_options=INLINED, strict=False)
def _index_stored_keys(keys: Any, cell: Any) -> Any:
    return _key_at if getattr(keys, "instance_class", None) is StoredKeys else None


@kernel
def _write_keys(handle: np.ndarray, inputs: np.ndarray, values: np.ndarray, keys: np.ndarray) -> None:
    trees = trees_at(pointers(handle))
    for entry in range(len(keys)):
        fine = inputs[entry] - 1 - trees.n_features
        keys[entry] = key_of(values[entry]) if fine < 0 else fine_key(trees, fine, values[entry])


def _keys_of(model: Model, inputs: np.ndarray, values: np.ndarray) -> np.ndarray:
    keys = np.empty(len(inputs), np.uint32)
    _write_keys(handle_of(model), inputs, values.astype(np.float64), keys)
    return keys


def stored_keys(model: Model, matrix: Any) -> StoredKeys:
    """For a SciPy CSR matrix with no duplicates and no categories."""
    from scipy.sparse import hstack

    trees = model.trees
    entries = hstack([matrix, matrix[:, trees.fine_features]], format="csr")
    entries.sort_indices()
    inputs = (entries.indices + 1).astype(np.int32)
    zeros = _keys_of(model, np.arange(trees.n_inputs, dtype=np.int32), np.zeros(trees.n_inputs))
    zeros[0] = 0
    return StoredKeys(
        trees.n_inputs, entries.indptr.astype(np.int64), inputs, _keys_of(model, inputs, entries.data), zeros
    )
