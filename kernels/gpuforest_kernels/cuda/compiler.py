"""From Python functions to cubins on disk, through numba-cuda-mlir. Nothing here needs a GPU."""

import hashlib
import os
import tempfile
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

import numba_cuda_mlir
import numpy as np
from numba_cuda_mlir import compiler, cuda, extending, tools
from numba_cuda_mlir.cuda import libdevice
from numba_cuda_mlir.numba_cuda import types
from numba_cuda_mlir.numba_cuda.np.numpy_support import from_dtype

from ..rules import RULES, Function, primitives
from ..sources import fingerprint

# A kernel's parameter: a pointer's dtype, a scalar's Python type, or a bundle's class followed by its fields' kinds.
Kind = Any

_DEVICE_FUNCTIONS: list[Callable[..., Any]] = []
_registered: set[Callable[..., Any]] = set()
_lock = threading.Lock()


def device(function: Function) -> Function:
    """Let kernels call `function`."""
    _DEVICE_FUNCTIONS.append(function)
    return function


def _by_width(narrow: Callable[..., Any], wide: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *kinds: narrow if all(kind == types.float32 for kind in kinds) else wide


# An explicitly rounded product is the one form that neither NVVM nor ptxas may fuse with a sum.
_product = _by_width(lambda a, b: libdevice.fmul_rn(a, b), lambda a, b: libdevice.dmul_rn(a, b))
_float_bits = _by_width(lambda value: libdevice.float_as_int(value), lambda value: libdevice.double_as_longlong(value))
_PRIMITIVES: dict[Any, Any] = {
    primitives.product: lambda a, b: _product(a, b),
    primitives.float_bits: lambda value: _float_bits(value),
    primitives.choose: lambda condition, a, b: lambda condition, a, b: a if condition else b,
    primitives.to_float32: lambda value: lambda value: np.float32(np.int32(value)),
    primitives.to_float64: lambda value: lambda value: np.float64(value),
    primitives.to_int64: lambda value: lambda value: np.int64(value),
    primitives.float32_from_bits: lambda bits: lambda bits: libdevice.int_as_float(np.int32(bits)),
    primitives.float64_from_bits: lambda bits: lambda bits: libdevice.longlong_as_double(np.int64(bits)),
    primitives.bit_length: lambda value: lambda value: 64 - np.int64(libdevice.clzll(np.int64(value))),
}


def _register_functions() -> None:
    """Left until a kernel must be built, because each registration refreshes the compiler's tables."""
    for function in (*_PRIMITIVES, *RULES, *_DEVICE_FUNCTIONS):
        if function in _registered:
            continue
        _registered.add(function)
        if function in _PRIMITIVES:
            extending.overload(function, strict=False, typing_registry=extending.typing_registry)(_PRIMITIVES[function])
        else:
            extending.register_jitable(typing_registry=extending.typing_registry)(function)


def _compiler_type(kind: Kind) -> Any:
    if isinstance(kind, tuple):
        return types.BaseTuple.from_types([_compiler_type(field) for field in kind[1:]], kind[0])
    if isinstance(kind, np.dtype):
        return types.CPointer(from_dtype(kind))
    return {bool: types.boolean, int: types.int64, float: types.float64}[kind]


@cache
def _cache_folder() -> Path:
    base = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(base, "gpuforest", fingerprint("cuda"))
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


def build(function: Callable[..., Any], kinds: tuple[Kind, ...], capability: str, threads: int) -> Path:
    """The cubin of a kernel for a compute capability such as "90". Its PTX lies beside it."""
    identity = repr((kinds, threads, numba_cuda_mlir.__version__, tools.get_cuda_runtime_version()))
    digest = hashlib.sha256(identity.encode()).hexdigest()[:12]
    path = _cache_folder() / f"{function.__name__}-sm_{capability}-{digest}.cubin"
    with _lock:
        if path.exists():
            return path
        version, chip = (int(capability[:-1]), int(capability[-1])), f"sm_{capability}"
        # The compiler would ask the driver about its own current device, which need not be CuPy's, or exist.
        with mock.patch.object(
            tools, "get_gpu_compute_capability", lambda kind=str: version if kind is tuple else chip
        ):
            _register_functions()
            kernel = cuda.jit(function, chip=chip, capi=True, lto=False, launch_bounds=threads)
            built = compiler.compile_result(kernel, tuple(map(_compiler_type, kinds))).metadata
        _write_whole(path.with_suffix(".ptx"), built["ptx"].rstrip("\0").encode())
        _write_whole(path, bytes(built["cubin"]))
    return path
