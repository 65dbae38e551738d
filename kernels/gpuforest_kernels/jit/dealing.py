"""Dealing eight entries at a time to the two ends of a gap, as a vectorised quicksort does.

A table gives the order that puts the chosen entries first and the others last, in reverse. The shuffled vector is
stored at both ends, and later stores cover what does not belong there.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ..rules import inlined
from ..rules.primitives import to_int64
from .lane_types import INT32, WIDTH, Lanes, convert, shuffle
from .lanes import offset, unrolled_no_further

HAND = 8
INT64 = ir.IntType(64)
WORDS, ORDER = ir.VectorType(INT32, HAND), ir.VectorType(ir.IntType(8), HAND)


def _orders(module: Any, count: int) -> Any:
    """For each choice among `count` entries that fill a vector, the new order of its 32-bit words."""
    name, n_words = f"gpuforest.orders.{count}", HAND // count
    if name not in module.globals:
        table = bytearray()
        for bits in range(1 << count):
            chosen = [entry for entry in range(count) if bits >> entry & 1]
            others = [entry for entry in reversed(range(count)) if entry not in chosen]
            table.extend(entry * n_words + word for entry in chosen + others for word in range(n_words))
        orders = ir.GlobalVariable(module, ir.ArrayType(ir.IntType(8), len(table)), name)
        orders.linkage, orders.global_constant, orders.initializer = "linkonce_odr", True, orders.value_type(table)
    return module.globals[name]


def _vector_at(builder: Any, pointer: Any, index: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [index]), kind.as_pointer())


def _order(builder: Any, count: int, bits: Any) -> Any:
    orders = builder.bitcast(_orders(builder.module, count), ORDER.as_pointer())
    return builder.zext(builder.load(builder.gep(orders, [bits]), align=1), WORDS)


@intrinsic
def chosen_bits(_: Any, flags: Any) -> Any:
    """A bit for each of the next HAND flags that is not zero, and the number of those."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.VectorType(context.get_value_type(flags.dtype), HAND)
        chosen = builder.icmp_signed(
            "!=", builder.load(_vector_at(builder, values[0], INT64(0), kind), align=1), kind(None)
        )
        bits = builder.zext(builder.bitcast(chosen, ir.IntType(HAND)), INT64)
        return context.make_tuple(builder, signature.return_type, [bits, builder.ctpop(bits)])

    return types.UniTuple(types.int64, 2)(flags), emit


@intrinsic
def lane_bits(_: Any, mask: Any) -> Any:
    """A bit for each lane, the first lowest."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.icmp_signed("<", values[0], values[0].type(None))
        return builder.zext(builder.bitcast(bits, ir.IntType(WIDTH)), INT64)

    return types.int64(mask), emit


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda c, builder, s, values: builder.ctpop(values[0])


@intrinsic
def _list_hand(_: Any, bits: Any, first: Any, target: Any) -> Any:
    """Fill `target[:HAND]`, of 32 bits each, starting with `first` plus the place of each bit that is set."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        firsts = convert(context, builder, values[1], types.int64, Lanes(types.int32))
        places = builder.add(_order(builder, HAND, values[0]), shuffle(builder, firsts, firsts, range(HAND)))
        builder.store(places, _vector_at(builder, values[2], INT64(0), WORDS), align=1)

    return types.none(types.int64, types.int64, target), emit


@intrinsic
def deal(_: Any, source: Any, bits: Any, target: Any, first: Any, end: Any) -> Any:
    """Deal `source[:HAND]`, of 32 or 64 bits each, into `target[first:end]`, a gap of HAND or at least twice that."""
    count = HAND * 32 // source.dtype.bitwidth

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        entries, all_bits, out, left, right = values
        for part in range(0, HAND, count):
            own_bits = builder.and_(builder.lshr(all_bits, INT64(part)), INT64((1 << count) - 1))
            order = _order(builder, count, own_bits)
            words, dealt = builder.load(_vector_at(builder, entries, INT64(part), WORDS), align=1), WORDS(None)
            # LLVM has no shuffle by a variable order, but recognises this as one.
            for lane in map(INT32, range(HAND)):
                word = builder.extract_element(words, builder.extract_element(order, lane))
                dealt = builder.insert_element(dealt, word, lane)
            right = builder.sub(right, INT64(count))
            for place in (left, right):
                builder.store(dealt, _vector_at(builder, out, place, WORDS), align=1)
            left, right = builder.add(left, builder.ctpop(own_bits)), builder.add(right, builder.ctpop(own_bits))

    return types.none(source, types.int64, target, types.int64, types.int64), emit


@inlined
def note_choices(flags: Any, count: int, choices: Any) -> None:
    """Write the `chosen_bits` of the hand that starts at `flags[i]` to `choices[i]` and `choices[i + 1]`.

    Worked out between two deals, they would hold up the stores of the second, and all loads behind those.
    """
    for i in range(0, count, HAND):
        choices[i], choices[i + 1] = chosen_bits(offset(flags, i))


@inlined
def list_set_bits(flags: Any, count: int, places: Any) -> int:
    """List the places of the set bits in the bytes that hold `count` flags, and return their number.

    It writes up to a hand more.
    """
    n_listed, i = 0, 0
    while i < count:
        bits = to_int64(flags[i >> 3])
        _list_hand(bits, i, offset(places, n_listed))
        n_listed, i = n_listed + count_bits(bits), unrolled_no_further(i + HAND)
    return n_listed
