"""From Python functions to cubins on disk, through numba-cuda-mlir. Nothing here needs a GPU."""

import dis
import importlib
import tempfile
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple, cast

import joblib
import numba_cuda_mlir
import numpy as np
from numba_cuda_mlir.cuda import libdevice
from tqdm.auto import tqdm

from ..objectives import Objective
from ..objectives.squared_error import SquaredError
from ..rules import METHODS, RULES, primitives
from ..toolchain import cache as files
from ..toolchain.sources import fingerprint
from .mlir_compat import compile_kernel, device_function, from_dtype, nvvm_is_available, toolkit_version, types

# A kernel's parameter: a pointer's dtype, a scalar's Python type, or a bundle's class followed by its fields' kinds.
Kind = Any

# Each process must import the compiler and type the shared functions again, which fewer than this do not win back.
FEWEST_PROCESSES = 4

_DEVICE_FUNCTIONS: set[Callable[..., Any]] = set()
_lock = threading.Lock()
# The files that the cache would not take, by name.
_uncached: dict[str, Path] = {}


def device[Function: Callable[..., Any]](function: Function) -> Function:
    """Let kernels call `function`."""
    _DEVICE_FUNCTIONS.add(function)
    return function


def _product(a: Any, b: Any) -> Any:
    # An explicitly rounded product is the one form that neither NVVM nor ptxas may fuse with a sum.
    if isinstance(a, np.float32):
        return libdevice.fmul_rn(a, b)
    return libdevice.dmul_rn(a, b)


def _float_bits(value: Any) -> Any:
    if isinstance(value, np.float32):
        return libdevice.float_as_int(value)
    return libdevice.double_as_longlong(value)


_PRIMITIVES: dict[Any, Any] = {
    primitives.product: _product,
    primitives.float_bits: _float_bits,
    primitives.choose: primitives.choose,
    primitives.to_float32: lambda value: np.float32(np.int32(value)),
    primitives.to_float64: primitives.to_float64,
    primitives.to_int64: primitives.to_int64,
    primitives.float32_from_bits: lambda bits: libdevice.int_as_float(np.int32(bits)),
    primitives.float64_from_bits: lambda bits: libdevice.longlong_as_double(np.int64(bits)),
    primitives.bit_length: lambda value: 64 - np.int64(libdevice.clzll(np.int64(value))),
}


class Variant(NamedTuple):
    """What a kernel is specialised on, beside the types of its arguments."""

    objective: type | None = None
    plain: bool = False  # the value of the global PLAIN, in any function that reads it


def _is_compiled(value: Any) -> bool:
    return isinstance(value, FunctionType) and any(
        value in kind for kind in (_PRIMITIVES, METHODS, RULES, _DEVICE_FUNCTIONS)
    )


@cache
def _globals_of(function: Any) -> dict[str, Any]:
    names = {step.argval for step in dis.get_instructions(function) if step.opname == "LOAD_GLOBAL"}
    return {name: function.__globals__[name] for name in names & function.__globals__.keys()}


@cache
def _has_variants(function: Any) -> bool:
    used = _globals_of(function)
    return function in METHODS or "PLAIN" in used or any(map(_has_variants, filter(_is_compiled, used.values())))


@cache
def _device_function(function: Callable[..., Any], variant: Variant) -> Any:
    if function in METHODS:
        # A kernel holds the code for both tasks, so a classifier must lend some body to the branch that it never takes.
        function = getattr(variant.objective, METHODS[function], None) or getattr(SquaredError, METHODS[function])
    elif variant != Variant() and not _has_variants(function):
        return _device_function(function, Variant())
    twin = _rebound(_PRIMITIVES.get(function, function), variant)
    # The compiler names symbols after functions, and ours repeat between modules.
    twin.__qualname__ = f"{function.__module__.removeprefix('gpuforest_kernels.')}.{function.__name__}"
    return device_function(twin)


def _rebound(function: Any, variant: Variant) -> Any:
    """A copy of `function` whose globals name device functions in place of rules and other plain Python functions.

    The compiler's own `register_jitable` rebuilds a function at every call site, down to a cubin. For nested rules that
    takes minutes a kernel. A device function is compiled once.
    """

    def translated(value: Any) -> Any:
        if isinstance(value, ModuleType) and value.__name__.startswith("gpuforest_kernels."):
            names, twin = vars(value).keys() & function.__code__.co_names, ModuleType(value.__name__)
            vars(twin).update({name: translated(vars(value)[name]) for name in names})
            return twin
        return _device_function(value, variant) if _is_compiled(value) else value

    used = {name: translated(value) for name, value in _globals_of(function).items()}
    return FunctionType(function.__code__, function.__globals__ | used | {"PLAIN": variant.plain}, function.__name__)


def _objective_in(kind: Kind) -> type | None:
    if isinstance(kind, tuple):
        return next(filter(None, map(_objective_in, kind)), None)
    return kind if isinstance(kind, type) and issubclass(kind, Objective) else None


def _compiler_type(kind: Kind) -> Any:
    if isinstance(kind, tuple):
        return types.BaseTuple.from_types(
            [_compiler_type(field) for field in kind[1:]], None if kind[0] is tuple else kind[0]
        )
    if isinstance(kind, np.dtype):
        return types.CPointer(from_dtype(kind))
    return {bool: types.boolean, int: types.int64, float: types.float64}.get(kind, types.boolean)


@cache
def problem() -> str | None:
    """Why kernels cannot be built, or None if they can."""
    try:
        toolkit_version()
    except Exception as error:  # each version of the bindings raises its own kind
        return f"CUDA's NVRTC library did not load ({error})"
    return None if nvvm_is_available() else "CUDA's NVVM library did not load"


class Build(NamedTuple):
    """A kernel, by a name that another process can import, and all else that its cubin depends on."""

    module: str
    name: str
    bounds: tuple[int, int]  # the most threads of a block, and the blocks that must fit a multiprocessor
    kinds: tuple[Kind, ...]
    plain: bool
    capability: str  # such as "90"

    def file_name(self, suffix: str) -> str:
        versions = fingerprint(self.module), numba_cuda_mlir.__version__, toolkit_version()
        return f"{self.name}-sm_{self.capability}-{files.digest(self, versions)}{suffix}"


def _compile(build: Build) -> tuple[Build, str, bytes]:
    function = getattr(importlib.import_module(build.module), build.name).function
    twin = _rebound(function, Variant(_objective_in(build.kinds), build.plain))
    with files.collection_paused():
        return build, *compile_kernel(twin, tuple(map(_compiler_type, build.kinds)), build.capability, build.bounds)


@cache
def _folder_of_this_process() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="gpuforest-")


def _keep(name: str, content: bytes) -> Path:
    """CuPy loads only from a file, so there must be one even if the cache takes none."""
    if (path := files.store(name, content)) is None:
        (path := Path(_folder_of_this_process().name, name)).write_bytes(content)
        _uncached[name] = path
    return path


def cubins(builds: list[Build], n_processes: int = 1) -> list[Path]:
    """Their files, each with its PTX beside it. Those that the cache lacks are compiled first."""
    with _lock:
        paths = {build: files.find(name := build.file_name(".cubin")) or _uncached.get(name) for build in builds}
        if missing := [build for build in paths if paths[build] is None]:
            files.say_once("compiling kernels for this GPU, once. `python -m gpuforest --compile` builds them all.")
            n_jobs = min(n_processes, len(missing)) if n_processes >= FEWEST_PROCESSES else 1
            with joblib.parallel_config("loky", idle_worker_timeout=1):
                results = joblib.Parallel(n_jobs, return_as="generator_unordered")
                done = results(map(joblib.delayed(_compile), missing))
                for build, ptx, cubin in tqdm(
                    done, "Compiling", len(missing), leave=False, disable=None, unit="kernel"
                ):
                    _keep(build.file_name(".ptx"), ptx.encode())
                    paths[build] = _keep(build.file_name(".cubin"), cubin)
        return [cast(Path, paths[build]) for build in builds]
