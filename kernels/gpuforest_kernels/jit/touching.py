"""Loading a range into the cache. A processor drops most of a long run of prefetches, but it cannot drop a load."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from ..toolchain.numba_compat import for_range_slice

LINE_BITS = 512


@intrinsic
def touch(_: Any, source: Any, first: Any, end: Any) -> Any:
    """Read an entry from each cache line of `source[first:end]`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        n_bits = source.dtype.bitwidth
        with for_range_slice(builder, values[1], values[2], values[1].type(LINE_BITS // n_bits)) as (index, _):
            # LLVM would remove a plain load whose value is not used.
            builder.load_atomic(builder.gep(values[0], [index]), "monotonic", n_bits // 8)

    return types.none(source, types.int64, types.int64), emit
