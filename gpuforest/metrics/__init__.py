"""Reports on predictions, from NumPy or CuPy arrays, lists and series."""

from .._display import ByOutput
from .._storage.pickles import publish
from ._classification import Averages, ClassificationReport
from ._regression import RegressionReport

__all__ = ["Averages", "ByOutput", "ClassificationReport", "RegressionReport"]
publish(globals())
