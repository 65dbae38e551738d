"""Handlers for loads, stores and atomics. Every access goes through a bounds check in runtime.c."""

from .handlers import Op, handles, write

SPACES = {"global": "global", "const": "global", "shared": "shared", "local": "local", "param": "local"}
WINDOWS = {"global": "0", "shared": "SHARED_WINDOW", "local": "LOCAL_WINDOW"}
VECTORS = "v2 v4 v8"
# One thread runs at a time and there is no cache, so these change nothing.
ORDERING = "weak volatile relaxed acquire release acq_rel sc cta gpu gl sys nc ca cg cs lu cv wb wt L1 L2"
ACCESS = f"{' '.join(SPACES)} {ORDERING}"

ATOMIC_UPDATES = {
    "add": "old + {0}",
    "min": "MIN(old, {0})",
    "max": "MAX(old, {0})",
    "and": "old & {0}",
    "or": "old | {0}",
    "xor": "old ^ {0}",
    "inc": "old >= {0} ? 0 : old + 1",
    "dec": "old == 0 || old > {0} ? {0} : old - 1",
    "exch": "{0}",
    "cas": "old == {0} ? {1} : old",
}


def pointer(op: Op, index: int, type_: str, n_values: int = 1) -> str:
    """Declare `p`, the checked host address of operand `index`."""
    base, offset = op.operands[index]
    if base.startswith("parameter("):
        return f"{type_} *p = (void *)({base} + {offset});"
    space = SPACES.get(op.flag(SPACES), "generic")
    return f"{type_} *p = {space}_at(t, {base} + {offset}LL, {n_values * op.bits // 8}, {op.site});"


def as_vector(operand: str | tuple[str, ...]) -> tuple[str, ...]:
    return (operand,) if isinstance(operand, str) else operand


@handles("ld ldu", f"{ACCESS} {VECTORS}")
def load(op: Op) -> str:
    type_ = op.type.replace("f", "b")
    targets = as_vector(op.operands[0])
    return pointer(op, 1, type_, len(targets)) + "".join(write(x, f"p[{i}]", type_) for i, x in enumerate(targets))


@handles("st", f"{ACCESS} {VECTORS}")
def store(op: Op) -> str:
    values = as_vector(op.operands[1])
    return pointer(op, 0, f"b{op.bits}", len(values)) + "".join(f"p[{i}] = {x};" for i, x in enumerate(values))


@handles("atom red", f"{ACCESS} {' '.join(ATOMIC_UPDATES)}")
def atomic(op: Op) -> str:
    address = 1 if op.name == "atom" else 0
    update = ATOMIC_UPDATES[op.flag(ATOMIC_UPDATES)].format(*map(op.read, range(address + 1, len(op.operands))))
    code = pointer(op, address, op.type) + f"COUNT_ATOMIC(p); {op.type} old = *p; *p = {update};"
    return code + (op.write("old") if op.name == "atom" else "")


@handles("cvta", "to global const shared local")
def convert_address(op: Op) -> str:
    return op.write(f"{op.read(1)} {'-' if 'to' in op.flags else '+'} {WINDOWS[SPACES[op.flag(SPACES)]]}")


@handles("membar fence prefetch nanosleep", ACCESS)
def no_effect(op: Op) -> str:
    return ""
