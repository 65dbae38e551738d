"""Fitting and predicting on a Dask cluster."""

try:
    import distributed  # noqa: F401
except ImportError as error:
    raise ImportError("gpuforest.dask needs the extra 'dask': in a clone, run pip install \".[dask]\"") from error

from .._storage.pickles import publish
from ._fitting import fit, rows_per_tree
from ._predicting import predict, predict_proba

__all__ = ["fit", "predict", "predict_proba", "rows_per_tree"]
publish(globals())
