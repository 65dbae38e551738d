"""What every export starts from, and what none can express."""

import importlib
import warnings
from typing import Any, NamedTuple

import numpy as np

from .._estimators.forest import Forest
from .._inputs import Schema
from .._inputs.matrix import FLOAT32, FLOAT64
from .._inputs.names import column_label
from .._model import ClassLabels
from .._model.quantile_forest import QuantileForest
from .._trees.forest import ForestArrays, describe_forest
from ._maps import write_maps

# A model keeps thresholds, not the training values beside them, so it knows only that a fine split's gap was under 16
# steps of float32. A column with more than this share of them needs digits that float32 lacks.
MOST_FINE_SHARE = 0.1
# But any float64 table has narrow gaps by chance: a few anywhere, and many in crowded nodes. Those do not count in a
# column whose thresholds lie many steps apart.
CHANCE_SPLITS, CROWDED_ROWS, WIDE_STEPS = 2, 1000, 1024


class Source(NamedTuple):
    arrays: ForestArrays
    maps: dict[str, Any]
    dtype: np.dtype  # of the export's input


def import_extra(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(f"to_{name} needs the extra '{name}': in a clone, run pip install \".[{name}]\"") from error


def read_forest(forest: Any, target: str, dtype: Any) -> Source:
    """Describe a forest for the format `target`, whose input has the type `dtype`, or say why that cannot be."""
    if not isinstance(forest, Forest):
        raise TypeError(f"Expected a gpuforest classifier or regressor, got {type(forest).__name__}.")
    if dtype not in (np.float32, np.float64, "float32", "float64"):
        raise ValueError(f"dtype must be float32 or float64, got {dtype!r}.")
    fitted, hard, dtype = forest._fitted, forest._is_hard(), np.dtype(dtype)
    if isinstance(fitted, QuantileForest):
        raise ValueError(
            f"{target} cannot express quantiles. For the mean, export the plain regressor: with the same random_state "
            "it has the same trees."
        )
    if isinstance(fitted.targets, ClassLabels) and fitted.targets.calibrations:
        raise ValueError(
            f"{target} would give shares of the votes, not the calibrated probabilities. Fit with calibrate=False and "
            "the same random_state, which gives the same trees."
        )
    if fitted.trees.surrogates.any():
        raise ValueError(
            f"{target} cannot express surrogate splits: it sends every row that misses a split's feature the same "
            "way. Fit with max_surrogates=0."
        )
    arrays, schema = describe_forest(fitted, hard), fitted.schema
    _check_huge_integers(arrays, schema, target)
    check_sums(arrays, target, FLOAT64)
    if dtype == FLOAT32:
        _check_float32(arrays, schema, target)
    return Source(arrays, write_maps(schema, arrays.classes, dtype), dtype)


def check_sums(arrays: ForestArrays, target: str, dtype: np.dtype) -> None:
    largest = np.abs(arrays.vote_values).max()
    if largest > float(np.finfo(dtype).max) / arrays.n_trees:
        raise ValueError(
            f"{target} adds up the trees in {dtype}, which cannot hold {arrays.n_trees} times the leaf value "
            f"{largest:.3g}. Scale y down."
        )


def _check_huge_integers(arrays: ForestArrays, schema: Schema, target: str) -> None:
    """Numbers have an origin only if float64 would merge some of them. Exports take numbers as they are."""
    for feature in np.flatnonzero(schema.to_user_units(slice(None), 0.0)).tolist():
        if schema.kind(feature) == "numbers" and feature in arrays.feature:
            raise ValueError(
                f"{target} reads floats, which cannot tell apart the integers beyond 2**53 that the forest splits in "
                f"{column_label(schema.names, feature)}. Subtract an offset from the column before fitting."
            )


def _is_wide(arrays: ForestArrays) -> np.ndarray:
    """For each feature, whether its thresholds span many steps of float32, and none is beyond its range."""
    used = (arrays.feature >= 0) & np.isfinite(arrays.threshold)
    lowest, highest = np.full(arrays.n_features, np.inf), np.full(arrays.n_features, -np.inf)
    np.minimum.at(lowest, arrays.feature[used], arrays.threshold[used])
    np.maximum.at(highest, arrays.feature[used], arrays.threshold[used])
    with np.errstate(over="ignore", invalid="ignore"):
        step = np.spacing(np.maximum(np.abs(lowest), np.abs(highest)).astype(np.float32))
        return highest - lowest > WIDE_STEPS * step


def _check_float32(arrays: ForestArrays, schema: Schema, target: str) -> None:
    if not arrays.is_fine.any():
        return
    is_split = arrays.feature >= 0
    n_splits, n_fine, n_uncrowded = (
        np.bincount(arrays.feature[chosen], minlength=arrays.n_features)
        for chosen in (is_split, arrays.is_fine, arrays.is_fine & (arrays.n_node_samples < CROWDED_ROWS))
    )
    n_telling = np.where(_is_wide(arrays), n_uncrowded - CHANCE_SPLITS, n_fine)
    is_too_fine = n_telling > MOST_FINE_SHARE * n_splits
    worst = int(np.argmax(is_too_fine + n_fine / (n_splits + 1)))
    splits = f"{n_fine[worst]:,} of the {n_splits[worst]:,} splits in {column_label(schema.names, worst)}"
    if is_too_fine[worst]:
        raise ValueError(
            f"This {target} model would read float32, which is too coarse to tell apart the two sides of {splits}. "
            "Centre, scale or round the column before fitting, or use an export that reads float64."
        )
    warnings.warn(
        f"This {target} model reads float32, which may not tell apart the two sides of {splits}. It agrees with the "
        "forest on float32 rows, but a finer value next to such a threshold may go the other way. Fit on float32 to "
        "avoid this.",
        stacklevel=4,
    )
