"""Run compiled CUDA kernels on the CPU, so that the GPU back end is tested where there is no GPU.

parse.py reads a kernel's PTX, translate.py and its handlers turn that into C, build.py compiles it with runtime.c, and
launch.py runs it. fake_cupy.py puts the result behind the part of CuPy's interface that the library uses.

The runner has one memory order, so it cannot show a missing fence, and NaNs keep the host's payload bits.
"""

import importlib.util
import os

from .build import c_compiler
from .launch import ORDERS, Counts, Kernel, KernelFault, LaunchError
from .parse import UnsupportedPtx

__all__ = [
    "ORDERS",
    "Counts",
    "Kernel",
    "KernelFault",
    "LaunchError",
    "UnsupportedPtx",
    "missing_tool",
    "require_tools",
]


def missing_tool() -> str | None:
    """Why kernels cannot be compiled and run here, or None if they can."""
    if c_compiler() is None:
        return "no C compiler (gcc, clang or cc) is on the PATH"
    if importlib.util.find_spec("numba_cuda_mlir") is None:
        return "no CUDA compiler: numba-cuda-mlir is not installed (add `--group ptx` to the uv command)"
    return None


def require_tools() -> None:
    """Skip the calling test or module if a tool is missing. In CI a skip would go unseen, so there it fails."""
    import pytest

    reason = missing_tool()
    if reason and os.environ.get("CI"):
        pytest.fail(reason)
    if reason:
        pytest.skip(reason, allow_module_level=True)
