"""Launching kernels through CuPy. A kernel sees each array as a bare pointer, and runs on CuPy's current stream."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from ..objectives import Objective
from . import compiler

OLDEST_CAPABILITY = 75
_SCALARS: dict[type, Any] = {bool: np.bool_, int: np.int64, float: np.float64}

KERNELS: list["Kernel"] = []
_wanted: ContextVar[list[compiler.Build] | None] = ContextVar("wanted", default=None)


def _flatten(value: Any, words: list[Any]) -> compiler.Kind:
    """Append what the kernel receives for `value`, and return its kind."""
    if isinstance(value, Objective):
        words.append(np.True_)  # Only its type matters, but the compiler has no empty tuples.
        return type(value)
    if isinstance(value, tuple):
        return (type(value), *(_flatten(field, words) for field in value))
    if isinstance(value, cupy.ndarray):
        if not value.flags.c_contiguous:
            raise ValueError("kernels take contiguous arrays")
        words.append(value)
        return value.dtype
    words.append(_SCALARS[type(value)](value))
    return type(value)


class Kernel:
    """Call as `kernel(blocks, *arguments)`. It is built on first use for each device and set of argument types.

    `plain`, or an argument whose `is_plain` is true, gives the variant in which the global PLAIN is true.
    """

    def __init__(self, function: Callable[..., Any], threads: int, resident_blocks: int) -> None:
        self.function, self.threads, self.resident_blocks = function, threads, resident_blocks
        self.loaded: dict[tuple[int, tuple[compiler.Kind, ...], bool, str], Any] = {}
        KERNELS.append(self)

    def __call__(
        self, blocks: int, *arguments: Any, threads: int | None = None, shared_bytes: int = 0, plain: bool = False
    ) -> None:
        if blocks == 0:
            return
        words: list[Any] = []
        kinds = tuple(_flatten(argument, words) for argument in arguments)
        gpu = cupy.cuda.Device()
        key = (
            gpu.id,
            kinds,
            plain or any(getattr(each, "is_plain", False) for each in arguments),
            gpu.compute_capability,
        )
        if key not in self.loaded:
            build = self.build(*key[1:])
            if (wanted := _wanted.get()) is not None:
                wanted.append(build)
                return
            path = compiler.cubins([build])[0]
            self.loaded[key] = cupy.RawModule(path=str(path)).get_function(self.function.__name__)
        if _wanted.get() is None:
            self.loaded[key]((int(blocks),), (threads or self.threads,), tuple(words), shared_mem=shared_bytes)

    def build(self, kinds: tuple[compiler.Kind, ...], plain: bool, capability: str) -> compiler.Build:
        name, bounds = (self.function.__module__, self.function.__name__), (self.threads, self.resident_blocks)
        return compiler.Build(*name, bounds, kinds, plain, capability)

    def cubin(self, kinds: tuple[compiler.Kind, ...], plain: bool, capability: str) -> Path:
        return compiler.cubins([self.build(kinds, plain, capability)])[0]

    def over(self, count: int, *arguments: Any) -> None:
        """Launch at least `count` threads."""
        self(-(-count // self.threads), *arguments)


def kernel(threads: int, resident_blocks: int = 1) -> Callable[[Callable[..., Any]], Kernel]:
    """Declare a kernel whose blocks have at most `threads` threads.

    Its registers are limited so that `resident_blocks` blocks fit a multiprocessor.
    """
    return lambda function: Kernel(function, threads, resident_blocks)


@contextmanager
def compiling_ahead(n_processes: int) -> Iterator[None]:
    """Kernels that are called in this context do not run. At its end they are compiled, side by side."""
    wanted: list[compiler.Build] = []
    token = _wanted.set(wanted)
    try:
        yield
    finally:
        _wanted.reset(token)
    compiler.cubins(wanted, n_processes)


def problem(number: int) -> str | None:
    """Why GPU `number` cannot be used, or None if it can."""
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        return f"CUDA found no GPU with a working NVIDIA driver ({error})"
    if number >= count:
        return f"there is no GPU {number}: CUDA sees {count}"
    capability = cupy.cuda.Device(number).compute_capability
    if int(capability) < OLDEST_CAPABILITY:
        return f"GPU {number} has compute capability {int(capability) / 10}, and {OLDEST_CAPABILITY / 10} is needed"
    return compiler.problem()


@contextmanager
def use_device(number: int) -> Iterator[None]:
    """A context in which the back end works on GPU `number`. Its kernels have finished when it ends.

    The input may belong to another library, which is free to reuse that memory on another stream once a call returns.
    """
    with cupy.cuda.Device(number):
        try:
            yield
        finally:
            cupy.cuda.get_current_stream().synchronize()


def _to_device(array: np.ndarray) -> Any:
    """`cupy.asarray` would pin up to twice the array's size in host memory, and its pool would never give that back."""
    copy = cupy.empty(array.shape, array.dtype)
    copy.set(array)
    return copy


def bundle_to_device[Bundle](bundle: Bundle) -> Bundle:
    fields = [_to_device(field) if isinstance(field, np.ndarray) else field for field in bundle]  # type: ignore[attr-defined]
    return type(bundle)(*fields)


def free_bytes() -> int:
    """The device's free memory and the pool's idle blocks, within the pool's limit."""
    pool = cupy.get_default_memory_pool()
    free = cupy.cuda.Device().mem_info[0] + pool.free_bytes()
    return int(min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free)
