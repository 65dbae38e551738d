"""Compiling, caching and threading of the CPU kernels."""

import contextlib
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import numba
import numpy as np
from numba.extending import overload

from ..sources import fingerprint
from . import lanes  # noqa: F401 (it gives the rules' primitives their compiled forms)

Task = TypeVar("Task")
Result = TypeVar("Result")


@cache
def _announce_compiling() -> None:
    print("gpuforest: compiling kernels for this machine. They are cached for later runs.", file=sys.stderr)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, without the GIL, and cache on disk under the fingerprint of its sources."""
    function.__qualname__ += "_" + fingerprint(function.__module__)
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    # Numba raises this when it has no writable folder. The kernel then compiles in each process.
    with contextlib.suppress(RuntimeError):
        dispatcher.enable_caching()
        # Numba numbers a kernel's files. Two processes that save it for different types at once can take the same
        # number, and one's types then load the other's code ever after.
        files = dispatcher._cache._cache_file
        files._data_name = lambda _: files._data_name_pattern.format(number=uuid.uuid4().int >> 80)
    compile_anew = dispatcher._compiler.compile

    def announce_and_compile(*signature: Any) -> Any:
        _announce_compiling()
        return compile_anew(*signature)

    dispatcher._compiler.compile = announce_and_compile
    return dispatcher


def by_types(pick: Callable[..., Callable[..., Any]]) -> Callable[..., Any]:
    """A function for compiled code, which is whichever one `pick` returns for the types of its arguments."""

    def either(*arguments: Any) -> Any:
        raise NotImplementedError("only compiled code can call this")

    options = {"forceinline": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    overload(either, jit_options=options, strict=False)(pick)
    return either


def read_only(array: np.ndarray) -> np.ndarray:
    """Numba compiles apart for writable and read-only arrays. Passing inputs read-only spares one compilation."""
    view = array.view()
    view.flags.writeable = False
    return view


def in_threads(
    function: Callable[[Task], Result], tasks: Iterable[Task], n_threads: int, on_exit: Callable[[], None] | None = None
) -> Iterator[Result]:
    """`map` on threads that end with the call, so that a later fork is safe. `on_exit` can hurry running tasks."""
    tasks = list(tasks)
    if min(n_threads, len(tasks)) <= 1 and on_exit is None:
        yield from map(function, tasks)
        return
    pool = ThreadPoolExecutor(n_threads, "gpuforest")
    try:
        yield from pool.map(function, tasks)
    finally:
        if on_exit is not None:
            on_exit()
        pool.shutdown(cancel_futures=True)


def spans(total: int, longest: int, n_threads: int = 1) -> list[tuple[int, int]]:
    """Cut `range(total)` into near-equal spans, as many as a multiple of the threads if there is more than one span."""
    count = -(-total // max(longest, 1))
    if count > 1:
        count = min(-(-count // n_threads) * n_threads, total)
    return [(total * part // count, total * (part + 1) // count) for part in range(count)]
