"""The dense proximities of two tables' rows, for `forest.proximity`."""

from typing import Any

import numpy as np

from ..._forest import Forest
from ..._inputs import Matrix, to_host
from .job import Job
from .matrix import ProximityMatrix
from .pairs import Pairing
from .sides import node_ids, seat_rows

# With at most this many rows on one side, comparing leaves costs less than listing their members.
FEW_ROWS = 8


def between(forest: Forest, A: Any, B: Any = None) -> Any:
    """The dense plain proximities of the rows of `A` to those of `B`. A single row has no axis."""
    state = forest._state()
    a, a_is_single = _read_rows(state, A)
    b, b_is_single = (a, a_is_single) if B is None else _read_rows(state, B)
    job, model = Job.plan(state, a, b), state["_model"]
    with job.place.entered():
        if min(a.values.shape[0], b.values.shape[0]) <= FEW_ROWS:
            ids = node_ids(job, model, a), node_ids(job, model, b)
            axis = int(len(ids[1]) < len(ids[0]))
            counts = job.xp.stack([(ids[1 - axis] == row).sum(axis=1) for row in ids[axis]], axis=axis)
            result = job.deliver(counts / float(model.trees.n_trees))
        else:
            queries = seat_rows(job, model, a)
            columns = queries if b is a else seat_rows(job, model, b)
            pairing = Pairing(job, "plain", queries, columns, job.xp.empty(0, np.int32))
            result = ProximityMatrix(pairing, job.held_on).toarray()
    result = result.reshape(result.shape[a_is_single : 2 - b_is_single])
    return result if result.ndim else float(result)


def _read_rows(state: dict[str, Any], rows: Any) -> tuple[Matrix, bool]:
    """A table, or one row as a table, and whether it was one row."""
    if isinstance(rows, list | tuple):
        is_single = len(rows) > 0 and np.ndim(rows[0]) == 0
        return state["_schema"].read([rows] if is_single else rows), is_single
    is_single = len(getattr(rows, "shape", ())) == 1
    if is_single and hasattr(rows, "iloc"):
        rows = rows.to_frame().T.infer_objects()  # a pandas row keeps its column names
    elif is_single:
        rows = rows.reshape(1, -1) if hasattr(rows, "__setitem__") and hasattr(rows, "ndim") else to_host(rows)[None]
    return state["_schema"].read(rows), is_single
