"""The keys of some rows, input by input, for kernels that take many rows through one split."""

import numpy as np

from ..arrays import Model
from ..jit.bundles import pointers
from ..jit.compiling import kernel
from .handles import handle_of, trees_at
from .keys import fill_tile


@kernel
def _fill_keys(handle: np.ndarray, rows: np.ndarray, keys: np.ndarray) -> None:
    fill_tile(trees_at(pointers(handle)), pointers(rows), len(rows), pointers(keys), keys.shape[1], False)


def keys_of(model: Model, rows: np.ndarray, width: int) -> np.ndarray:
    """uint32 (inputs, width), for a `width` of at least the rows."""
    keys = np.zeros((model.trees.n_inputs, width), np.uint32)
    _fill_keys(handle_of(model), rows, keys)
    return keys
