"""All that gpuforest uses of Numba's private parts. `pyproject.toml` bounds Numba to the versions tested with it."""

import copy
import functools
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite
import numba
from numba.core import config, ir, serialize, typed_passes, untyped_passes
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.caching import NullCache
from numba.core.cgutils import alloca_once, false_bit, for_range_slice, get_or_insert_function
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.core.ir_utils import build_definitions, get_definition, guard, require
from numba.core.lowering import Lower
from numba.core.typing.templates import AttributeTemplate, infer_getattr

from . import cache

__all__ = [
    "INLINED",
    "AttributeTemplate",
    "alloca_once",
    "cached_dispatcher",
    "false_bit",
    "for_range_slice",
    "get_or_insert_function",
    "infer_getattr",
]

# A child that is forked while another thread compiles would inherit the lock, and no thread to release it.
if hasattr(os, "register_at_fork"):
    _lock = global_compiler_lock._lock
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class _UnfinishedLibrary(JITCodeLibrary):
    """LLVM IR that is only ever linked into a kernel, and optimised there."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        """With all that it calls. Numba would copy a helper into each caller, and again into each caller's caller."""
        callees_first: dict[Any, Any] = {}

        def visit(library: Any) -> None:
            if library not in callees_first:
                for callee in library._linking_libraries if isinstance(library, _UnfinishedLibrary) else ():
                    visit(callee)
                callees_first[library] = JITCodeLibrary._get_module_for_linking(library)

        visit(self)
        # The linker drops a function that nothing calls yet.
        whole = callees_first.pop(self).clone()
        for module in reversed(callees_first.values()):
            whole.link_in(module, preserve=True)
        return whole


class _KernelLibrary(JITCodeLibrary):
    _optimize_functions = _UnfinishedLibrary._optimize_functions

    def _optimize_final_module(self) -> None:
        """Inline, and then optimise once."""
        for level in (0, config.OPT):
            passes, builder = self._codegen._module_pass_manager(opt=level)
            passes.run(self._final_module, builder)


class _Lower(Lower):
    """Numba clears every variable after its last use, which only those that count references need."""

    def _is_counted(self, kind: Any) -> bool:
        return _holds_references(self.context.data_model_manager[kind])

    def delvar(self, name: str) -> None:
        if self._is_counted(self.typeof(name)):
            super().delvar(name)

    def incref(self, kind: Any, value: Any) -> None:
        if self._is_counted(kind):
            super().incref(kind, value)

    def decref(self, kind: Any, value: Any) -> None:
        if self._is_counted(kind):
            super().decref(kind, value)


@functools.cache
def _holds_references(model: Any) -> bool:
    return model.contains_nrt_meminfo()


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.BaseNativeLowering):
    _name = "gpuforest_lowering"
    lowering_class = _Lower


@register_pass(mutates_CFG=True, analysis_only=False)
class _SettleBranches(FunctionPass):
    """Drops each branch that a `fixed` field of an argument rules out, so that what it calls is never compiled."""

    _name = "gpuforest_settle_branches"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        code = state.func_ir

        def value_of(variable: Any) -> Any:
            node = get_definition(code, variable)
            if isinstance(node, ir.Const | ir.Global):
                return node.value
            require(isinstance(node, ir.Expr))
            if node.op == "binop":
                return node.fn(value_of(node.lhs), value_of(node.rhs))
            if node.op == "call" and value_of(node.func) is bool:
                return bool(value_of(node.args[0]))
            require(node.op == "getattr" and isinstance(owner := get_definition(code, node.value), ir.Arg))
            require(node.attr in (fixed := getattr(state.args[owner.index], "fixed", {})))
            return fixed[node.attr]

        for block in code.blocks.values():
            branch = block.terminator
            if isinstance(branch, ir.Branch) and (taken := guard(value_of, branch.cond)) is not None:
                block.body[-1] = ir.Jump(branch.truebr if taken else branch.falsebr, branch.loc)
        for label in compute_cfg_from_blocks(code.blocks).dead_nodes():
            del code.blocks[label]
        code._definitions = build_definitions(code.blocks)
        return True


class _Passes(PassManager):
    def _runPass(self, index: int, step: Any, state: Any) -> None:
        """Numba would check the code, and work out every variable's lifetime again, after each pass."""
        step.run_pass(state)


@functools.cache
def _remembering(typing_context: Any) -> Any:
    """A copy of the context that resolves each call once. Inference asks again in every round, for every operator."""
    context, resolve = copy.copy(typing_context), typing_context.resolve_function_type
    known: dict[Any, Any] = {}

    def resolve_once(function: Any, arguments: Any, keywords: Any) -> Any:
        key = function, tuple(arguments), tuple(dict(keywords).items())
        if known.get(key) is None:
            known[key] = resolve(function, arguments, keywords)
        return known[key]

    context.resolve_function_type = resolve_once
    return context


class _KernelCompiler(Compiler):
    """Leaves out the passes for what no kernel has: closures, `with`, literal unrolling and array expressions."""

    def define_pipelines(self) -> list[PassManager]:
        passes = _Passes("gpuforest")
        for step in (
            *(untyped_passes.TranslateByteCode, untyped_passes.FixupArgs, _SettleBranches),
            *(untyped_passes.IRProcessing, untyped_passes.GenericRewrites, untyped_passes.ReconstructSSA),
            *(typed_passes.NopythonTypeInference, typed_passes.PreLowerStripPhis, typed_passes.InlineOverloads),
            *(typed_passes.IRLegalization, _Lowering, typed_passes.NoPythonBackend),
        ):
            passes.add_pass(step)
        passes.finalize()
        return [passes]

    def new_library(self, name: str) -> JITCodeLibrary:
        library = _KernelLibrary(self.state.targetctx.codegen(), name)
        library.enable_object_caching()
        return library

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.typingctx = _remembering(self.state.typingctx)
        self.state.library = self.new_library(function.__qualname__)
        return super().compile_extra(function)


class _InliningCompiler(_KernelCompiler):
    """Numba would optimise a helper and make machine code of it, and again inside each helper that calls it."""

    def new_library(self, name: str) -> JITCodeLibrary:
        # Nothing calls the entry point. It must be a built-in function, and serves as the helper's key.
        self.state.targetctx = self.state.targetctx.subtarget(get_executable=lambda *_: object().__sizeof__)
        return _UnfinishedLibrary(self.state.targetctx.codegen(), name)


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
        dispatcher = numba.njit(function, pipeline_class=_KernelCompiler, **options)
    compile_anew = dispatcher._compiler.compile

    def compile_now(*signature: Any) -> Any:
        before_compiling()
        with _jit_enabled(), cache.collection_paused():
            return compile_anew(*signature)

    dispatcher._cache, dispatcher._compiler.compile = _KernelCache(function), compile_now
    return dispatcher
