"""The few operations that each compiler spells its own way.

The bodies here say what each means; `jit/lane_types.py` and `cuda/compiler.py` give the compiled forms. On the CPU, all
but the last two also take vectors of lanes, so a rule built from them scores sixteen cuts at once.
"""

from typing import Any

import numpy as np

# One number, or on the CPU a vector of them.
Number = Any


def product(a: Number, b: Number) -> Number:
    """`a * b` for two floats of one width, rounded before anything is added to it."""
    return a * b


def choose(condition: Number, a: Number, b: Number) -> Number:
    """`a if condition else b`, without a branch."""
    return a if condition else b


def to_float32(value: Number) -> Number:
    """The float32 nearest to an integer that fits 32 bits."""
    return np.float32(value)


def to_float64(value: Number) -> Number:
    return np.float64(value)


def to_int64(value: Number) -> Number:
    return np.int64(value)


def float_bits(value: Number) -> Number:
    """A float's bits, as a signed integer of its width."""
    return value.view(f"i{value.itemsize}")


def float32_from_bits(bits: Number) -> Number:
    return np.int32(bits).view(np.float32)


def float64_from_bits(bits: Number) -> Number:
    return np.int64(bits).view(np.float64)


def bit_length(value: int) -> int:
    return int(value).bit_length()
