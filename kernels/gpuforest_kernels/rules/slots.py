"""How a node spreads one feature's codes over histogram slots: `slot = (code - base) >> shift`.

Codes 1000..1999 in a node with 256 slots give base 1000 and shift 2, so slots 0..249 hold four codes each. Missing
rows take the slot after the last. A cut after slot `s` sends slots 0..s left.
"""

import numpy as np

from ..arrays import MAX_SLOTS, SMALL_NODE, CodedMatrix, GrowthParams
from . import rule
from .codes import has_own_values, highest_value, last_code_within, lowest_value
from .draws import FIRST_CUT, draw
from .primitives import Number, bit_length, choose, product

LARGEST = float(np.finfo(np.float64).max)
MIN_SLOTS = 64
# One for each side of the cut and one for missing rows, rounded up.
RANDOM_CUT_SLOTS = 4


@rule
def random_threshold(coded: CodedMatrix, node_key: int, feature: int, low: int, high: int) -> float:
    """A value drawn evenly from the node's range of a feature."""
    share = product(np.float64(draw(node_key, FIRST_CUT + feature) >> 10), 2.0**-53)
    least = max(lowest_value(coded, feature, low), -LARGEST)
    most = min(highest_value(coded, feature, high), LARGEST)
    return product(least, 1.0 - share) + product(most, share)


@rule
def random_code(node_key: int, feature: int, low: int, high: int) -> int:
    """A code drawn evenly from `low..high - 1`, for a column whose codes stand for no numbers."""
    return low + ((draw(node_key, FIRST_CUT + feature) >> 32) * (high - low) >> 31)


@rule
def layout_at(cut: int) -> tuple[int, int]:
    """Two slots of 65,536 codes, the first of which ends at the code `cut`."""
    return cut + 1 - 65536, 16


@rule
def slots_for(growth: GrowthParams, size: int) -> int:
    """The slots of a node that is not small.

    Those beyond one a row would mostly be empty, yet cost as much to score.
    """
    return RANDOM_CUT_SLOTS if growth.random_cuts else 1 << bit_length(min(max(size, MIN_SLOTS), MAX_SLOTS) - 1)


@rule
def slot_layout(
    coded: CodedMatrix,
    growth: GrowthParams,
    node_key: int,
    size: int,
    feature: int,
    low: int,
    high: int,
    any_missing: bool,
) -> tuple[int, int]:
    """The base and shift for a node whose present codes span `low..high`."""
    if growth.random_cuts and low < high:
        if not has_own_values(coded, feature):
            cut = random_code(node_key, feature, low, high)
        else:
            threshold = random_threshold(coded, node_key, feature, low, high)
            cut = last_code_within(coded, feature, threshold, low, high - 1)
        return layout_at(cut)
    if size <= SMALL_NODE:
        return low, 0
    slot_bits = bit_length(slots_for(growth, size) - 1)
    shift = max(bit_length(high - low) - slot_bits, 0)
    if any_missing and ((high - low) >> shift) + 1 == 1 << slot_bits:
        shift += 1
    return low, shift


@rule
def slot_of(code: Number, base: int, shift: int, missing_code: int, missing_slot: int) -> Number:
    return choose(code == missing_code, missing_slot, (code - base) >> shift)


@rule
def last_left_code(base: int, shift: int, high: int, cut: int) -> int:
    return min(base + ((cut + 1) << shift) - 1, high)


@rule
def goes_left(code: Number, last_left: int, missing_code: int, missing_left: bool) -> Number:
    return (code <= last_left) | ((code == missing_code) & missing_left)
