"""Vectors of sixteen lanes, and bare pointers, for Numba.

LLVM's own vectoriser gives up on prefix sums and pays for remainder loops that small nodes cannot afford. These
operations are target-neutral LLVM IR, which becomes AVX-512, AVX2 or NEON as the processor allows.

Lanes take Python's arithmetic and comparison operators. A scalar operand is cast to the lanes' type and repeated.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ..toolchain.numba_compat import for_range_slice, get_or_insert_function
from .lane_types import INT32, Lanes, convert, emit_cast, shuffle
from .lane_types import WIDTH as WIDTH

QUAD = 4


@intrinsic
def as_lanes(_: Any, value: Any, dtype: Any) -> Any:
    """`value`, a scalar or lanes, as lanes of the NumPy type `dtype`."""
    return Lanes(dtype.instance_type)(value, dtype), emit_cast


@intrinsic
def lane_numbers(_: Any) -> Any:
    """0 to 15, as int32."""
    return Lanes(types.int32)(), lambda *_: ir.Constant(ir.VectorType(INT32, WIDTH), list(range(WIDTH)))


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], [context.cast(builder, values[1], signature.args[1], types.intp)])


@intrinsic
def load(_: Any, source: Any, index: Any) -> Any:
    """`source[index : index + WIDTH]`. Buffers are padded so that this may run past their last entry."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(
            builder.bitcast(_address(context, builder, signature, values), vector.as_pointer()), align=1
        )

    return Lanes(source.dtype)(source, index), emit


@intrinsic
def load_at(_: Any, source: Any, indices: Any) -> Any:
    """`source[indices[:WIDTH]]`. Scalar loads beat the gather instructions of AMD cores."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = ir.Constant(context.get_value_type(signature.return_type), ir.Undefined)
        for first in range(0, WIDTH, QUAD):
            # Atomic, or LLVM would take the indices out of a vector, which costs more than loading them.
            places = (builder.gep(values[1], [INT32(lane)]) for lane in range(first, first + QUAD))
            quad = [builder.load_atomic(place, "monotonic", indices.dtype.bitwidth // 8) for place in places]
            for lane, index in enumerate(quad, first):
                address = builder.gep(values[0], [context.cast(builder, index, indices.dtype, types.intp)])
                lanes = builder.insert_element(lanes, builder.load(address), INT32(lane))
        return lanes

    return Lanes(source.dtype)(source, indices), emit


@intrinsic
def load_quads_at(_: Any, source: Any, indices: Any) -> Any:
    """What `load_at` gives for `source` and for the next three offsets, with one load an index."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        quad_type = ir.VectorType(context.get_value_type(source.dtype), QUAD)

        def quad_at(lane: int) -> Any:
            index = builder.load_atomic(builder.gep(values[1], [INT32(lane)]), "monotonic", indices.dtype.bitwidth // 8)
            address = builder.gep(values[0], [context.cast(builder, index, indices.dtype, types.intp)])
            return builder.load(builder.bitcast(address, quad_type.as_pointer()), align=1)

        def joined(first: Any, second: Any) -> Any:
            return shuffle(builder, first, second, range(2 * first.type.count))

        def mixed(first: Any, second: Any, picks: tuple[int, ...]) -> Any:
            return shuffle(builder, first, second, [start + pick for start in range(0, WIDTH, QUAD) for pick in picks])

        a, b, c, d = (
            joined(joined(quad_at(i), quad_at(i + QUAD)), joined(quad_at(i + 2 * QUAD), quad_at(i + 3 * QUAD)))
            for i in range(QUAD)
        )
        # A transposition within each four lanes, which is what vector units do cheaply.
        words = []
        for i in (0, 2):
            early, late = (mixed(*pair, (i, WIDTH + i, i + 1, WIDTH + i + 1)) for pair in ((a, b), (c, d)))
            words += [mixed(early, late, (j, j + 1, WIDTH + j, WIDTH + j + 1)) for j in (0, 2)]
        return context.make_tuple(builder, signature.return_type, words)

    return types.UniTuple(Lanes(source.dtype), QUAD)(source, indices), emit


@intrinsic
def lanes_of(_: Any, numbers: Any) -> Any:
    """A tuple of numbers of one type, repeated if need be to fill the lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = ir.Constant(context.get_value_type(signature.return_type), ir.Undefined)
        for lane in range(len(numbers)):
            lanes = builder.insert_element(lanes, builder.extract_value(values[0], lane), INT32(lane))
        return shuffle(builder, lanes, lanes, [lane % len(numbers) for lane in range(WIDTH)])

    return Lanes(numbers.dtype)(numbers), emit


@intrinsic(prefer_literal=True)
def rotated(_: Any, lanes: Any, count: Any) -> Any:
    """The lanes from the constant `count` on, and then the earlier ones."""
    picks = [(lane + count.literal_value) % WIDTH for lane in range(WIDTH)]
    return lanes(lanes, count), lambda c, builder, s, values: shuffle(builder, values[0], values[0], picks)


@intrinsic
def load_quad(_: Any, source: Any, index: Any) -> Any:
    """`source[index : index + QUAD]`, repeated to fill the lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.VectorType(context.get_value_type(source.dtype), QUAD).as_pointer()
        quad = builder.load(builder.bitcast(_address(context, builder, signature, values), kind), align=1)
        return shuffle(builder, quad, quad, [lane % QUAD for lane in range(WIDTH)])

    return Lanes(source.dtype)(source, index), emit


@intrinsic
def store(_: Any, target: Any, index: Any, value: Any) -> Any:
    """`target[index : index + WIDTH] = value`, cast to the target's type."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = convert(context, builder, values[2], signature.args[2], Lanes(target.dtype))
        address = builder.bitcast(_address(context, builder, signature, values), vector.type.as_pointer())
        builder.store(vector, address, align=1)

    return types.none(target, index, value), emit


@intrinsic
def load_pair(_: Any, source: Any, index: Any) -> Any:
    """The two bytes at `source[index]` as a little-endian number, so that one loop serves codes of either width."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, values), ir.IntType(16).as_pointer())
        return builder.load(address, align=1)

    return types.uint16(source, index), emit


@intrinsic
def unrolled_no_further(_: Any, counter: Any) -> Any:
    """`counter`, hidden from LLVM. It would unroll the loop, and short loops pay dearly for the remainder."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.asm(ir.FunctionType(values[0].type, [values[0].type]), "", "=r,0", values, side_effect=False)

    return types.int64(types.int64), emit


@intrinsic
def running_sum(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        total, zeros = values[0], ir.Constant(values[0].type, None)
        for step in (1, 2, 4, 8):
            total = builder.add(total, shuffle(builder, zeros, total, range(WIDTH - step, 2 * WIDTH - step)))
        return total

    return lanes(lanes), emit


@intrinsic
def last_lane(_: Any, lanes: Any) -> Any:
    """The last lane's value, in every lane."""
    return lanes(lanes), lambda c, builder, s, values: shuffle(builder, values[0], values[0], [WIDTH - 1] * WIDTH)


def _reduction(on_signed: str, on_unsigned: str, on_floats: str) -> Any:
    def typer(_: Any, lanes: Any) -> Any:
        floats = isinstance(lanes.dtype, types.Float)
        operation = on_floats if floats else on_signed if lanes.dtype.signed else on_unsigned
        name = f"llvm.vector.reduce.{operation}.v{WIDTH}{'f' if floats else 'i'}{lanes.dtype.bitwidth}"
        result = lanes.dtype if floats else types.int64

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            kind = ir.FunctionType(values[0].type.element, [values[0].type])
            function = get_or_insert_function(builder.module, kind, name)
            reduced = builder.call(function, values, fastmath=("nnan", "nsz") if floats else ())
            return context.cast(builder, reduced, lanes.dtype, result)

        return result(lanes), emit

    return intrinsic(typer)


lane_sum = _reduction("add", "add", "")
lane_min = _reduction("smin", "umin", "fmin")
lane_max = _reduction("smax", "umax", "fmax")


@intrinsic
def offset(_: Any, pointer: Any, count: Any) -> Any:
    """The pointer `count` entries further on."""
    return pointer(pointer, count), _address


@intrinsic
def viewed_as(_: Any, pointer: Any, like: Any) -> Any:
    """A pointer to the same memory. Its entries have the NumPy type `like`, or those of the pointer `like`."""
    result = like if isinstance(like, types.CPointer) else types.CPointer(like.instance_type)
    return result(pointer, like), lambda c, builder, s, values: builder.bitcast(values[0], c.get_value_type(result))


@intrinsic
def prefetch(_: Any, source: Any, first: Any, end: Any) -> Any:
    """Start loading `source[first:end]` into the cache."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = ir.IntType(8).as_pointer()
        kind = ir.FunctionType(ir.VoidType(), [address, INT32, INT32, INT32])
        function = get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        line = values[1].type(512 // source.dtype.bitwidth)
        with for_range_slice(builder, values[1], values[2], line) as (index, _):
            builder.call(function, [builder.bitcast(builder.gep(values[0], [index]), address), *map(INT32, (0, 3, 1))])

    return types.none(source, types.int64, types.int64), emit
