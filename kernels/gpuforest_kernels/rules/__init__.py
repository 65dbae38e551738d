"""Every decision that shapes a forest or its predictions, written once and compiled for both devices.

The two compilers agree bit for bit only on code that keeps to three habits:

- Widen an unsigned or narrow value with `np.int64` as it is loaded. The CUDA compiler sign-extends it as an index.
- Where a float product feeds a sum, use `product`. A plain `*` would be fused with the `+` on a GPU.
- Take no logarithm or power from the device's library.
"""

from collections.abc import Callable
from typing import Any

from numba.extending import register_jitable

from ..toolchain.numba_compat import INLINED

# The CUDA back end makes its own compiled copies of these, so that CPU users never import its compiler.
RULES: list[Callable[..., Any]] = []
# The functions that stand for a method of the objective that a kernel is compiled for, and that method's name.
METHODS: dict[Callable[..., Any], str] = {}


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Let compiled CPU code call `function`, at no cost."""
    return register_jitable(**INLINED)(function)


def rule[Function: Callable[..., Any]](function: Function) -> Function:
    """Let compiled code on either device call `function`."""
    RULES.append(function)
    return inlined(function)
