"""From tables as users have them to the matrices that back ends take.

`containers` opens whatever was passed, as an array of numbers or as a list of `Column`s. `learning` finds the
`Schema` of a training table, and the schema turns any table into a `Matrix`. `targets` and `row_data` read y, weights
and groups.
"""

from .columns import as_objects
from .containers import InputTable, to_host
from .learning import learn
from .matrix import Matrix, arrays_on
from .schema import Schema

__all__ = ["InputTable", "Matrix", "Schema", "arrays_on", "as_objects", "learn", "to_host"]
