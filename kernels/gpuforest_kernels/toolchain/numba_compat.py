"""All that gpuforest uses of Numba's private parts. `pyproject.toml` bounds Numba to the versions tested with it."""

import os
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite
import numba
from numba.core import config, serialize
from numba.core.caching import NullCache
from numba.core.cgutils import false_bit, for_range_slice, get_or_insert_function
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.compiler_lock import global_compiler_lock

from . import cache

__all__ = ["INLINED", "cached_dispatcher", "false_bit", "for_range_slice", "get_or_insert_function"]

# A child that is forked while another thread compiles would inherit the lock, and no thread to release it.
if hasattr(os, "register_at_fork"):
    _lock = global_compiler_lock._lock
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class _UnfinishedLibrary(JITCodeLibrary):
    """LLVM IR that is only ever linked into a kernel, and optimised there."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _InliningCompiler(Compiler):
    """Numba would optimise a helper and make machine code of it, and again inside each helper that calls it."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        # Nothing calls the entry point. It must be a built-in function, and serves as the helper's key.
        self.state.targetctx = self.state.targetctx.subtarget(get_executable=lambda *_: object().__sizeof__)
        self.state.library = _UnfinishedLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


# The options of a function that only compiled code calls.
INLINED = {"forceinline": True, "error_model": "numpy", "no_cfunc_wrapper": True, "pipeline_class": _InliningCompiler}


class _KernelCache(NullCache):
    """Takes the place of Numba's own, which ignores a read-only folder and raises on a damaged file."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def _name(self, signature: Any, codegen: Any) -> str:
        versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
        switches = config.BOUNDSCHECK, config.OPT
        identity = self._function.__module__, str(signature), codegen.magic_tuple(), versions, switches
        return f"{self._function.__qualname__}-{cache.digest(*identity)}.cpu"

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        path = cache.find(self._name(signature, context.codegen()))
        return path and CompileResult._rebuild(context, *pickle.loads(path.read_bytes()))

    def save_overload(self, signature: Any, result: Any) -> None:
        cache.store(self._name(signature, result.codegen), serialize.dumps(result._reduce()))


@contextmanager
def _jit_enabled() -> Iterator[None]:
    """Coverage runs set NUMBA_DISABLE_JIT for their own code, but vector lanes exist only in compiled code."""
    with global_compiler_lock:
        before, config.DISABLE_JIT = config.DISABLE_JIT, False
        try:
            yield
        finally:
            config.DISABLE_JIT = before


def cached_dispatcher(function: Callable[..., Any], before_compiling: Callable[[], None], **options: Any) -> Any:
    """`numba.njit(function, **options)`, which calls `before_compiling` whenever the cache has nothing for it."""
    with _jit_enabled():
        dispatcher = numba.njit(function, **options)
    compile_anew = dispatcher._compiler.compile

    def compile_now(*signature: Any) -> Any:
        before_compiling()
        with _jit_enabled(), cache.collection_paused():
            return compile_anew(*signature)

    dispatcher._cache, dispatcher._compiler.compile = _KernelCache(function), compile_now
    return dispatcher
