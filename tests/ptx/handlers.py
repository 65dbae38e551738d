"""The table of instruction handlers, and what a handler uses to turn one instruction into C.

Every register holds 64 raw bits. A read narrows them to the instruction's type, and a write extends its result by the
type's sign, which is just what PTX asks of narrow loads and conversions.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from .parse import Instruction, UnsupportedPtx

TYPE = re.compile(r"[bsu](?:8|16|32|64)|f(?:16|32|64)|pred")


class Wait(NamedTuple):
    """The C for an instruction that suspends its thread."""

    arrive: str
    resume: str = ""


class Op:
    """One instruction as its handler sees it. `site` is its position in the program."""

    def __init__(self, instruction: Instruction, site: int):
        self.name = instruction.name
        self.operands = instruction.operands
        self.site = site
        self.types = [word for word in instruction.modifiers if TYPE.fullmatch(word)]
        # `ld.shared::cta` and `ld.global.L1::evict_last` mean `shared` and `L1` here.
        self.flags = [word.partition("::")[0] for word in instruction.modifiers if word not in self.types]
        self.type = self.types[-1] if self.types else "b32"
        self.bits = width(self.type)
        self.is_float = self.type[0] == "f"
        self.is_signed = self.type[0] == "s"

    def flag(self, choices) -> str | None:
        """The first of this instruction's modifiers that is among `choices`."""
        return next((word for word in self.flags if word in choices), None)

    def read(self, index: int, type_: str | None = None) -> str:
        return read(self.operands[index], type_ or self.type)

    def write(self, expression: str, type_: str | None = None) -> str:
        return write(self.operands[0], expression, type_ or self.type)

    def write_pair(self, first: str, predicate: str, type_: str) -> str:
        """Write a destination of the form `d` or `d|p`."""
        if isinstance(self.operands[0], str):
            return self.write(first, type_)
        return write(self.operands[0][0], first, type_) + write(self.operands[0][1], predicate, "pred")


def width(type_: str) -> int:
    return 1 if type_ == "pred" else int(type_[1:])


def read(value: str, type_: str) -> str:
    if type_ == "pred":
        return f"({value} & 1)"
    return f"to_{type_}({value})" if type_[0] == "f" else f"(({type_}){value})"


def write(register: str, expression: str, type_: str) -> str:
    if type_ == "pred":
        return f"{register} = ({expression}) & 1;"
    return f"{register} = from_{type_}({expression});" if type_[0] == "f" else f"{register} = ({type_})({expression});"


Handler = Callable[[Op], str | Wait]
HANDLERS: dict[str, tuple[Handler, set[str]]] = {}


def handles(names: str, flags: str = "") -> Callable[[Handler], Handler]:
    """Register a handler for some instructions, with the modifiers that it understands."""

    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names.split(), (handler, set(flags.split()))))
        return handler

    return register


def to_c(instruction: Instruction, site: int) -> str | Wait:
    """Refuses unknown modifiers too: `.approx` or `.ftz` computed exactly would hide a difference from the GPU."""
    op = Op(instruction, site)
    handler, known_flags = HANDLERS.get(op.name, (None, set()))
    if handler is None or not known_flags.issuperset(op.flags):
        raise UnsupportedPtx(f"the runner has no exact translation of `{instruction.text}`")
    return handler(op)
