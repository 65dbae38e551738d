"""The CPU back end: NumPy arrays, and loops that Numba compiles. It meets `backend.Backend`."""

import numpy as xp
from numpy import asarray as to_host

from . import pixels, proximity
from .bagging import bags
from .coding import encode, recode
from .growth import grow
from .importance import permutation_rises
from .predict import leaves, vote_out_of_bag, votes
from .quantiles import quantile_brackets
from .shap import shap_sums
from .surrogates import add_surrogates

__all__ = [
    "add_surrogates",
    "bags",
    "encode",
    "grow",
    "leaves",
    "permutation_rises",
    "pixels",
    "proximity",
    "quantile_brackets",
    "recode",
    "shap_sums",
    "to_host",
    "vote_out_of_bag",
    "votes",
    "xp",
]
