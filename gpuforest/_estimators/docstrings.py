"""The parts of the estimators' docstrings that they share."""

import inspect
import re
from collections.abc import Callable

# Each parameter's default comes from the signature.
PARAMETERS = """\
n_estimators : int
    The number of trees.
default_quantiles : float, sequence of floats or "mean"
    What `predict` gives if it is not told.
max_samples_leaf : None
    As in quantile-forest, None means that a leaf keeps all its targets.
criterion : str
    What a split lowers. For a classifier it is "gini", or "entropy" and its synonym "log_loss". For a regressor it is
    "squared_error" and its synonym "friedman_mse", "absolute_error" or "poisson".
max_depth : int or None
    The most splits on the way to a leaf.
min_samples_split : int or float
    The fewest distinct rows in a node that is split. A float is a fraction of the rows.
min_samples_leaf : int or float
    The fewest distinct rows in a leaf. A float is a fraction of the rows.
min_weight_fraction_leaf : float
    The smallest share of a tree's draws in a leaf, or without a bootstrap of its weight.
max_features : "sqrt", "log2", int, float or None
    How many features a node tries. A float is a fraction, and None is all. Features that are constant in the node do
    not count.
max_leaf_nodes : int or None
    The most leaves in a tree. It keeps the splits that best-first growth would make.
min_impurity_decrease : float
    The least that a split must gain, weighted by its node's share of the tree.
bootstrap : bool
    Whether each tree draws its rows with replacement, or takes them all.
oob_score : bool, str or callable
    Whether to predict and score each row with the trees that left it out. True scores by accuracy or R², unweighted.
    With several class outputs, a row counts if all are right.

    It may also be the name of a scikit-learn scorer, a scorer from `make_scorer`, or a metric `(y_true, y_pred)`, to
    which a classifier passes positions in `classes_`, not labels. A metric that ranks, such as `roc_auc_score` or
    `log_loss`, gets the probabilities. So does your own, if its second argument is named `y_score` or `y_proba`.

    A row that every tree drew is predicted as NaN and is not scored, with a warning. A row of zero weight gets the
    prediction of all trees, and is not scored either.
n_jobs : int or None
    The number of CPU threads, where -1 is all cores and -2 is all but one. None is every core that the process may
    use, up to `OMP_NUM_THREADS`, or else the `n_jobs` of `joblib.parallel_config`. Inside joblib, None is a worker
    process's share of the cores, or one in a worker thread.
random_state : int, RandomState, Generator or None
    One seed gives one forest, on any device. None draws the seed from NumPy's global state.
verbose : int
    Above 0, fits and all but the smallest predictions show a progress bar.
warm_start : bool
    Whether `fit` keeps the fitted trees and adds more, up to `n_estimators`, with the seed of the first fit.

    The rows may change, but the features, the classes, the outputs, `monotonic_cst` and a regressor's criterion may
    not. Each column is read as it was in the first fit. It may lack levels, but a new level is an error, unless the
    column had too many to keep apart. Out-of-bag results and intervals need the same rows, targets, weights and number
    of draws in every fit.
class_weight : dict, list of dicts, "balanced", "balanced_subsample" or None
    Multiplies the weights of the rows by class, with a dict for each output. "balanced" weighs each class by the
    inverse of its total `sample_weight`. "balanced_subsample" leaves the draws alone, and scales the classes in each
    tree's bag to equal weights. With several outputs the weights multiply, and both take them from the whole table.
ccp_alpha : float
    The cost of a leaf in minimal cost-complexity pruning, which is applied after `max_leaf_nodes`.
max_samples : int, float, None, "balanced" or dict
    How many rows each tree draws. A float is a multiple of the rows, and None is 1.0.

    A classifier also takes a dict of draws by class. There a float is a multiple of the class's rows, and a class that
    is not named gets 1.0. A class is drawn at most twice its rows, and those draws count for all that were asked for.

    "balanced" draws as many rows from each class as the smallest class has. If that is under 32, or under the square
    root of all rows, it draws the larger of those numbers from the other classes, and twice its rows from the small
    one. Without a bootstrap it keeps each row of a larger class by chance.
monotonic_cst : array-like, dict by column name, or None
    For each feature: 1 if predictions must never fall as it rises, -1 if they must never rise, or 0. A dict leaves the
    other columns free. A classifier constrains the probability of the second of its two classes.

    The constraint holds with any criterion, weights, pruning or voting, among the values that are not missing. It is
    refused for a categorical column, for more than two classes, for several outputs, and with `max_surrogates`,
    since a surrogate split has no bound.
device : "auto", "cpu", "cuda" or "cuda:N"
    Where to work. "auto" takes the GPU that holds the input, or else a usable GPU if that should be faster.
categorical_features : "from_dtype", names, indices, a mask or None
    The columns to split on sets of their levels. "from_dtype" takes columns of a categorical type, and text that does
    not spell numbers or dates.
max_surrogates : int
    How many surrogate splits a node keeps, for rows that lack its feature. It is capped at the number of other
    features. In a warm start, each tree keeps the surrogates that it was fitted with.
oob_error_goal : float or None
    Stop at the first tree after which `oob_error_curve_` is below this and 99% of the rows have an out-of-bag vote,
    which takes about eleven trees. The fit sets the `oob_` attributes, with no warning about the other rows. The last
    error was picked for being low, so it is a little optimistic.

    The forest equals one fitted with that many trees. So that devices agree, a mean squared error or the error of
    several outputs must be below the goal by a relative 1e-11. A warm start adds no tree once the goal is met.
max_iter : int
    Rounds of fitting a forest and filling the gaps again.
voting : "soft" or "hard"
    Whether a tree gives its leaf's class shares, or one vote. It can be changed after a fit without `calibrate`.
calibrate : bool
    Whether to turn shares of the votes into probabilities that fit the out-of-bag rows. Predictions, reports and the
    `oob_` attributes then follow those probabilities. Only `oob_error_curve_`, `oob_error_goal`, importances,
    explanations and single trees use the plain votes.

    No probability is exactly 0, and on a small table the map stays close to the votes. It undoes the shift of
    `class_weight` and of drawing by class, but not that of `sample_weight`, which says how common a row really is.
    Learning the map takes an array of rows x classes.
regression_accuracy : float
    A node whose targets all lie this close to its prediction is a leaf."""

ATTRIBUTES = """\
estimators_ : list of trees
    `len(forest)` and `forest[i]` reach them too. Changing the list changes the forest.
estimators_samples_ : list of arrays
    The rows that each tree drew.
feature_importances_ : array of shape (n_features,)
    Each feature's share of the decrease in impurity.
n_features_in_ : int
n_outputs_ : int
feature_names_in_ : array of shape (n_features,)
    If `X` had column names.
is_categorical_ : bool array of shape (n_features,), or None if no feature is categorical
n_nodes_ : int
    The nodes of all trees.
device_ : str
    Where the forest was fitted: "cpu" or "cuda:N".
oob_score_ : float
    With `oob_score`: the score on the rows that some tree left out.
oob_error_curve_ : array of shape (n_trees,)
    With `oob_score`: the error rate or mean squared error after each tree, averaged over the outputs."""


def documented[Estimator: type](own_attributes: str, shared: str = ATTRIBUTES) -> Callable[[Estimator], Estimator]:
    """Append the sections on parameters and attributes to a class's docstring."""
    entries = {entry.split()[0]: entry for entry in re.split(r"\n(?=\w)", PARAMETERS)}

    def append(estimator: Estimator) -> Estimator:
        lines = [inspect.cleandoc(estimator.__doc__ or ""), "", "Parameters", "----------"]
        for name, parameter in inspect.signature(estimator).parameters.items():
            lines.append(entries[name].replace("\n", f", default={parameter.default!r}\n", 1))
        estimator.__doc__ = "\n".join([*lines, "", "Attributes", "----------", own_attributes, shared])
        return estimator

    return append
