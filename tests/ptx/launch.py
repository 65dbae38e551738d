"""Launch a kernel's PTX on NumPy arrays, with a GPU's limits."""

import ctypes
import re
from dataclasses import dataclass

import numpy as np
from numpy.lib.array_utils import byte_bounds

from .build import build_library
from .parse import Declaration, UnsupportedPtx, parse
from .translate import translate

ORDERS = ("forward", "reverse", "shuffle")
MAX_BLOCK_SIZE = 1024
MAX_GRID = (2**31 - 1, 65535)
MAX_SHARED_BYTES = 48 * 1024
MAX_PARAMETER_BYTES = 4096
ERROR_CODE = "__numba_cuda_mlir_error_code"


class KernelFault(RuntimeError):
    """A kernel did something that crashes, hangs or is undefined on a GPU."""


class LaunchError(ValueError):
    """A launch that a GPU would refuse, or whose arguments do not fit the kernel's parameters."""


@dataclass
class Counts:
    """What a kernel's launches cost.

    Lanes are taken to reconverge as well as they could: between two waits, their k-th visits to an instruction are one
    warp instruction. That flatters a branch inside a loop which different lanes take on different iterations.
    Instructions are PTX's, not the machine's, and `sectors` adds up the distinct 32-byte sectors of each warp
    instruction, as if there were no cache.
    """

    launches: int = 0
    warp_instructions: int = 0
    thread_instructions: int = 0
    sectors: int = 0
    global_atomics: int = 0
    shared_atomics: int = 0

    @property
    def active_share(self) -> float:
        return self.thread_instructions / (32 * self.warp_instructions) if self.warp_instructions else 0.0

    @property
    def atomics(self) -> int:
        return self.global_atomics + self.shared_atomics


COUNTED_IN_C = ("warp_instructions", "thread_instructions", "sectors", "global_atomics", "shared_atomics")


class Request(ctypes.Structure):
    """`Launch` in runtime.h."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("parameters", "ranges", "variables", "counts")),
        *((name, ctypes.c_uint64) for name in ("n_ranges", "n_variables", "shared_bytes", "dynamic_shared_bytes")),
        *((name, ctypes.c_uint64) for name in ("local_bytes", "grid_x", "grid_y", "block_size", "order", "seed")),
        ("max_turns", ctypes.c_uint64),
        ("fault_site", ctypes.c_int64),
        ("fault", ctypes.c_char * 256),
    )


class Kernel:
    """One kernel of a PTX module: the one called `name`, or the only one."""

    # A block that has waited or looped this often is taken to be stuck. It takes tens of seconds to get there.
    max_turns = 2**31

    def __init__(self, ptx: str, name: str | None = None):
        self.program = parse(ptx, name)
        self.name = self.program.name
        if any(parameter.n_bytes > 8 for parameter in self.program.parameters):
            raise UnsupportedPtx(f"{self.name} takes a structure by value")
        self.static_shared_bytes = sum(each.n_bytes for each in self.program.variables if each.space == "shared")
        self._source = translate(self.program)
        self._module_data = {each.name: initial_contents(each) for each in self.program.module_data}
        self._libraries: dict[bool, ctypes.PyDLL] = {}

    def launch(self, grid, block, arguments, shared_bytes=0, *, order="forward", seed=0, counts=None) -> None:
        """Run to the end. Each argument is a NumPy scalar, or an array, which stands for its address.

        The kernel may touch only those arrays. With `counts`, a slower build runs and adds its figures to them.
        """
        grid_x, grid_y, block_size = self._check_limits(grid, block, shared_bytes)
        parameters = self._pack(arguments)
        arrays = {id(each): each for each in (*self._module_data.values(), *arguments) if isinstance(each, np.ndarray)}
        bounds = [byte_bounds(array) for array in arrays.values() if array.size]
        ranges = np.array([(low, high - low) for low, high in bounds], np.uint64)
        variables, all_shared_bytes, local_bytes = lay_out(self.program.variables, shared_bytes)
        totals = np.zeros(len(COUNTED_IN_C), np.uint64)
        request = Request(
            parameters=parameters.ctypes.data,
            ranges=ranges.ctypes.data,
            variables=variables.ctypes.data,
            counts=None if counts is None else totals.ctypes.data,
            n_ranges=len(ranges),
            n_variables=len(variables),
            shared_bytes=all_shared_bytes,
            dynamic_shared_bytes=shared_bytes,
            local_bytes=local_bytes,
            grid_x=grid_x,
            grid_y=grid_y,
            block_size=block_size,
            order=ORDERS.index(order),
            seed=seed,
            max_turns=self.max_turns,
            fault_site=-1,
        )
        self._library(counting=counts is not None).run_grid(ctypes.byref(request))
        self._raise_any_fault(request)
        if counts is not None:
            counts.launches += 1
            for name, total in zip(COUNTED_IN_C, totals.tolist(), strict=True):
                setattr(counts, name, getattr(counts, name) + total)

    def _library(self, counting: bool) -> ctypes.PyDLL:
        if counting not in self._libraries:
            # PyDLL keeps the interpreter lock during a call, which guards the runtime's global state.
            self._libraries[counting] = ctypes.PyDLL(str(build_library(self._source, counting)))
            self._libraries[counting].run_grid.restype = None
        return self._libraries[counting]

    def _check_limits(self, grid: tuple[int, ...], block: tuple[int, ...], shared_bytes: int) -> tuple[int, int, int]:
        if not all(isinstance(shape, tuple) and 1 <= len(shape) <= 3 for shape in (grid, block)):
            raise TypeError(f"{self.name}: grid and block must be tuples of one to three integers")
        grid_x, grid_y, grid_z = (*grid, 1, 1)[:3]
        block_size, block_y, block_z = (*block, 1, 1)[:3]
        parameter_bytes = 0
        for parameter in self.program.parameters:
            parameter_bytes = round_up(parameter_bytes, parameter.n_bytes) + parameter.n_bytes
        for what, value, lowest, highest in [
            ("grid x", grid_x, 1, MAX_GRID[0]),
            ("grid y", grid_y, 1, MAX_GRID[1]),
            ("block size", block_size, 1, min(MAX_BLOCK_SIZE, self.program.max_block_size)),
            ("dynamic shared memory", shared_bytes, 0, MAX_SHARED_BYTES - self.static_shared_bytes),
            ("parameter bytes", parameter_bytes, 0, MAX_PARAMETER_BYTES),
        ]:
            if not lowest <= value <= highest:
                raise LaunchError(f"{self.name}: {what} is {value}, outside {lowest} to {highest}")
        if (grid_z, block_y, block_z) != (1, 1, 1) or int(grid_x) * int(grid_y) >= 2**32:
            raise LaunchError(f"{self.name}: the runner takes 1-D blocks, in a 1-D or 2-D grid of fewer than 2**32")
        return grid_x, grid_y, block_size

    def _pack(self, arguments) -> np.ndarray:
        """One 64-bit word for each parameter."""
        parameters = self.program.parameters
        if len(arguments) != len(parameters):
            raise LaunchError(f"{self.name} takes {len(parameters)} arguments, not {len(arguments)}")
        words = []
        for i, (argument, parameter) in enumerate(zip(arguments, parameters, strict=True)):
            if not isinstance(argument, np.ndarray | np.generic):
                raise TypeError(f"{self.name}: argument {i} is a {type(argument).__name__}, which has no fixed width")
            value = np.uint64(argument.ctypes.data) if isinstance(argument, np.ndarray) else argument
            # Type b says nothing of the kind, and a half float travels as a 16-bit integer.
            kind_is_known = parameter.type[0] != "b" and parameter.n_bytes > 2
            wrong_kind = kind_is_known and (parameter.type[0] == "f") != (value.dtype.kind == "f")
            if value.itemsize != parameter.n_bytes or wrong_kind:
                raise LaunchError(f"{self.name}: argument {i} is {value.dtype}, but the parameter is {parameter.type}")
            words.append(value.tobytes().ljust(8, b"\0"))
        return np.frombuffer(b"".join(words), np.uint64)

    def _raise_any_fault(self, request: Request) -> None:
        error_code = 0
        if ERROR_CODE in self._module_data:
            error_code = int(self._module_data[ERROR_CODE].view(np.uint32)[0])
            self._module_data[ERROR_CODE][:] = 0
        if request.fault:
            message = re.sub(r"at site (\d+)", lambda found: self._describe(int(found[1])), request.fault.decode())
            place = f", {self._describe(request.fault_site)}" if request.fault_site >= 0 else ""
            raise KernelFault(f"{self.name}: {message}{place}")
        if error_code:
            raise KernelFault(f"{self.name}: the kernel raised an exception, with error code {error_code}")

    def _describe(self, site: int) -> str:
        return f"at `{self.program.instructions[site].text}`"


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def initial_contents(variable: Declaration) -> np.ndarray:
    return np.frombuffer(variable.initial.ljust(max(variable.n_bytes, 1), b"\0"), np.uint8).copy()


def lay_out(variables: list[Declaration], dynamic_bytes: int) -> tuple[np.ndarray, int, int]:
    """A row of `Variable` in runtime.h for each, then the bytes of shared and of local memory that they take."""
    used = {True: round_up(dynamic_bytes, 16), False: 0}
    rows = []
    for variable in variables:
        is_shared = variable.space == "shared"
        # Every dynamic shared array is the same memory.
        rows.append((is_shared, used[is_shared], variable.n_bytes) if variable.n_bytes else (True, 0, dynamic_bytes))
        used[is_shared] += round_up(variable.n_bytes, 16)
    return np.array(rows, np.uint64), used[True], used[False]
