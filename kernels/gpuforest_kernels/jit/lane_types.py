"""Teaching Numba the type of a vector of lanes, its operators, and the primitives of `rules`."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from ..rules import primitives
from ..toolchain.numba_compat import false_bit, get_or_insert_function

WIDTH = 16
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


def shuffle(builder: Any, first: Any, second: Any, picks: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT32, len(picks)), list(picks)))


def convert(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """Convert between scalars and lanes of any number type."""
    if not isinstance(source, Lanes):
        value = context.cast(builder, value, source, _element(target))
        if not isinstance(target, Lanes):
            return value
        value = builder.sext(value, INT32) if target.dtype == types.boolean else value
        blank = ir.Constant(context.get_value_type(target), ir.Undefined)
        return shuffle(builder, builder.insert_element(blank, value, INT32(0)), blank, [0] * WIDTH)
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
    return [convert(context, builder, value, kind, _common(*kinds)) for value, kind in zip(values, kinds, strict=True)]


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
    a, b = (convert(context, builder, values[i], signature.args[i], signature.return_type) for i in (1, 2))
    chosen = builder.select(_as_bits(builder, values[0]) if isinstance(signature.args[0], Lanes) else values[0], a, b)
    # Without the hint, LLVM turns some selects back into branches, which data this random would mispredict.
    chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
    return chosen


def emit_cast(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return convert(context, builder, values[0], signature.args[0], signature.return_type)


def _emit_bit_cast(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    source, value = signature.args[0], values[0]
    if isinstance(_element(source), types.Integer):
        width = types.Integer.from_bitwidth(_bits(_element(signature.return_type)))
        value = convert(context, builder, value, source, _like(source, width))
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
_define_conversion(primitives.to_float32, types.float32, emit_cast)
_define_conversion(primitives.to_float64, types.float64, emit_cast)
_define_conversion(primitives.to_int64, types.int64, emit_cast)
_define_conversion(primitives.float32_from_bits, types.float32, _emit_bit_cast)
_define_conversion(primitives.float64_from_bits, types.float64, _emit_bit_cast)
