"""A fitted forest for other tools: ONNX, Treelite, SHAP, scikit-learn and MLflow.

Every export reads a matrix of numbers, which `to_matrix` makes from a table, and carries the maps of levels and labels
that `read_maps` gives. Each function imports only the package that it needs.

A forest keeps thresholds, not training values, so it knows only which splits had too narrow a gap for a float32
threshold: under 16 steps of float32. A forest that was fitted on float32 has none, and a large float64 table has some
by chance. An export that reads float32 warns of them, because a float64 value within one float32 step of such a
threshold may go the other way. It is refused if they are over a tenth of a column's splits. In a column whose
thresholds span over 1,024 steps, those in nodes of 1,000 rows or more are put down to chance, and so are two others.
"""

from .._storage.pickles import publish
from ._maps import read_maps, to_matrix
from ._mlflow import autolog
from ._onnx import to_onnx
from ._shap import MaskedTrees, ShapTree, to_shap
from ._sklearn import to_sklearn
from ._treelite import to_treelite

__all__ = [
    "MaskedTrees",
    "ShapTree",
    "autolog",
    "read_maps",
    "to_matrix",
    "to_onnx",
    "to_shap",
    "to_sklearn",
    "to_treelite",
]
publish(globals())
