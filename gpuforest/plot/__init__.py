"""Matplotlib charts of a forest and its results. Each draws on `ax`, or on a new figure of a fitting size.

Names and labels are drawn as they are written, and never typeset as formulas. A long one loses its middle, unless only
that tells it from another.
"""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("gpuforest.plot needs the extra 'plot': in a clone, run pip install \".[plot]\"") from error

from .._storage.pickles import publish
from ._confusion import confusion
from ._dependence import partial_dependence
from ._embedding import embedding
from ._importance import importance
from ._oob_curve import oob_curve
from ._probabilities import calibration, precision_recall, roc
from ._shap import shap_row, shap_summary
from ._sweep import sweep
from ._tree import tree

__all__ = [
    "calibration",
    "confusion",
    "embedding",
    "importance",
    "oob_curve",
    "partial_dependence",
    "precision_recall",
    "roc",
    "shap_row",
    "shap_summary",
    "sweep",
    "tree",
]
publish(globals())
