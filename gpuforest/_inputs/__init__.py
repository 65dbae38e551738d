"""From tables as users have them to the matrices that back ends take.

`containers` opens whatever was passed, as a `Grid` of numbers or as a list of `Column`s. `learning` finds the
`Schema` of a training table, and the schema turns any table into a `Matrix`.
"""

from .containers import to_host
from .labels import decode_labels, encode_labels
from .learning import learn
from .matrix import Matrix
from .schema import Schema

__all__ = ["Matrix", "Schema", "decode_labels", "encode_labels", "learn", "to_host"]
