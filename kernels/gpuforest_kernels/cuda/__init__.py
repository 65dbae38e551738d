"""The CUDA back end: CuPy arrays, and kernels that numba-cuda-mlir compiles. It meets `backend.GpuBackend`."""

from types import ModuleType

import cupy

from . import pixels, proximity
from .bagging import bags
from .coding import encode, recode
from .growth import grow
from .importance import permutation_rises
from .predict import leaves, vote_out_of_bag, votes
from .quantiles import quantile_brackets
from .runtime import free_bytes, problem, use_device
from .shap import shap_sums
from .surrogates import add_surrogates
from .transfer import to_host

xp: ModuleType = cupy

__all__ = [
    "add_surrogates",
    "bags",
    "encode",
    "free_bytes",
    "grow",
    "leaves",
    "permutation_rises",
    "pixels",
    "problem",
    "proximity",
    "quantile_brackets",
    "recode",
    "shap_sums",
    "to_host",
    "use_device",
    "vote_out_of_bag",
    "votes",
    "xp",
]
