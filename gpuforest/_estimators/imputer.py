"""Filling missing values from the rows that a forest finds close."""

import warnings
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from .._analysis.proximity.donors import Donors
from .._fit.resampling import with_resampled_copy
from .._inputs import InputTable, Matrix, Schema, arrays_on, learn, to_host
from .._inputs.arrays import HostArray, SparseSlices
from .._inputs.filling import fill_gaps
from .._parameters import CLASSIFIER_RULES, check_parameter, check_present, draw_seed
from .._progress import progress_bar
from .base import StoredEstimator
from .classifiers import RandomForestClassifier
from .docstrings import documented
from .forest import Forest
from .proximity import Proximity
from .regressors import RandomForestRegressor

# Whole numbers with more distinct values than this are taken as amounts, not as classes.
MOST_CLASSES = 50

ATTRIBUTES = """\
forest_ : RandomForestClassifier or RandomForestRegressor
    The last round's forest. It reads level numbers, not the user's table.
n_iter_ : int
    The rounds that were run: one if nothing was missing.
n_features_in_ : int
feature_names_in_ : array of shape (n_features,)
    If `X` had column names."""


@documented(ATTRIBUTES, shared="")
class ProximityImputer(OneToOneFeatureMixin, TransformerMixin, StoredEstimator):
    """Fills missing values with the means and votes of close rows.

    It starts from medians and modes. Each round then fits a forest to the filled table, and fills each gap again from
    the rows that have a value there, weighted by their GAP proximity. A training row is filled only through trees that
    did not draw it, so its own label does not leak into its values.

    Without `y`, the forests are unsupervised. They are regressors if `y` has fractions or more than 50 distinct
    numbers, and otherwise classifiers.

    - A pandas, Polars or Arrow frame comes back as the same kind of frame. Anything else comes back as an array, on the
      GPU if the input was there. A sparse matrix is a `TypeError`, since its absent entries are zeros.
    - A column keeps its type and the order of its categories, and values are rounded to fit it. Text that spells
      numbers or dates is filled with such text. Dates and durations are filled to the microsecond.
    - A column is widened if its type cannot hold a value, as when a later table has integers where the training table
      had fractions. Booleans that gaps had turned into objects become booleans again.
    - Categories, booleans and columns of only 0 and 1 are filled by vote.
    - A column with no values stays missing, with a warning. Infinities stay, and enter no mean.
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        max_iter: int = 5,
        max_depth: int | None = None,
        min_samples_leaf: float = 1,
        max_features: str | float | None = "sqrt",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        device: str = "auto",
        categorical_features: Any = "from_dtype",
    ) -> None:
        self.n_estimators = n_estimators
        self.max_iter = max_iter
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.max_features = max_features
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.device = device
        self.categorical_features = categorical_features

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from a table with gaps. The imputer keeps a copy of it.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs), optional
            Labels or numbers for the forests to predict. Without it they are unsupervised.

        Returns
        -------
        self
        """
        self._fit(X, y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and fill each row out of bag. Use this for the training rows, not `transform`.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs), optional

        Returns
        -------
        array or data frame
            A filled copy of `X`.
        """
        return self._as_given(*self._fit(X, y))

    def transform(self, X: Any) -> Any:
        """Fill new rows from the training rows. It needs no labels, and no row affects another.

        The first call sends the training rows down the trees. After that, a few rows cost only the rows that they meet.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)

        Returns
        -------
        array or data frame
            A filled copy of `X`. A frame is of the same library, with the columns in the training order.
        """
        check_is_fitted(self)
        table = self._schema.open(X)
        values = _dense(table, self._schema.convert(table.cells(None)))
        gaps = np.isnan(values) & ~np.isnan(self._donors.starts)
        if len(rows := np.flatnonzero(gaps.any(axis=1))):
            filled = np.where(gaps[rows], self._donors.starts, values[rows])
            for _ in range(self.max_iter):
                before, filled = filled, self._refill_new(filled, gaps[rows])
                if np.array_equal(before, filled, equal_nan=True):
                    break
            values[rows] = filled
        return self._as_given(table, gaps, values)

    def set_params(self, **params: Any) -> Self:
        """Set parameters. `device` and `n_jobs` also act on `transform` at once.

        Parameters
        ----------
        **params
            Any of the constructor's parameters.

        Returns
        -------
        self
        """
        super().set_params(**params)
        if hasattr(self, "forest_"):
            self.forest_.set_params(**{name: params[name] for name in params.keys() & {"device", "n_jobs"}})
        return self

    def _refill_new(self, filled: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        forest = self.forest_
        # Kept with the forest, which drops it when pickled: a served row must not pay for all training rows.
        key = "donors", forest.device, forest.n_jobs
        proximity = forest._fitted.cached(key, lambda: Proximity(forest, self._forest_rows, "gap")).against(filled)
        if (narrowed := proximity._narrowed()) is None:
            return self._donors.refill(proximity, filled, gaps)
        proximity, rows = narrowed
        return self._donors.only(rows).refill(proximity, filled, gaps)

    def _fit(self, X: Any, y: Any) -> tuple[InputTable, np.ndarray, np.ndarray]:
        settings = self.get_params()
        check_present(CLASSIFIER_RULES, settings)
        check_parameter({"max_iter": CLASSIFIER_RULES["n_estimators"]}, "max_iter", settings["max_iter"])
        schema, matrix = learn(X, settings["categorical_features"])
        table, seed = schema.open(X), draw_seed(settings["random_state"])
        values = _dense(table, matrix)
        donors = Donors(
            values, schema.n_levels, [each for each, levels in schema.fields.levels.items() if levels.pooled]
        )
        if len(empty := np.flatnonzero(np.isnan(donors.starts))):
            labels = empty if schema.names is None else schema.names[empty]
            warnings.warn(f"These columns have no values, and stay missing: {labels}.", stacklevel=3)
        gaps = np.isnan(values) & ~np.isnan(donors.starts)
        n_rounds, verbose = settings.pop("max_iter"), settings.pop("verbose")
        n_rounds = n_rounds if gaps.any() else 1
        settings.update(categorical_features=schema.n_levels > 0)
        if matrix.gpu is not None and settings["device"] == "auto":
            settings.update(device=f"cuda:{matrix.gpu}")
        y = None if y is None else to_host(y)
        filled = np.where(gaps, donors.starts, values)
        with progress_bar(verbose, n_rounds, "round", "Imputing") as advance:
            for round_seed in np.random.default_rng(seed).integers(2**63, size=n_rounds).tolist():
                forest, rows = _fit_forest(settings | {"random_state": round_seed}, filled, y)
                if gaps.any():
                    filled = donors.refill(Proximity(forest, rows, "gap"), filled, gaps)
                advance(1)
        for levels in forest._fitted.schema.fields.levels.values():
            levels.new_share = 1.0  # the table's own schema warns of new levels, and by their names
        fitted = {"forest_": forest, "n_iter_": n_rounds, "n_features_in_": schema.n_features}
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(fitted, **({} if schema.names is None else {"feature_names_in_": schema.names.copy()}))
        self._schema, self._donors, self._forest_rows = schema, donors, rows
        return table, gaps, filled

    def _as_given(self, table: InputTable, gaps: np.ndarray, filled: np.ndarray) -> Any:
        result = fill_gaps(self._schema, table, gaps, filled, self._donors.are_whole)
        if table.gpu is None:
            return result
        with arrays_on(table.gpu) as xp:
            return xp.asarray(result)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _to_plain(self, attributes: dict[str, Any]) -> dict[str, Any]:
        if "_schema" in attributes:
            attributes.update(_schema=self._schema.to_state(), _donors=vars(self._donors))
        return attributes

    def _from_plain(self, attributes: dict[str, Any]) -> dict[str, Any]:
        if "_schema" in attributes:
            attributes["_schema"] = Schema.from_state(*attributes["_schema"])
            attributes["_donors"] = Donors.from_state(attributes["_donors"])
        return super()._from_plain(attributes)


def _dense(table: InputTable, matrix: Matrix) -> np.ndarray:
    """A float64 copy on the host."""
    if isinstance(table.source, HostArray) and isinstance(table.source.data, SparseSlices):
        raise TypeError("ProximityImputer does not take sparse data, whose absent entries are zeros. Use .toarray().")
    with arrays_on(matrix.gpu):
        return np.array(to_host(matrix.values[0 : table.shape[0]]), np.float64, order="C")


def _fit_forest(settings: dict[str, Any], filled: np.ndarray, y: np.ndarray | None) -> tuple[Forest, np.ndarray]:
    """A forest, and the rows that it was fitted on."""
    if y is None:
        filled, y = with_resampled_copy(Matrix(filled, filled.dtype, None), settings["random_state"])
    kind = RandomForestRegressor if _are_amounts(y) else RandomForestClassifier
    return kind(**settings).fit(filled, y), filled


def _are_amounts(y: np.ndarray) -> bool:
    if y.dtype == object and all(isinstance(value, Real) for value in y.flat):
        y = y.astype(np.float64)
    return y.dtype.kind in "iuf" and bool((y != np.rint(y)).any() or len(np.unique(y)) > MOST_CLASSES)
