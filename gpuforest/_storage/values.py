"""Parameters and fitted attributes as JSON data and arrays. Reading them back builds only the types listed here."""

import math
from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from .labels import decode_labels, encode_labels

Arrays = dict[str, np.ndarray]

# The types that safetensors holds as they are.
TENSOR_TYPES = {np.dtype(code) for code in ("?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8")}
BIT_GENERATORS = {
    kind.__name__: kind
    for kind in (np.random.MT19937, np.random.PCG64, np.random.PCG64DXSM, np.random.Philox, np.random.SFC64)
}
MT_WORDS, PHILOX_WORDS = 624, 4


def with_prefix(arrays: Arrays, prefix: str) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under_prefix(arrays: Arrays, prefix: str) -> Arrays:
    return {name.removeprefix(f"{prefix}/"): array for name, array in arrays.items() if name.startswith(f"{prefix}/")}


def encode_value(value: Any, name: str, arrays: Arrays) -> Any:
    """`value` as JSON data. The arrays in it are added to `arrays`, under names that start with `name`."""

    def each(items: Any) -> list[Any]:
        return [encode_value(item, f"{name}/{index}", arrays) for index, item in enumerate(items)]

    match value:
        case np.generic():
            return {"scalar": encode_value(np.array([value]), name, arrays)}
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case None | bool() | int() | float() | str():
            return value
        case np.ndarray() if value.dtype in TENSOR_TYPES:
            arrays[name] = value
            return {"tensor": None}
        case np.ndarray() if value.ndim == 1:
            header, parts = encode_labels(value)
            arrays.update(with_prefix(parts, name))
            return {"labels": header}
        case list():
            return each(value)
        case tuple():
            return {"tuple": each(value)}
        case Mapping() if all(type(key) is str and key.isidentifier() for key in value):
            return {"fields": {key: encode_value(item, f"{name}/{key}", arrays) for key, item in value.items()}}
        case Mapping():
            return {"pairs": each(map(list, value.items()))}
        case bytes():
            return {"bytes": value.hex()}
        case np.random.RandomState() if (state := value.get_state(legacy=False))["bit_generator"] in BIT_GENERATORS:
            return {"random_state": encode_value(state, name, arrays)}
        case np.random.Generator() if value.bit_generator.state["bit_generator"] in BIT_GENERATORS:
            return {"generator": encode_value(value.bit_generator.state, name, arrays)}
        case Set() | range():
            return each(sorted(value))
        case _ if hasattr(value, "__array__") and np.ndim(value) == 1:
            return encode_value(np.asarray(value), name, arrays)
    raise TypeError(f"{name} is of type {type(value).__name__}, which a model file cannot hold. Pickle can.")


def decode_value(data: Any, name: str, arrays: Arrays) -> Any:
    """The reverse of `encode_value`."""

    def each(items: list[Any]) -> list[Any]:
        return [decode_value(item, f"{name}/{index}", arrays) for index, item in enumerate(items)]

    match data:
        case None | bool() | int() | float() | str():
            return data
        case list():
            return each(data)
        case {"scalar": inner}:
            (scalar,) = decode_value(inner, name, arrays)
            return scalar
        case {"float": "inf" | "-inf" | "nan" as text}:
            return float(text)
        case {"tensor": None} if name in arrays:
            return np.require(arrays[name], requirements=("C", "A", "W"))
        case {"labels": header}:
            return decode_labels(header, {"labels": arrays[key]} if (key := f"{name}/labels") in arrays else {})
        case {"tuple": list(items)}:
            return tuple(each(items))
        case {"fields": dict(fields)}:
            return {key: decode_value(item, f"{name}/{key}", arrays) for key, item in fields.items()}
        case {"pairs": list(pairs)}:
            return dict(each(pairs))
        case {"random_state": inner}:
            state = decode_value(inner, name, arrays)
            random_state = np.random.RandomState(_bit_generator(state))
            random_state.set_state(state)
            return random_state
        case {"generator": inner}:
            return np.random.Generator(_bit_generator(decode_value(inner, name, arrays)))
        case {"bytes": str(digits)}:
            return bytes.fromhex(digits)
    raise ValueError(f"{name} has no valid value")


def _bit_generator(state: Any) -> np.random.BitGenerator:
    generator: Any = BIT_GENERATORS[state["bit_generator"]](0)
    generator.state = state
    # NumPy takes these two positions on trust, and reads its buffers at them.
    state = generator.state
    if not (0 <= state["state"].get("pos", 0) <= MT_WORDS and 0 <= state.get("buffer_pos", 0) <= PHILOX_WORDS):
        raise ValueError("the position of random_state is out of range")
    return generator
