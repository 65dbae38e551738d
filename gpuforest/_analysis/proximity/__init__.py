"""Proximities, and Breiman's uses of them.

`sides` seats rows in the trees, `pairs` pairs two sides for the kernels, and `matrix` is the lazy matrix over those.
`square` adds what needs the same rows on both sides, from `overlaps`, `outliers`, `scaling` and `prototypes`.
`two_tables` is `forest.proximity`.
"""

from .matrix import ProximityMatrix
from .square import Proximity
from .two_tables import between

__all__ = ["Proximity", "ProximityMatrix", "between"]
