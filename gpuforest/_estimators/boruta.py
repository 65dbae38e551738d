"""Selecting the features that matter more than shuffled copies of the features do."""

import math
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from gpuforest_kernels.cpu.sparse_coding import has_stored_form

from .._inputs import Schema, learn, to_host
from .._inputs.containers import take_columns
from .._inputs.row_data import read_groups
from .._parameters import check_parameters, count_features, draw_seed
from .._progress import progress_bar
from .base import StoredEstimator
from .forest import Forest

# Each column must be tried at about this many roots in a round. With fewer, its importance is mostly luck.
ROOT_TRIALS = 5
# For a forest that would try every column at every node, as a regressor does by default. Fewer find less.
MOST_TRIED = 1000


class BorutaSelector(SelectorMixin, MetaEstimatorMixin, StoredEstimator):
    """Keeps the features that beat the best of their shadows, which are shuffled copies of all the features.

    Each round shuffles the shadows anew, fits a forest on features and shadows together, and takes their out-of-bag
    permutation importances. A feature's p-value is the share of rounds whose best shadow reached its mean importance.
    Since that is the best of all shadows, the p-value is already corrected for the number of features.

    Parameters
    ----------
    forest : gpuforest classifier or regressor
        Each round fits a copy, with a bootstrap and no monotonic constraints, and with more trees if the table is too
        wide for `n_estimators`. If it would try every column at a node, it tries at most 1,000 of the features and
        shadows. Its `device`, `n_jobs` and `verbose` apply.
    n_rounds : int, default=20
        The smallest possible p-value is ``1 / (n_rounds + 1)``.
    alpha : float, default=0.05
        A feature is kept if its p-value is at most this. It bounds the chance of keeping anything from pure noise.
    random_state : int, RandomState, Generator or None, default=None
        None takes the forest's.

    Attributes
    ----------
    p_values_ : array of shape (n_features,)
    importances_ : array of shape (n_features,)
        The rise in out-of-bag error when a feature is shuffled, averaged over the rounds.
    shadow_importances_ : array of shape (n_rounds,)
        That of each round's best shadow.
    n_features_in_ : int
    feature_names_in_ : array of shape (n_features,)
        If `X` had column names.
    """

    def __init__(self, forest: Any, *, n_rounds: int = 20, alpha: float = 0.05, random_state: Any = None) -> None:
        self.forest = forest
        self.n_rounds = n_rounds
        self.alpha = alpha
        self.random_state = random_state

    def fit(self, X: Any, y: Any, **fit_params: Any) -> Self:
        """Find each feature's p-value.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        **fit_params
            For the forest's `fit`, such as `sample_weight`. With `groups`, shadows are shuffled a group at a time.

        Returns
        -------
        self
        """
        self._check_parameters()
        schema, matrix = learn(X, self.forest.categorical_features)
        n_rows, n_features = matrix.values.shape
        if n_rows == 1:
            raise ValueError("BorutaSelector shuffles rows, and X has only 1 sample.")
        groups = read_groups(fit_params.get("groups"), n_rows)
        is_sparse = has_stored_form(matrix.values)
        values = matrix.values.stored("csr") if is_sparse else to_host(matrix.values[0:n_rows])
        forest = self._forest_for(schema, matrix.gpu)
        seed = draw_seed(self.forest.random_state if self.random_state is None else self.random_state)
        random, totals, best_shadows = np.random.default_rng(seed), np.zeros(n_features), np.empty(self.n_rounds)
        with progress_bar(self.forest.verbose, self.n_rounds, "round", "Selecting") as advance:
            for number in range(self.n_rounds):
                # One order for all shadows keeps them as correlated as the features, so their best is a fair rival.
                halves = [values, values[_shuffled_rows(groups, random)]]
                both = scipy.sparse.hstack(halves, "csr") if is_sparse else np.hstack(halves)
                forest.set_params(random_state=int(random.integers(2**32))).fit(both, y, **fit_params)
                importances = forest.oob_importance(both, y).mean
                totals += importances[:n_features]
                best_shadows[number] = importances[n_features:].max()
                advance(1)
        if not np.isfinite(totals).all():
            raise ValueError("The squared errors of these targets are too large for a float. Scale y down.")
        means = totals / self.n_rounds
        # A feature that lowers no error is no better than a shadow that happened to raise it.
        n_beaten = np.searchsorted(np.sort(np.maximum(best_shadows, 0)), means)
        self._schema, self.importances_, self.shadow_importances_ = schema, means, best_shadows
        self.p_values_ = (self.n_rounds + 1 - n_beaten) / (self.n_rounds + 1)
        return self

    def transform(self, X: Any) -> Any:
        """The columns that are kept.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)

        Returns
        -------
        array, sparse matrix or data frame
            A table of the same kind as `X`, with its columns' own types.
        """
        kept = self.get_support(indices=True)
        return take_columns(X, self._schema.open(X), kept.tolist())

    @property
    def n_features_in_(self) -> int:
        """The number of features."""
        return self._schema.n_features

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The training table's column names, if it had any."""
        if (names := self._schema.names) is None:
            raise AttributeError("This selector has no feature_names_in_, because X had no column names.")
        return names.copy()

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.p_values_ <= self.alpha

    def _check_parameters(self) -> None:
        if not isinstance(self.forest, Forest):
            raise TypeError(f"forest must be a gpuforest classifier or regressor, not {type(self.forest).__name__}.")
        check_parameters(self.forest._rules, self.forest._parameters())
        check_scalar(self.n_rounds, "n_rounds", Integral, min_val=1)
        check_scalar(self.alpha, "alpha", Real, min_val=0, max_val=1, include_boundaries="neither")
        if not 1 / (self.n_rounds + 1) <= self.alpha:
            raise ValueError(f"No p-value of {self.n_rounds} rounds can reach alpha={self.alpha}. Raise n_rounds.")

    def _forest_for(self, schema: Schema, gpu: int | None) -> Forest:
        """A copy of the forest that reads the matrix and its shadows."""
        forest, n_columns = clone(self.forest), 2 * schema.n_features
        if forest.max_features is None or (isinstance(forest.max_features, float) and forest.max_features == 1):
            forest.set_params(max_features=min(n_columns, MOST_TRIED))
        n_trees = math.ceil(ROOT_TRIALS * n_columns / count_features(forest.max_features, n_columns))
        if "calibrate" in forest.get_params():
            forest.set_params(calibrate=False)
        return forest.set_params(
            n_estimators=max(forest.n_estimators, n_trees),
            categorical_features=np.tile(schema.n_levels > 0, 2),
            device=f"cuda:{gpu}" if gpu is not None and forest.device == "auto" else forest.device,
            bootstrap=True,
            monotonic_cst=None,
            oob_score=False,
            oob_error_goal=None,
            warm_start=False,
            verbose=0,
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _to_plain(self, attributes: dict[str, Any]) -> dict[str, Any]:
        return attributes | ({"_schema": self._schema.to_state()} if "_schema" in attributes else {})

    def _from_plain(self, attributes: dict[str, Any]) -> dict[str, Any]:
        return attributes | ({"_schema": Schema.from_state(*attributes["_schema"])} if "_schema" in attributes else {})


def _shuffled_rows(groups: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """For each row, the one whose values its shadows take. A group takes another group's rows, in turn.

    A feature that is the same throughout a group is lucky more often, so its shadow must be such a feature too.
    """
    sizes, members = np.bincount(groups), np.lexsort((random.random(len(groups)), groups))
    starts, donors = np.cumsum(sizes) - sizes, random.permutation(len(sizes))[groups]
    places = np.argsort(np.argsort(groups, kind="stable")) - starts[groups]
    return members[starts[donors] + places % sizes[donors]]
