"""The CUDA back end: CuPy arrays, and kernels that numba-cuda-mlir compiles. It offers the functions of `cpu`."""

import cupy as xp

from . import importance, pixels, proximity
from .bagging import bags
from .coding import encode
from .growth import grow
from .predict import leaves, vote_out_of_bag, votes
from .runtime import problem, to_host, use_device
from .surrogates import add_surrogates

__all__ = [
    "add_surrogates",
    "bags",
    "encode",
    "grow",
    "importance",
    "leaves",
    "pixels",
    "problem",
    "proximity",
    "to_host",
    "use_device",
    "vote_out_of_bag",
    "votes",
    "xp",
]
