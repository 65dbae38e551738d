"""Read one kernel out of a PTX module, as a flat list of instructions with every name resolved.

Calls are inlined, so nothing after this step knows about functions or scopes. A resolved value is a C expression for
its raw bits: register number 12 is `v12`, a constant is `7ULL`.
"""

import itertools
import math
import re
from collections import ChainMap
from dataclasses import dataclass, field
from typing import NamedTuple

# Shared and local variable number n starts at address (n + 1) << 20. The gaps make an index that runs off one
# variable a fault, not a silent write to its neighbour.
VARIABLE_SHIFT = 20

SPECIAL_VALUES = {
    "%tid.x": "t->index",
    "%ntid.x": "launch.block_size",
    "%ctaid.x": "block_x",
    "%ctaid.y": "block_y",
    "%nctaid.x": "launch.grid_x",
    "%nctaid.y": "launch.grid_y",
    **dict.fromkeys(["%tid.y", "%tid.z", "%ctaid.z"], "0"),
    **dict.fromkeys(["%ntid.y", "%ntid.z", "%nctaid.z"], "1"),
    "%laneid": "t->lane",
    "%warpid": "(t->index / 32)",
    "%lanemask_eq": "(1u << t->lane)",
    "%lanemask_lt": "((1u << t->lane) - 1)",
    "%lanemask_le": "((2u << t->lane) - 1)",
    "%lanemask_gt": "(~1u << t->lane)",
    "%lanemask_ge": "(~0u << t->lane)",
    "%dynamic_smem_size": "launch.dynamic_shared_bytes",
    "WARP_SZ": "32",
    "_": "discarded",
}

# These suspend the thread or expand to many instructions, so a guard on them becomes a branch around them.
BRANCHED_AROUND = {"call", "bar", "barrier", "shfl", "vote", "match", "redux", "activemask"}

COMMENT_OR_DEBUG_LINE = re.compile(r"//[^\n]*|/\*.*?\*/|^\s*\.(?:loc|file)\s[^\n]*|\0", re.S | re.M)
FUNCTION_HEAD = re.compile(r"\.(entry|func)\s*(?:\(([^)]*)\))?\s*([\w$]+)\s*(?:\(([^)]*)\))?([^{;]*)\{")
MODULE_VARIABLE = re.compile(r"^(?:\.(?:visible|extern|common|weak)\s+)*(\.(?:global|const|shared)\s[^;]*);", re.M)
DECLARATION = re.compile(r"\.([bsuf]\d+)\s+(?:\.\w+\s+|\d+\s+)*([\w$%]+)\s*(?:\[(\d*)\])?\s*(?:=(.*))?", re.S)
BODY_ITEM = re.compile(r"\s*([{}]|[\w$]+:(?!:)(?!\s*\.branchtargets)|[^;]+;)")
OPERAND = re.compile(r"\{[^}]*\}|[^,\s][^,]*")


class UnsupportedPtx(NotImplementedError):
    """The PTX uses something that the runner cannot reproduce exactly."""


class Address(NamedTuple):
    base: str
    offset: int


class Instruction(NamedTuple):
    name: str  # "label" marks a branch target
    modifiers: tuple[str, ...] = ()
    operands: tuple[str | tuple[str, ...] | Address, ...] = ()  # a tuple is `{a, b}` or `p|q`
    guard: str | None = None
    text: str = ""


class Declaration(NamedTuple):
    space: str
    name: str
    type: str
    n_bytes: int  # 0 for dynamic shared memory
    initial: bytes


@dataclass
class Program:
    name: str
    parameters: list[Declaration]
    max_block_size: int
    instructions: list[Instruction] = field(default_factory=list)
    variables: list[Declaration] = field(default_factory=list)  # shared and local
    module_data: list[Declaration] = field(default_factory=list)  # global and const


class Function(NamedTuple):
    is_kernel: bool
    results: list[Declaration]
    parameters: list[Declaration]
    directives: str
    body: list[str]


def parse(ptx: str, name: str | None = None) -> Program:
    """The kernel called `name`, or the module's only kernel."""
    ptx = COMMENT_OR_DEBUG_LINE.sub("", ptx)
    functions = {head[3]: read_function(head) for head in FUNCTION_HEAD.finditer(ptx)}
    kernels = [key for key, function in functions.items() if function.is_kernel]
    if name is None and len(kernels) == 1:
        name = kernels[0]
    if name not in kernels:
        raise LookupError(f"no kernel named {name} among {kernels}")

    kernel = functions[name]
    limit = re.search(r"\.(?:max|req)ntid\s+([\d, ]+)", kernel.directives)
    program = Program(name, kernel.parameters, math.prod(map(int, limit[1].split(","))) if limit else 1024)
    names = {variable.name: variable for variable in map(read_declaration, MODULE_VARIABLE.findall(ptx))}
    flattener = Flattener(program, functions, names)
    flattener.inline(name, {parameter.name: f"parameter({i})" for i, parameter in enumerate(kernel.parameters)})
    program.instructions.append(Instruction("exit", text="ret"))
    return program


def read_function(head: re.Match) -> Function:
    body, depth, position = [], 1, head.end()
    while depth:
        item = BODY_ITEM.match(head.string, position)
        position = item.end()
        depth += (item[1] == "{") - (item[1] == "}")
        body.append(" ".join(item[1].rstrip(";").split()))
    results, parameters = (
        [read_declaration(text.strip()) for text in (group or "").split(",") if text.strip()]
        for group in (head[2], head[4])
    )
    return Function(head[1] == "entry", results, parameters, head[5], body[:-1])


def read_declaration(text: str) -> Declaration:
    """Read, for example, `.const .align 4 .b8 table[20] = {0, 1}`."""
    type_, name, length, values = DECLARATION.search(text).groups()
    width = int(type_[1:]) // 8
    initial = b"".join(
        read_number(value.strip()).to_bytes(8, "little")[:width]
        for value in (values.strip(" {}\n").split(",") if values else [])
    )
    n_bytes = width if length is None else width * int(length or 0) or len(initial)
    return Declaration(text.split()[0][1:], name, type_, n_bytes, initial)


def read_number(text: str) -> int:
    """The 64 raw bits of an integer, or of a float written as `0f` or `0d` and hexadecimal digits."""
    try:
        return int(text[2:], 16) if text[:2].lower() in ("0f", "0d") else int(text.rstrip("U"), 0) % 2**64
    except ValueError:
        raise UnsupportedPtx(f"unknown name or number `{text}`") from None


class Flattener:
    """Appends a function's instructions to a program, giving each register and label a name of its own."""

    def __init__(self, program: Program, functions: dict[str, Function], module_names: dict[str, Declaration]):
        self.program = program
        self.functions = functions
        self.module_names = module_names
        self.unique = itertools.count()
        self.call_stack: list[str] = []

    def inline(self, name: str, arguments: dict[str, str]) -> None:
        if name in self.call_stack or name not in self.functions:
            raise UnsupportedPtx(f"{self.program.name} calls {name}, which is recursive or has no body")
        self.call_stack.append(name)
        prefix = f"{next(self.unique)}:"
        scope = ChainMap({}, arguments, self.module_names)
        for text in self.functions[name].body:
            if text == "{":
                scope = scope.new_child()
            elif text == "}":
                scope = scope.parents
            elif text.endswith(":"):
                self.add_label(prefix + text[:-1])
            elif ".branchtargets" in text:
                table, targets = text.split(".branchtargets")
                scope[table.strip(": ")] = tuple(prefix + target.strip() for target in targets.split(","))
            elif text.startswith("."):
                self.declare(text, scope)
            else:
                self.add_instruction(text, scope, prefix)
        self.add_label(prefix + "return")
        self.call_stack.pop()

    def add_label(self, label: str) -> None:
        self.program.instructions.append(Instruction("label", operands=(label,)))

    def declare(self, text: str, scope: ChainMap) -> None:
        if text.startswith(".reg"):
            for name, count in re.findall(r"(?<![.\w])([%\w$]+)(?:<(\d+)>)?", text):
                for register in [f"{name}{i}" for i in range(int(count))] if count else [name]:
                    scope[register] = f"v{next(self.unique)}"
        elif not text.startswith(".pragma"):
            variable = read_declaration(text)
            scope[variable.name] = self.place(variable)

    def place(self, variable: Declaration) -> str:
        """Give a variable its address. The arguments of calls live in local memory."""
        if variable.space in ("global", "const"):
            self.program.module_data.append(variable)
            return f"module_address({len(self.program.module_data) - 1})"
        self.program.variables.append(variable)
        return f"{len(self.program.variables) << VARIABLE_SHIFT}ULL"

    def add_instruction(self, text: str, scope: ChainMap, prefix: str) -> None:
        guard, opcode, rest = re.fullmatch(r"(?:@(\S+) )?([\w.:]+) ?(.*)", text).groups()
        name, *modifiers = opcode.split(".")
        guard = guard and self.value(guard, scope)
        add = self.program.instructions.append
        if guard and name in BRANCHED_AROUND:
            after = f"{next(self.unique)}:after"
            add(Instruction("bra", (), (after,), f"(~{guard})", text))
            self.add_instruction(f"{opcode} {rest}", scope, prefix)
            self.add_label(after)
        elif name == "call":
            results, callee, arguments = re.fullmatch(r"(?:\((.*?)\) ?, ?)?([^ ,]+)(?: ?, ?(.*))?", rest).groups("")
            function = self.functions.get(callee)
            formal = [variable.name for variable in function.results + function.parameters] if function else []
            actual = [self.value(word, scope) for word in re.findall(r"[\w$%]+", f"{results} {arguments}")]
            self.inline(callee, dict(zip(formal, actual, strict=False)))
        elif name in ("bra", "ret"):
            add(Instruction("bra", (), (prefix + (rest or "return"),), guard, text))
        else:
            operands = tuple(self.operand(word.strip(), scope) for word in OPERAND.findall(rest))
            add(Instruction(name, tuple(modifiers), operands, guard, text))

    def operand(self, text: str, scope: ChainMap) -> str | tuple[str, ...] | Address:
        if text.startswith("["):
            base, _, offset = text[1:-1].partition("+")
            return Address(self.value(base.strip(), scope), int(offset or "0", 0))
        if text.startswith("{") or "|" in text:
            return tuple(self.value(word.strip(), scope) for word in re.split(r"[,|]", text.strip("{}")))
        return self.value(text, scope)

    def value(self, text: str, scope: ChainMap) -> str:
        if text.startswith("!"):
            return f"(~{self.value(text[1:], scope)})"  # only the lowest bit of a predicate is ever read
        if text not in scope:
            return SPECIAL_VALUES.get(text) or f"{read_number(text)}ULL"
        if isinstance(scope[text], Declaration):  # placed on first use: other kernels' variables take no room
            self.module_names[text] = self.place(scope[text])
        return scope[text]
