"""All that gpuforest uses of Numba's private parts. `pyproject.toml` bounds Numba to the versions tested with it."""

import contextlib
import uuid
from collections.abc import Callable
from typing import Any

from numba.core.cgutils import false_bit, for_range_slice, get_or_insert_function

__all__ = ["before_compiling", "enable_caching", "false_bit", "for_range_slice", "get_or_insert_function"]


def enable_caching(dispatcher: Any) -> None:
    # Numba raises this when it has no writable folder. The kernel then compiles in each process.
    with contextlib.suppress(RuntimeError):
        dispatcher.enable_caching()
        # Numba numbers a kernel's files. Two processes that save it for different types at once can take the same
        # number, and one's types then load the other's code ever after.
        files = dispatcher._cache._cache_file
        files._data_name = lambda _: files._data_name_pattern.format(number=uuid.uuid4().int >> 80)


def before_compiling(dispatcher: Any, action: Callable[[], None]) -> None:
    """Call `action` whenever the dispatcher has to compile, because the cache has nothing for it."""
    compile_anew = dispatcher._compiler.compile

    def act_and_compile(*signature: Any) -> Any:
        action()
        return compile_anew(*signature)

    dispatcher._compiler.compile = act_and_compile
