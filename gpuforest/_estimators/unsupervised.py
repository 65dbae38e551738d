"""A forest without labels."""

import os
import warnings
from dataclasses import replace
from typing import Any, Self

from sklearn.utils.validation import check_is_fitted

from .._fit.resampling import with_resampled_copy
from .._inputs import learn
from .._parameters import CLASSIFIER_RULES, check_present, draw_seed
from .base import StoredEstimator
from .classifiers import RandomForestClassifier
from .docstrings import documented
from .lazy import cheap_names

ATTRIBUTES = """\
forest_ : RandomForestClassifier
    Its classes are False for a resampled row and True for a real one.
oob_score_ : float
    The share of rows that it tells apart out of bag. Near 0.5, the columns look independent and proximities say little.
feature_importances_ : array of shape (n_features,)
    Large for the columns that depend on others.
n_features_in_ : int
feature_names_in_ : array of shape (n_features,)
    If `X` had column names."""


@documented(ATTRIBUTES, shared="")
class UnsupervisedForest(StoredEstimator):
    """A forest that tells the rows from a copy in which each column is resampled on its own.

    It learns how the columns depend on each other. Pass it to `Proximity` for clusters, outliers and an embedding.

    The fit holds a dense matrix of twice the rows, for sparse input too.
    """

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        max_depth: int | None = None,
        min_samples_leaf: float = 1,
        max_features: str | float | None = "sqrt",
        max_samples: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        device: str = "auto",
        categorical_features: Any = "from_dtype",
        max_surrogates: int = 0,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.max_features = max_features
        self.max_samples = max_samples
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.device = device
        self.categorical_features = categorical_features
        self.max_surrogates = max_surrogates

    def fit(self, X: Any, y: Any = None) -> Self:
        """Grow the forest.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
        y : ignored

        Returns
        -------
        self
        """
        settings = self.get_params()
        check_present(CLASSIFIER_RULES, settings)
        schema, matrix = learn(X, settings["categorical_features"])
        seed = draw_seed(settings["random_state"])
        forest = RandomForestClassifier(**settings, oob_score=True)
        forest.set_params(random_state=seed, categorical_features=schema.n_levels > 0)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Some inputs do not have OOB scores")
            forest.fit(*with_resampled_copy(matrix, seed))
        # The real rows hold every level number, so the trees mean the same under the schema of the user's table.
        forest.set_params(categorical_features=settings["categorical_features"])
        forest._fitted = replace(forest._fitted, schema=schema)
        self.forest_ = forest
        return self

    def set_params(self, **params: Any) -> Self:
        """Set parameters. `device`, `n_jobs` and `verbose` also act on the fitted forest.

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
            self.forest_.set_params(device=self.device, n_jobs=self.n_jobs, verbose=self.verbose)
        return self

    def proximity(self, A: Any, B: Any = None) -> Any:
        """The share of trees in which rows meet in a leaf, as `RandomForestClassifier.proximity` gives it.

        Parameters
        ----------
        A : table of shape (n_a, n_features), or one row
        B : table of shape (n_b, n_features), or one row, optional

        Returns
        -------
        array of shape (n_a, n_b), or a float for two single rows
        """
        return self._classifier().proximity(A, B)

    def apply(self, X: Any) -> Any:
        """The leaf that each row reaches in each tree.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)

        Returns
        -------
        int32 array of shape (n_samples, n_estimators)
        """
        return self._classifier().apply(X)

    def save(self, path: str | os.PathLike) -> None:
        """Write `forest_` to a file. `gpuforest.load` gives it back, and it has the same proximities.

        Parameters
        ----------
        path : str or path-like
        """
        self._classifier().save(path)

    oob_score_ = property(lambda self: self._classifier().oob_score_, doc="The share of rows told apart out of bag.")
    feature_importances_ = property(
        lambda self: self._classifier().feature_importances_, doc="Shares of the decrease in impurity."
    )
    n_features_in_ = property(lambda self: self._classifier().n_features_in_, doc="The number of features.")
    feature_names_in_ = property(
        lambda self: self._classifier().feature_names_in_, doc="The training table's column names."
    )

    __dir__ = cheap_names

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _classifier(self) -> RandomForestClassifier:
        check_is_fitted(self)
        return self.forest_
