"""Turn a parsed kernel into C.

The kernel is cut into segments at branch targets and wherever a thread waits, and each segment is one C function.
A C compiler's time grows faster than the length of a function, so thousands of small ones build far sooner than one
large one. A suspended thread is then just its registers and the segment to resume at.
"""

import re
from dataclasses import dataclass, field

from . import arithmetic, collective, memory  # noqa: F401 (importing them fills the table of handlers)
from .handlers import Wait, to_c
from .parse import Instruction, Program, UnsupportedPtx

REGISTER = re.compile(r"\b(v\d+)\b( = )?")


@dataclass
class Segment:
    number: int
    lines: list[str] = field(default_factory=list)
    inputs: set[str] = field(default_factory=set)  # registers that it may read before it writes them
    written: set[str] = field(default_factory=set)
    exits: list[tuple["Segment", frozenset[str]]] = field(default_factory=list)  # where to, and what is written by then

    def add(self, code: str, guard: str | None = None) -> None:
        if guard:
            code = f"if ({guard} & 1) {{ {code} }}"
        uses = REGISTER.findall(code)
        # A guarded write may leave the old value in place, which is as good as reading it.
        self.inputs |= {name for name, assigned in uses if guard or not assigned} - self.written
        self.written |= {name for name, assigned in uses if assigned}
        self.lines.append(f"    {{ {code} }}")

    def leave_for(self, target: "Segment", suspended: bool = False) -> str:
        """Loops go back through the scheduler, which bounds the C stack and lets it stop a thread that spins."""
        self.exits.append((target, frozenset(self.written)))
        if suspended or target.number <= self.number:
            return f"t->resume = segment_{target.number}; return;"
        return f"segment_{target.number}(t); return;"


def translate(program: Program) -> str:
    try:
        segments = cut_into_segments(program.instructions)
    except UnsupportedPtx as error:
        raise UnsupportedPtx(f"{program.name}: {error}") from None

    # Only a register that crosses from one segment to another needs a place in the thread. Those that may be read
    # before any write come first, so that starting a thread poisons a few words and not thousands.
    unset = read_before_written(segments)
    saved = set().union(*(segment.inputs for segment in segments))
    lines = ['#include "runtime.h"']
    lines += [f"#define {name} (t->registers[{i}])" for i, name in enumerate(sorted(unset) + sorted(saved - unset))]
    lines += [f"SEGMENT segment_{segment.number}(Thread *t);" for segment in segments]
    for segment in segments:
        temporaries = ", ".join(["discarded", *sorted(segment.written - saved)])
        lines += [f"SEGMENT segment_{segment.number}(Thread *t) {{", f"    u64 {temporaries};", *segment.lines, "}"]
    lines.append(f"const Kernel kernel = {{segment_0, {len(saved)}, {len(unset)}, {len(program.instructions)}}};")
    return "\n".join(lines) + "\n"


def targets_of(instruction: Instruction) -> tuple[str, ...]:
    if instruction.name == "brx":
        return instruction.operands[1]
    return instruction.operands if instruction.name == "bra" else ()


def cut_into_segments(instructions: list[Instruction]) -> list[Segment]:
    targets = {label for instruction in instructions for label in targets_of(instruction)}
    segments, labelled, steps = [Segment(0)], {}, []
    for site, instruction in enumerate(instructions):
        code = None if instruction.name in ("label", "bra", "brx", "exit") else to_c(instruction, site)
        is_target = instruction.name == "label" and instruction.operands[0] in targets
        steps.append((segments[-1], code))
        if is_target or isinstance(code, Wait):
            segments.append(Segment(len(segments)))
        if is_target and labelled.setdefault(instruction.operands[0], segments[-1]) is not segments[-1]:
            raise UnsupportedPtx(f"label {instruction.operands[0]} is defined twice")

    n_uncounted, reachable = 0, True
    for site, (instruction, (segment, code)) in enumerate(zip(instructions, steps, strict=True)):
        n_uncounted += instruction.name != "label"
        if n_uncounted and not isinstance(code, str):  # the end of a straight run of instructions
            segment.lines.append(f"    COUNT_INSTRUCTIONS({site}, {n_uncounted});")
            n_uncounted = 0

        if instruction.name == "label":
            if instruction.operands[0] in targets:
                if reachable:
                    segment.add(segment.leave_for(segments[segment.number + 1]))
                reachable = True
        elif isinstance(code, Wait):
            following = segments[segment.number + 1]
            segment.add(code.arrive + segment.leave_for(following, suspended=True))
            following.add(code.resume)
        elif code is None:
            segment.add(jump(instruction, site, segment, labelled), instruction.guard)
            reachable = reachable and instruction.guard is not None
        else:
            segment.add(code, instruction.guard)
    return segments


def jump(instruction: Instruction, site: int, segment: Segment, labelled: dict[str, Segment]) -> str:
    jumps = [segment.leave_for(labelled[label]) for label in targets_of(instruction)]
    if instruction.name == "exit":
        return "exit_thread(t); return;"
    if instruction.name == "bra":
        return jumps[0]
    cases = " ".join(f"case {i}: {code}" for i, code in enumerate(jumps))
    return f'switch ((u32){instruction.operands[0]}) {{ {cases} }} fail(t, {site}, "branch index out of range");'


def read_before_written(segments: list[Segment]) -> set[str]:
    """The registers that are live when a thread starts."""
    live = [set(segment.inputs) for segment in segments]
    changed = True
    while changed:
        changed = False
        for segment in reversed(segments):
            n_before = len(live[segment.number])
            for target, written in segment.exits:
                live[segment.number] |= live[target.number] - written
            changed |= len(live[segment.number]) != n_before
    return live[0]
