"""All that gpuforest uses of numba-cuda-mlir's private parts. The extras bound it to the versions tested with it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from numba_cuda_mlir import cuda, mlir_optimization, tools
from numba_cuda_mlir._mlir import ir
from numba_cuda_mlir.numba_cuda import types
from numba_cuda_mlir.numba_cuda.cudadrv import nvvm
from numba_cuda_mlir.numba_cuda.np.numpy_support import from_dtype

__all__ = ["compile_kernel", "device_function", "from_dtype", "nvvm_is_available", "toolkit_version", "types"]

nvvm_is_available = nvvm.is_available
toolkit_version = tools.get_cuda_runtime_version


@contextmanager
def _answering(capability: str) -> Iterator[None]:
    """The compiler would ask the driver about its own current device, which need not be CuPy's, or exist."""
    ask, version = tools.get_gpu_compute_capability, (int(capability[:-1]), int(capability[-1]))
    tools.get_gpu_compute_capability = lambda kind=str: version if kind is tuple else f"sm_{capability}"
    try:
        yield
    finally:
        tools.get_gpu_compute_capability = ask


@contextmanager
def _hiding_device_functions() -> Iterator[None]:
    """Each would also be optimised and assembled on its own, though all calls to it are inlined."""
    optimize = mlir_optimization.optimize

    def hide_and_optimize(result: Any) -> None:
        module = result.metadata["mlir_module"]
        for operation in module.body.operations[0].regions[0].blocks[0].operations:
            if operation.operation.name == "func.func":
                operation.attributes["sym_visibility"] = ir.StringAttr.get("private", module.context)
        optimize(result)

    mlir_optimization.optimize = hide_and_optimize
    try:
        yield
    finally:
        mlir_optimization.optimize = optimize


def device_function(function: Callable[..., Any]) -> Any:
    dispatcher = cuda.jit(function, device=True)
    # Without this option, MLIR inlines every call. With any value, the Python front end reads the callee at each one.
    del dispatcher.targetoptions["inline"]
    compile_callee, name = dispatcher._compile_as_device_callee, f"{function.__qualname__}_{id(dispatcher)}"
    # A callee is compiled to learn its type, and again when it is called, unless it has the caller's name for it.
    dispatcher._compile_as_device_callee = lambda signature, abi_name=None: compile_callee(
        signature, abi_name or tools.generate_mangled_name(name, signature)
    )
    return dispatcher


def compile_kernel(
    function: Callable[..., Any], signature: tuple[Any, ...], capability: str, bounds: tuple[int, int]
) -> tuple[str, bytes]:
    """The PTX and the cubin. Only one thread may call this at a time."""
    with _answering(capability), _hiding_device_functions():
        # The option `capi` would give the plain name too, but to a second copy of the whole kernel.
        kernel = cuda.jit(function, chip=f"sm_{capability}", lto=False, launch_bounds=bounds)
        built = kernel.compile(signature, abi_info={"abi_name": function.__name__}).metadata
    return built["ptx"].rstrip("\0"), bytes(built["cubin"])
