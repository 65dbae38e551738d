"""Reports on predictions, from NumPy or CuPy arrays, lists and series."""

from ._classification import Averages, ClassificationReport
from ._regression import RegressionReport

__all__ = ["Averages", "ClassificationReport", "RegressionReport"]
