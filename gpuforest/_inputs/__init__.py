"""From tables as users have them to the matrices that back ends take.

`containers` opens whatever was passed, as a `Grid` of numbers or as a list of `Column`s. `learning` finds the
`Schema` of a training table, and the schema turns any table into a `Matrix`.
"""

from .columns import as_objects
from .containers import Table, to_host
from .learning import learn
from .matrix import Matrix, arrays_on
from .schema import Schema

__all__ = ["Matrix", "Schema", "Table", "arrays_on", "as_objects", "learn", "to_host"]
