"""Handlers for instructions at which a thread waits for others: barriers and warp operations."""

from .handlers import Op, Wait, handles
from .parse import UnsupportedPtx

REDUCTIONS = {"add": "{} + {}", "min": "MIN({}, {})", "max": "MAX({}, {})"}
REDUCTIONS |= {"and": "{} & {}", "or": "{} | {}", "xor": "{} ^ {}"}


def meet(op: Op, offered: str) -> str:
    """Wait for the lanes that the last operand names, showing them a value."""
    return f"wait_for_lanes(t, {op.read(-1, 'u32')}, {offered}, {op.site}, {op.site});"


@handles("bar barrier", "cta sync aligned warp red popc and or")
def barrier(op: Op) -> Wait:
    if "warp" in op.flags:
        return Wait(f"wait_for_lanes(t, {op.read(0, 'u32')}, 0, ANY_SYNCWARP, {op.site});")
    if len(op.operands) != (3 if "red" in op.flags else 1):
        raise UnsupportedPtx("the runner has no barrier for part of a block")
    if "red" not in op.flags:
        return Wait(f"wait_for_block(t, 0, {op.site});")
    results = {"popc": "barrier.n_true", "or": "barrier.n_true > 0", "and": "barrier.n_true == barrier.n_threads"}
    return Wait(f"wait_for_block(t, {op.read(2, 'pred')}, {op.site});", op.write(results[op.flag(results)]))


@handles("shfl", "sync up down bfly idx")
def shuffle(op: Op) -> Wait:
    mode = op.flag(("up", "down", "bfly", "idx"))
    source = f"int source = source_{mode}(t->lane, {op.read(2)} & 31, {op.read(3)});"
    value = "shown_by(t, source < 0 ? t->lane : source)"
    return Wait(meet(op, op.read(1)), source + op.write_pair(value, "source >= 0", "b32"))


@handles("vote", "sync ballot any all uni")
def vote(op: Op) -> Wait:
    results = {"ballot": "yes", "any": "yes != 0", "all": "yes == peers(t)", "uni": "yes == 0 || yes == peers(t)"}
    return Wait(meet(op, op.read(1, "pred")), "u32 yes = ballot(t);" + op.write(results[op.flag(results)]))


@handles("match", "sync any all")
def match(op: Op) -> Wait:
    if "any" in op.flags:
        return Wait(meet(op, op.read(1)), op.write("matching_lanes(t)", "b32"))
    result = op.write_pair("same ? peers(t) : 0", "same", "b32")
    return Wait(meet(op, op.read(1)), "int same = matching_lanes(t) == peers(t);" + result)


@handles("redux", f"sync {' '.join(REDUCTIONS)}")
def reduce(op: Op) -> Wait:
    step = REDUCTIONS[op.flag(REDUCTIONS)].format("total", f"({op.type})shown_by(t, lane)")
    if op.is_float:
        raise UnsupportedPtx("the runner has no warp reduction of floats")
    others = f"FOR_EACH_LANE(lane, peers(t) & ~(1u << t->lane)) total = {step};"
    return Wait(meet(op, op.read(1)), f"{op.type} total = shown_by(t, t->lane); {others}" + op.write("total"))


@handles("activemask")
def active_mask(op: Op) -> Wait:
    return Wait(f"wait_for_convergence(t, {op.site});", op.write("t->warp->released"))


@handles("trap")
def trap(op: Op) -> str:
    return f'fail(t, {op.site}, "trap");'
