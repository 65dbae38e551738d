"""What a forest's predictions depend on: SHAP values and partial dependence."""

from .dependence import PartialDependence, partial_dependence
from .explanation import Explanation
from .grid_predictions import Predictor
from .shap import explain

__all__ = ["Explanation", "PartialDependence", "Predictor", "explain", "partial_dependence"]
