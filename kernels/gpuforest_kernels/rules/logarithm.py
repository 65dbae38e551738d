"""A logarithm that gives the same bits on every device, as their own libraries do not."""

import numpy as np

from . import rule
from .primitives import Number, float32_from_bits, float_bits, product, to_float32

ONE = np.float32(1)
ROOT_HALF_BITS = 0x3F3504F3
# log2((1 + z) / (1 - z)) is the sum of 2 z^k / (k ln 2) over odd k.
LOG_1, LOG_3, LOG_5, LOG_7 = (np.float32(2 / (k * 0.6931471805599453)) for k in (1, 3, 5, 7))


@rule
def log2(value: Number) -> Number:
    """Good to float32 rounding, and finite at 0."""
    bits = float_bits(value)
    exponent = (bits - ROOT_HALF_BITS) >> 23
    mantissa = float32_from_bits(bits - (exponent << 23))
    z = (mantissa - ONE) / (mantissa + ONE)
    square = z * z
    series = LOG_1 + product(square, LOG_3 + product(square, LOG_5 + product(square, LOG_7)))
    return to_float32(exponent) + product(z, series)
