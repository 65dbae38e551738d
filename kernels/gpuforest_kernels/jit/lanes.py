"""Vectors of sixteen lanes, and bare pointers, for Numba.

LLVM's own vectoriser gives up on prefix sums and pays for remainder loops that small nodes cannot afford. These
operations are target-neutral LLVM IR, which becomes AVX-512, AVX2 or NEON as the processor allows.

Lanes take Python's arithmetic and comparison operators. A scalar operand is cast to the lanes' type and repeated.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from ..rules import primitives
from ..toolchain.numba_compat import false_bit, for_range_slice, get_or_insert_function

WIDTH = 16
QUAD = 4
INT32 = ir.IntType(32)
MASK = ir.VectorType(INT32, WIDTH)


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = INT32 if lanes.dtype == types.boolean else manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, WIDTH))


def _as_mask(builder: Any, bits: Any) -> Any:
    """Lanes of booleans are held as int32, all ones or all zeros."""
    return builder.sext(bits, MASK)


def _as_bits(builder: Any, mask: Any) -> Any:
    return builder.icmp_signed("<", mask, MASK(None))


def _kept_wide(builder: Any, mask: Any) -> Any:
    """`mask`, hidden from LLVM. Under AVX2 it would pack two masks into bytes to combine them."""
    floats = ir.VectorType(ir.FloatType(), WIDTH)
    fence = get_or_insert_function(
        builder.module, ir.FunctionType(floats, [floats]), f"llvm.arithmetic.fence.v{WIDTH}f32"
    )
    return builder.bitcast(builder.call(fence, [builder.bitcast(mask, floats)]), MASK)


def _element(kind: Any) -> Any:
    return kind.dtype if isinstance(kind, Lanes) else types.unliteral(kind)


def _like(kind: Any, dtype: Any) -> Any:
    return Lanes(dtype) if isinstance(kind, Lanes) else dtype


def _common(*kinds: Any) -> Any:
    """The first vector type among `kinds`, or the scalar type that holds them all."""
    return next((kind for kind in kinds if isinstance(kind, Lanes)), None) or max(
        map(types.unliteral, kinds), key=_bits
    )


def _bits(kind: Any) -> int:
    return getattr(kind, "bitwidth", 1)


def _shuffle(builder: Any, first: Any, second: Any, picks: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT32, WIDTH), list(picks)))


def _cast(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """Convert between scalars and lanes of any number type."""
    if not isinstance(source, Lanes):
        value = context.cast(builder, value, source, _element(target))
        if not isinstance(target, Lanes):
            return value
        value = builder.sext(value, INT32) if target.dtype == types.boolean else value
        blank = ir.Constant(context.get_value_type(target), ir.Undefined)
        return _shuffle(builder, builder.insert_element(blank, value, INT32(0)), blank, [0] * WIDTH)
    old, new, result = source.dtype, target.dtype, context.get_value_type(target)
    if old == types.boolean and new != old:
        value = _as_bits(builder, value)
    if isinstance(old, types.Float) != isinstance(new, types.Float):
        return (builder.fptosi if isinstance(old, types.Float) else builder.sitofp)(value, result)
    if isinstance(old, types.Float) and _bits(new) > _bits(old):
        return builder.fpext(value, result)
    if _bits(new) > _bits(old):
        return (builder.sext if getattr(old, "signed", False) else builder.zext)(value, result)
    return builder.trunc(value, result)


def _compiled(function: Any, n_arguments: int, result_type: Callable, emit: Callable, *accepted: Any) -> None:
    """Teach Numba `function`. `emit(context, builder, signature, values)` writes its IR."""
    typers = {1: lambda a: result_type(a), 2: lambda a, b: result_type(a, b), 3: lambda a, b, c: result_type(a, b, c)}
    type_callable(function)(lambda _: typers[n_arguments])
    for kinds in accepted or [[types.Any] * n_arguments]:
        lower_builtin(function, *kinds)(emit)


def _operands(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    return [_cast(context, builder, value, kind, _common(*kinds)) for value, kind in zip(values, kinds, strict=True)]


def _define_operator(function: Any, on_signed: str, on_unsigned: str, on_floats: str) -> None:
    compares = not on_signed.isalpha() and not on_signed.endswith("_")

    def result_type(a: Any, b: Any) -> Any:
        if isinstance(a, Lanes) or isinstance(b, Lanes):
            return Lanes(types.boolean) if compares else _common(a, b)
        return None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        dtype = _common(*signature.args).dtype
        a, b = _operands(context, builder, signature.args, values)
        if isinstance(dtype, types.Float):
            return (
                _as_mask(builder, builder.fcmp_ordered(on_floats, a, b))
                if compares
                else getattr(builder, on_floats)(a, b)
            )
        if dtype == types.boolean:
            a, b = _kept_wide(builder, a), _kept_wide(builder, b)
        signed = getattr(dtype, "signed", False)
        if compares:
            return _as_mask(builder, (builder.icmp_signed if signed else builder.icmp_unsigned)(on_signed, a, b))
        return getattr(builder, on_signed if signed else on_unsigned)(a, b)

    scalars = (types.Number, types.Boolean)
    mixed = [pair for scalar in scalars for pair in ((Lanes, scalar), (scalar, Lanes))]
    _compiled(function, 2, result_type, emit, (Lanes, Lanes), *mixed)


for _function, _symbol in {
    operator.lt: "<",
    operator.le: "<=",
    operator.gt: ">",
    operator.ge: ">=",
    operator.eq: "==",
    operator.ne: "!=",
}.items():
    _define_operator(_function, _symbol, _symbol, _symbol)
_define_operator(operator.add, "add", "add", "fadd")
_define_operator(operator.iadd, "add", "add", "fadd")
_define_operator(operator.sub, "sub", "sub", "fsub")
_define_operator(operator.mul, "mul", "mul", "fmul")
_define_operator(operator.truediv, "sdiv", "udiv", "fdiv")
_define_operator(operator.and_, "and_", "and_", "")
_define_operator(operator.or_, "or_", "or_", "")
_define_operator(operator.xor, "xor", "xor", "")
_define_operator(operator.lshift, "shl", "shl", "")
_define_operator(operator.rshift, "ashr", "lshr", "")


def _emit_choose(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    a, b = (_cast(context, builder, values[i], signature.args[i], signature.return_type) for i in (1, 2))
    chosen = builder.select(_as_bits(builder, values[0]) if isinstance(signature.args[0], Lanes) else values[0], a, b)
    # Without the hint, LLVM turns some selects back into branches, which data this random would mispredict.
    chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
    return chosen


def _emit_cast(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return _cast(context, builder, values[0], signature.args[0], signature.return_type)


def _emit_bit_cast(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    source, value = signature.args[0], values[0]
    if isinstance(_element(source), types.Integer):
        width = types.Integer.from_bitwidth(_bits(_element(signature.return_type)))
        value = _cast(context, builder, value, source, _like(source, width))
    return builder.bitcast(value, context.get_value_type(signature.return_type))


def _emit_bit_length(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    value = context.cast(builder, values[0], signature.args[0], types.int64)
    return builder.sub(value.type(64), builder.ctlz(value, false_bit))


def _define_conversion(function: Any, dtype: Any, emit: Callable) -> None:
    _compiled(function, 1, lambda value: _like(value, dtype), emit)


_compiled(primitives.product, 2, _common, lambda c, b, s, values: b.fmul(*_operands(c, b, s.args, values)))
_compiled(primitives.choose, 3, lambda test, a, b: _like(_common(test, a, b), _element(_common(a, b))), _emit_choose)
_compiled(primitives.bit_length, 1, lambda _: types.int64, _emit_bit_length)
_compiled(primitives.float_bits, 1, lambda v: _like(v, types.Integer.from_bitwidth(_bits(_element(v)))), _emit_bit_cast)
_define_conversion(primitives.to_float32, types.float32, _emit_cast)
_define_conversion(primitives.to_float64, types.float64, _emit_cast)
_define_conversion(primitives.to_int64, types.int64, _emit_cast)
_define_conversion(primitives.float32_from_bits, types.float32, _emit_bit_cast)
_define_conversion(primitives.float64_from_bits, types.float64, _emit_bit_cast)


@intrinsic
def as_lanes(_: Any, value: Any, dtype: Any) -> Any:
    """`value`, a scalar or lanes, as lanes of the NumPy type `dtype`."""
    return Lanes(dtype.instance_type)(value, dtype), _emit_cast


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
def lanes_of(_: Any, numbers: Any) -> Any:
    """A tuple of numbers of one type, repeated if need be to fill the lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = ir.Constant(context.get_value_type(signature.return_type), ir.Undefined)
        for lane in range(len(numbers)):
            lanes = builder.insert_element(lanes, builder.extract_value(values[0], lane), INT32(lane))
        return _shuffle(builder, lanes, lanes, [lane % len(numbers) for lane in range(WIDTH)])

    return Lanes(numbers.dtype)(numbers), emit


@intrinsic(prefer_literal=True)
def rotated(_: Any, lanes: Any, count: Any) -> Any:
    """The lanes from the constant `count` on, and then the earlier ones."""
    picks = [(lane + count.literal_value) % WIDTH for lane in range(WIDTH)]
    return lanes(lanes, count), lambda c, builder, s, values: _shuffle(builder, values[0], values[0], picks)


@intrinsic
def load_quad(_: Any, source: Any, index: Any) -> Any:
    """`source[index : index + QUAD]`, repeated to fill the lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.VectorType(context.get_value_type(source.dtype), QUAD).as_pointer()
        quad = builder.load(builder.bitcast(_address(context, builder, signature, values), kind), align=1)
        return _shuffle(builder, quad, quad, [lane % QUAD for lane in range(WIDTH)])

    return Lanes(source.dtype)(source, index), emit


@intrinsic
def store(_: Any, target: Any, index: Any, value: Any) -> Any:
    """`target[index : index + WIDTH] = value`, cast to the target's type."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = _cast(context, builder, values[2], signature.args[2], Lanes(target.dtype))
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
            total = builder.add(total, _shuffle(builder, zeros, total, range(WIDTH - step, 2 * WIDTH - step)))
        return total

    return lanes(lanes), emit


@intrinsic
def last_lane(_: Any, lanes: Any) -> Any:
    """The last lane's value, in every lane."""
    return lanes(lanes), lambda c, builder, s, values: _shuffle(builder, values[0], values[0], [WIDTH - 1] * WIDTH)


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
