"""The CPU back end: NumPy arrays, and loops that Numba compiles. `cuda` offers the same functions."""

import numpy as xp
from numpy import asarray as to_host

from . import importance, pixels, proximity
from .bagging import bags
from .coding import encode
from .growth import grow
from .predict import leaves, vote_out_of_bag, votes
from .surrogates import add_surrogates

__all__ = [
    "add_surrogates",
    "bags",
    "encode",
    "grow",
    "importance",
    "leaves",
    "pixels",
    "proximity",
    "to_host",
    "vote_out_of_bag",
    "votes",
    "xp",
]
