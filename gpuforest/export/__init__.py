"""A fitted forest for other tools: ONNX, Treelite, SHAP, scikit-learn and MLflow.

Every export reads a matrix of numbers, which `to_matrix` makes from a table, and carries the maps of levels and labels
that `read_maps` gives. Each function imports only the package that it needs.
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
