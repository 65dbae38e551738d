"""From Python functions to cubins on disk, through numba-cuda-mlir. Nothing here needs a GPU."""

import dis
import hashlib
import os
import tempfile
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numba_cuda_mlir
import numpy as np
from numba_cuda_mlir.cuda import libdevice

from ..jit.sources import fingerprint
from ..objectives import Objective
from ..objectives.squared_error import SquaredError
from ..rules import METHODS, RULES, Function, primitives
from .mlir_compat import compile_kernel, device_function, from_dtype, nvvm_is_available, toolkit_version, types

# A kernel's parameter: a pointer's dtype, a scalar's Python type, or a bundle's class followed by its fields' kinds.
Kind = Any

_DEVICE_FUNCTIONS: set[Callable[..., Any]] = set()
_lock = threading.Lock()


def device(function: Function) -> Function:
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
def _cache_folder() -> Path:
    base = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(base, "gpuforest")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return Path(tempfile.mkdtemp(prefix="gpuforest-"))
    return folder if os.access(folder, os.W_OK) else Path(tempfile.mkdtemp(prefix="gpuforest-"))


def _write_whole(path: Path, content: bytes) -> None:
    """Another process must never see half a file."""
    partial = path.with_suffix(f".{os.getpid()}.partial")
    partial.write_bytes(content)
    partial.replace(path)


@cache
def problem() -> str | None:
    """Why kernels cannot be built, or None if they can."""
    try:
        toolkit_version()
    except Exception as error:  # each version of the bindings raises its own kind
        return f"CUDA's NVRTC library did not load ({error})"
    return None if nvvm_is_available() else "CUDA's NVVM library did not load"


def build(
    function: Callable[..., Any], kinds: tuple[Kind, ...], capability: str, bounds: tuple[int, int], plain: bool
) -> Path:
    """The cubin of a kernel for a compute capability such as "90". Its PTX lies beside it."""
    versions = fingerprint(function.__module__), numba_cuda_mlir.__version__, toolkit_version()
    identity = repr((kinds, bounds, plain, versions))
    digest = hashlib.sha256(identity.encode()).hexdigest()[:12]
    path = _cache_folder() / f"{function.__name__}-sm_{capability}-{digest}.cubin"
    with _lock:
        if path.exists():
            return path
        twin = _rebound(function, Variant(_objective_in(kinds), plain))
        ptx, cubin = compile_kernel(twin, tuple(map(_compiler_type, kinds)), capability, bounds)
        _write_whole(path.with_suffix(".ptx"), ptx.encode())
        _write_whole(path, cubin)
    return path
