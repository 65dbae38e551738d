"""A model's `Trees` as one small array of addresses and numbers.

Numba takes several microseconds to type and unpack a bundle of so many arrays, as long as one row takes to predict.
"""

from typing import Any

import numpy as np
from numba import typeof, types
from numba.extending import intrinsic

from ..arrays import Model, Trees
from ..jit.bundles import make_bundle, pointer_type
from .plain import PlainTrees, fits

HOST, HOST_WALK = -1, -2
_DTYPES = {
    np.uint64: "nodes surrogates",
    np.int64: "node_start list_start fine_start surrogate_list_start",
    np.int32: "distances lists n_levels fine_features class_start surrogate_lists",
    np.float64: "leaf_values fine_thresholds",
}
_ARRAYS = {name: np.dtype(dtype) for dtype, names in _DTYPES.items() for name in names.split()}


def handle_of(model: Model) -> np.ndarray:
    """Valid as long as the model is."""
    if HOST not in model.resident:
        for name, dtype in _ARRAYS.items():
            if (array := getattr(model.trees, name)).dtype != dtype or not array.flags.c_contiguous:
                raise TypeError(f"the trees' {name} must be contiguous {dtype}")
        fields = [field.ctypes.data if isinstance(field, np.ndarray) else int(field) for field in model.trees]
        model.resident[HOST] = np.array(fields, np.uint64)
    return model.resident[HOST]


def walk_handle_of(model: Model) -> np.ndarray:
    """The handle, which is signed if the trees are plain, so that a kernel is compiled apart for those."""
    if HOST_WALK not in model.resident:
        model.resident[HOST_WALK] = handle_of(model).view(np.int64 if fits(PlainTrees, model.trees) else np.uint64)
    return model.resident[HOST_WALK]


@intrinsic
def trees_at(_: Any, handle: Any) -> Any:
    """The `Trees` behind a pointer to a handle, with pointers for arrays."""
    kinds, bundle = Trees.__annotations__, PlainTrees if handle.dtype.signed else Trees
    result = pointer_type(typeof(bundle(*(np.empty(0, _ARRAYS[n]) if n in _ARRAYS else kinds[n]() for n in kinds))))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        fields = []
        for index, kind in enumerate(result.tuple_type):
            word = builder.load(builder.gep(values[0], [context.get_constant(types.intp, index)]))
            if isinstance(kind, types.CPointer):
                fields.append(builder.inttoptr(word, context.get_value_type(kind)))
            else:
                fields.append(context.cast(builder, word, types.int64, kind))
        return make_bundle(context, builder, result, fields)

    return result(handle), emit
