"""The dense proximities of two tables' rows, for `forest.proximity`."""

from typing import Any

import numpy as np

from ..._execution import RunOptions
from ..._inputs import Matrix, Schema, to_host
from ..._model import FittedForest
from .context import Context
from .leaf_index import index_rows, node_ids
from .matrix import ProximityMatrix
from .pairs import Pairing

# With at most this many rows on one side, comparing leaves costs less than listing their members.
FEW_ROWS = 8


def between(fitted: FittedForest, A: Any, B: Any, options: RunOptions) -> Any:
    """The dense plain proximities of the rows of `A` to those of `B`. A single row has no axis."""
    a, a_is_single = _read_rows(fitted.schema, A)
    b, b_is_single = (a, a_is_single) if B is None else _read_rows(fitted.schema, B)
    context, model = Context.plan(fitted, options, a, b), fitted.model
    with context.execution.entered():
        if min(a.values.shape[0], b.values.shape[0]) <= FEW_ROWS:
            ids = node_ids(context, model, a), node_ids(context, model, b)
            axis = int(len(ids[1]) < len(ids[0]))
            counts = context.xp.stack([(ids[1 - axis] == row).sum(axis=1) for row in ids[axis]], axis=axis)
            result = context.deliver(counts / float(model.trees.n_trees))
        else:
            queries = index_rows(context, model, a)
            columns = queries if b is a else index_rows(context, model, b)
            pairing = Pairing(context, "plain", queries, columns, context.xp.empty(0, np.int32))
            result = ProximityMatrix(pairing, context.held_on).toarray()
    result = result.reshape(result.shape[a_is_single : 2 - b_is_single])
    return result if result.ndim else float(result)


def _read_rows(schema: Schema, rows: Any) -> tuple[Matrix, bool]:
    """A table, or one row as a table, and whether it was one row."""
    if isinstance(rows, list | tuple):
        is_single = len(rows) > 0 and np.ndim(rows[0]) == 0
        return schema.read([rows] if is_single else rows), is_single
    is_single = len(getattr(rows, "shape", ())) == 1
    if is_single and hasattr(rows, "iloc"):
        rows = rows.to_frame().T.infer_objects()  # a pandas row keeps its column names
    elif is_single:
        rows = rows.reshape(1, -1) if hasattr(rows, "__setitem__") and hasattr(rows, "ndim") else to_host(rows)[None]
    return schema.read(rows), is_single
