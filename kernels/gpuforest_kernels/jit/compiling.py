"""Declaring CPU kernels, which are compiled on first use and cached on disk."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import overload

from ..toolchain.cache import say_once
from ..toolchain.numba_compat import INLINED, cached_dispatcher
from ..toolchain.sources import fingerprint
from . import lane_types  # noqa: F401 (it gives the rules' primitives their compiled forms)


def _announce_compiling() -> None:
    say_once("compiling kernels for this machine, once. `python -m gpuforest --compile` builds them all ahead of time.")


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, without the GIL, and cache on disk under the fingerprint of its sources."""
    function.__qualname__ += "_" + fingerprint(function.__module__)
    return cached_dispatcher(function, _announce_compiling, nogil=True, error_model="numpy", no_cfunc_wrapper=True)


def compile_as(function: Callable[..., Any], pick: Callable[..., Callable[..., Any]]) -> None:
    """In compiled code, let `function` be whichever one `pick` returns for the types of its arguments."""
    overload(function, jit_options=INLINED, strict=False)(pick)


def by_types(pick: Callable[..., Callable[..., Any]]) -> Callable[..., Any]:
    """A function that exists only through `compile_as`."""

    def either(*arguments: Any) -> Any:
        raise NotImplementedError("only compiled code can call this")

    compile_as(either, pick)
    return either


def read_only(array: np.ndarray) -> np.ndarray:
    """Numba compiles apart for writable and read-only arrays. Passing inputs read-only spares one compilation."""
    view = array.view()
    view.flags.writeable = False
    return view
