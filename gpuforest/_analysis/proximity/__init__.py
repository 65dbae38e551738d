"""Proximities, and Breiman's uses of them.

`leaf_index` lists rows by their leaves, `pairs` pairs two such indexes for the kernels, and `matrix` is the lazy matrix
over those. `square` adds what needs the same rows on both sides, from `overlaps`, `outliers`, `scaling` and
`prototypes`. `two_tables` is `forest.proximity`, and `donors` fills gaps from close rows.
"""

from .matrix import ProximityMatrix
from .prototypes import Prototypes
from .square import SquareProximity
from .two_tables import between

__all__ = ["Prototypes", "ProximityMatrix", "SquareProximity", "between"]
