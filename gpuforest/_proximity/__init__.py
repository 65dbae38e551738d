"""Proximities, and Breiman's uses of them.

`sides` seats rows in the trees, `pairs` pairs two sides for the kernels, and `matrix` is the lazy matrix over those.
`square` adds what needs the same rows on both sides, from `overlaps`, `outliers`, `scaling` and `prototypes`.
"""

from .matrix import ProximityMatrix
from .square import Proximity, between

__all__ = ["Proximity", "ProximityMatrix", "between"]
