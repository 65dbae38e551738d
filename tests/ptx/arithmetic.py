"""Handlers for instructions that touch only registers. The longer formulas are in arithmetic.h."""

from .handlers import Op, handles, read, width, write

OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
UNSIGNED_COMPARISONS = {"lo": "<", "ls": "<=", "hi": ">", "hs": ">="}
DIRECTED_ROUNDING = {"rz": "FE_TOWARDZERO", "rm": "FE_DOWNWARD", "rp": "FE_UPWARD"}
ROUNDING_TO_INTEGER = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
ROUNDING = "rn rz rm rp"
FLOAT_CLASSES = {
    "finite": "__builtin_isfinite({0})",
    "infinite": "__builtin_isinf({0}) != 0",
    "number": "{0} == {0}",
    "notanumber": "{0} != {0}",
    "normal": "__builtin_isnormal({0}) || {0} == 0",
    "subnormal": "__builtin_isfinite({0}) && !__builtin_isnormal({0}) && {0} != 0",
}


def rounded(op: Op, formula: str, result_type: str | None = None) -> str:
    """Evaluate `formula` of the source operands, rounding once in the instruction's direction."""
    sources = [op.read(i) for i in range(1, len(op.operands))]
    direction = op.flag(DIRECTED_ROUNDING)
    if not direction:
        return op.write(formula.format(*sources), result_type)
    # Volatile keeps the C compiler from moving the arithmetic across the change of mode.
    return (
        f"volatile {op.type} x[] = {{{', '.join(sources)}}}; fesetround({DIRECTED_ROUNDING[direction]});"
        f"volatile {result_type or op.type} y = {formula.format('x[0]', 'x[1]', 'x[2]')}; fesetround(FE_TONEAREST);"
    ) + op.write("y", result_type)


def libm(op: Op, name: str) -> str:
    return f"__builtin_{name}{'f' if op.bits == 32 else ''}"


@handles("add sub and or xor", ROUNDING)
def binary(op: Op) -> str:
    return rounded(op, f"{{0}} {OPERATORS[op.name]} {{1}}")


@handles("mul mad fma", f"lo hi wide {ROUNDING}")
def multiply(op: Op) -> str:
    if op.is_float:
        return rounded(op, "{0} * {1}" if op.name == "mul" else libm(op, "fma") + "({0}, {1}, {2})")
    doubled = f"{op.type[0]}{2 * op.bits}"
    result_type = doubled if "wide" in op.flags else op.type
    product = f"({'u64' if 'lo' in op.flags else doubled}){op.read(1)} * {op.read(2)}"
    if "hi" in op.flags:
        product = f"({product} >> {op.bits})"
    return op.write(product + (f" + {op.read(3, result_type)}" if op.name == "mad" else ""), result_type)


@handles("div rem", ROUNDING)
def divide(op: Op) -> str:
    if op.is_float:
        return rounded(op, "{0} / {1}")
    return op.write(f"{op.name}_{op.type[0]}64({op.read(1)}, {op.read(2)})")


@handles("rcp sqrt", ROUNDING)
def root_or_reciprocal(op: Op) -> str:
    return rounded(op, "1 / {0}" if op.name == "rcp" else libm(op, "sqrt") + "({0})")


@handles("neg not cnot")
def unary(op: Op) -> str:
    return op.write({"neg": "-", "not": "~", "cnot": "!"}[op.name] + op.read(1))


@handles("abs")
def absolute(op: Op) -> str:
    value = op.read(1)
    return op.write(f"{libm(op, 'fabs')}({value})" if op.is_float else f"{value} < 0 ? -{value} : {value}")


@handles("min max", "NaN")
def extreme(op: Op) -> str:
    result = op.read(1)
    for other in map(op.read, range(2, len(op.operands))):
        if op.is_float:
            result = f"float_{op.name}({result}, {other}, {int('NaN' in op.flags)})"
        else:
            result = f"{op.name.upper()}({result}, {other})"
    return op.write(result)


@handles("sad")
def sum_of_absolute_difference(op: Op) -> str:
    return op.write(f"{op.read(3)} + MAX({op.read(1)}, {op.read(2)}) - MIN({op.read(1)}, {op.read(2)})")


@handles("copysign")
def copy_sign(op: Op) -> str:
    return op.write(f"{libm(op, 'copysign')}({op.read(2)}, {op.read(1)})")  # PTX names the sign first


@handles("testp", " ".join(FLOAT_CLASSES))
def classify(op: Op) -> str:
    return op.write(FLOAT_CLASSES[op.flags[0]].format(op.read(1)), "pred")


@handles("shl shr")
def shift(op: Op) -> str:
    value, amount = op.read(1), op.read(2, "u32")
    if op.name == "shr" and op.is_signed:
        return op.write(f"{value} >> MIN({amount}, {op.bits - 1})")
    return op.write(f"{amount} < {op.bits} ? (u64){value} {'<<' if op.name == 'shl' else '>>'} {amount} : 0")


@handles("shf", "l r clamp wrap")
def funnel_shift(op: Op) -> str:
    amount = f"MIN({op.read(3)}, 32)" if "clamp" in op.flags else f"({op.read(3)} & 31)"
    joined = f"((u64){op.read(2)} << 32 | {op.read(1)})"
    return op.write(f"{joined} << {amount} >> 32" if "l" in op.flags else f"{joined} >> {amount}")


@handles("popc")
def population_count(op: Op) -> str:
    return op.write(f"__builtin_popcountll({op.read(1)})", "u32")


@handles("clz")
def leading_zeros(op: Op) -> str:
    return op.write(f"{op.bits - 1} - highest_bit({op.read(1)})", "u32")


@handles("bfind", "shiftamt")
def find_highest_bit(op: Op) -> str:
    value = op.read(1)
    position = f"int position = highest_bit({value} < 0 ? ~{value} : {value});"
    as_shift = f"position < 0 ? -1 : {op.bits - 1} - position"
    return position + op.write(as_shift if op.flags else "position", "u32")


@handles("brev")
def reverse_bits(op: Op) -> str:
    return op.write(f"reverse_bits({op.read(1)}) >> {64 - op.bits}")


@handles("bfe")
def extract_field(op: Op) -> str:
    start, length = op.read(2, "u8"), op.read(3, "u8")
    return op.write(f"extract_field({op.read(1)}, {start}, {length}, {int(op.is_signed)})")


@handles("bfi")
def insert_field(op: Op) -> str:
    return op.write(f"insert_field({op.read(1)}, {op.read(2)}, {op.read(3, 'u8')}, {op.read(4, 'u8')})")


@handles("prmt lop3")
def permute_or_look_up(op: Op) -> str:
    function = "permute_bytes" if op.name == "prmt" else "look_up_bits"
    return op.write(f"{function}({', '.join(map(op.read, range(1, len(op.operands))))})")


@handles("selp")
def select(op: Op) -> str:
    return op.write(f"{op.read(3, 'pred')} ? {op.operands[1]} : {op.operands[2]}", f"b{op.bits}")


@handles("setp set", "eq ne lt le gt ge lo ls hi hs equ neu ltu leu gtu geu num nan and or xor")
def compare(op: Op) -> str:
    a, b, relation = op.read(1), op.read(2), op.flags[0]
    unordered = f"__builtin_isunordered({a}, {b})"
    if relation in ("nan", "num"):
        holds = unordered if relation == "nan" else f"!{unordered}"
    elif relation.endswith("u"):
        holds = f"{unordered} || {a} {COMPARISONS[relation[:2]]} {b}"
    elif relation == "ne" and op.is_float:
        holds = f"{a} < {b} || {a} > {b}"
    else:
        holds = f"{a} {(COMPARISONS | UNSIGNED_COMPARISONS)[relation]} {b}"

    combine = f" {OPERATORS[op.flags[1]]} other" if len(op.flags) > 1 else ""
    code = f"int holds = {holds};" + (f"int other = {op.read(3, 'pred')};" if combine else "")
    if op.name == "set":
        return code + op.write(f"(holds{combine}) ? {1 if op.types[0][0] == 'f' else -1} : 0", op.types[0])
    return code + op.write_pair(f"holds{combine}", f"(!holds){combine}", "pred")


@handles("mov")
def move(op: Op) -> str:
    target, source = op.operands
    if isinstance(target, tuple):
        step = op.bits // len(target)
        parts = (write(register, f"whole >> {i * step}", f"b{step}") for i, register in enumerate(target))
        return f"u64 whole = {source};" + "".join(parts)
    if isinstance(source, tuple):
        step = op.bits // len(source)
        return op.write(" | ".join(f"(u64){read(part, f'b{step}')} << {i * step}" for i, part in enumerate(source)))
    return f"{target} = {source};"


@handles("cvt", f"{ROUNDING} {' '.join(ROUNDING_TO_INTEGER)} sat")
def convert(op: Op) -> str:
    target = op.types[0]
    whole = op.flag(ROUNDING_TO_INTEGER)
    formula = f"__builtin_{ROUNDING_TO_INTEGER[whole]}({{0}})" if whole else "{0}"
    if target[0] == "f":
        return rounded(op, f"clamp_to_unit({formula})" if "sat" in op.flags else formula, target)

    value = formula.format(op.read(1))
    if op.is_float:
        return op.write(f"float_to_integer({value}, {op.bits}, {width(target)}, {int(target[0] == 's')})", target)
    if "sat" in op.flags:
        return op.write(f"saturate({value}, {width(target)}, {int(target[0] == 's')})", target)
    return op.write(value, target)
