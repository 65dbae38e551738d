"""The parts of the estimators' docstrings that they share."""

import inspect
from collections.abc import Callable

# Each parameter's type and meaning. Its default comes from the signature.
PARAMETERS = {
    "n_estimators": ("int", "The number of trees."),
    "default_quantiles": ('float, sequence of floats or "mean"', "What `predict` gives if it is not told."),
    "max_samples_leaf": ("None", "As in quantile-forest, None means that a leaf keeps all its targets."),
    "criterion": (
        "str",
        'What a split lowers: "gini", "entropy" or "log_loss"; in regression "squared_error", "absolute_error" or '
        '"poisson".',
    ),
    "max_depth": ("int or None", "The most splits on the way to a leaf."),
    "min_samples_split": ("int or float", "The fewest distinct rows in a node that is split. A float is a fraction."),
    "min_samples_leaf": ("int or float", "The fewest distinct rows in a leaf. A float is a fraction."),
    "min_weight_fraction_leaf": ("float", "The smallest share of a tree's weight in a leaf."),
    "max_features": ('"sqrt", "log2", int, float or None', "How many features that vary in a node it tries."),
    "max_leaf_nodes": ("int or None", "The most leaves in a tree. The splits that gain most are kept."),
    "min_impurity_decrease": ("float", "The least that a split must gain, weighted by its node's share of the tree."),
    "bootstrap": ("bool", "Whether each tree draws its rows with replacement, or takes them all."),
    "oob_score": (
        "bool, str or callable",
        'Score the rows that trees left out, by a scorer such as "roc_auc" or a metric if one is given.',
    ),
    "n_jobs": ("int or None", "CPU threads. None uses every core, or a worker's share inside joblib."),
    "random_state": ("int, RandomState, Generator or None", "One seed gives one forest, on any device."),
    "verbose": ("int", "Above 0, show a progress bar."),
    "warm_start": ("bool", "Whether `fit` keeps the fitted trees and adds more, up to `n_estimators`."),
    "class_weight": (
        'dict, list of dicts, "balanced", "balanced_subsample" or None',
        'Multiplies the weights of rows by class. "balanced_subsample" balances the bootstrap of each tree.',
    ),
    "ccp_alpha": ("float", "The cost of a leaf in minimal cost-complexity pruning."),
    "max_samples": (
        'int, float, None, "balanced" or dict',
        "Draws in a bootstrap. A float is a multiple of the rows, and None is 1.0. A classifier also takes a dict of "
        'draws by class, or "balanced", which draws as many from each class as the smallest has rows.',
    ),
    "monotonic_cst": (
        "array-like, dict by column name, or None",
        "For each feature: 1 if predictions must never fall as it rises, -1 if they must never rise, or 0. A "
        "classifier needs two classes, and constrains the probability of the second.",
    ),
    "device": ('"auto", "cpu", "cuda" or "cuda:N"', '"auto" takes a usable GPU for big jobs and for input held there.'),
    "categorical_features": (
        '"from_dtype", or names, indices or a mask',
        "The columns to split on subsets of their levels. By default: string, category and enum columns.",
    ),
    "max_surrogates": ("int", "Surrogate splits kept in a node, for rows that lack its feature."),
    "oob_error_goal": ("float or None", "Stop at the first tree that takes the out-of-bag error below this."),
    "max_iter": ("int", "Rounds of fitting a forest and filling the gaps again."),
    "voting": ('"soft" or "hard"', "Whether a tree gives its leaf's class shares, or one vote."),
    "calibrate": ("bool", "Whether to turn shares of the votes into probabilities that fit the out-of-bag rows."),
    "regression_accuracy": ("float", "A node whose targets all lie this close to its prediction is a leaf."),
}

ATTRIBUTES = """\
estimators_ : list of trees
    `len(forest)` and `forest[i]` reach them too. Changing the list changes the forest.
estimators_samples_ : list of arrays
    The rows that each tree drew.
feature_importances_ : array of shape (n_features,)
    Each feature's share of the decrease in impurity.
n_features_in_, n_outputs_ : int
feature_names_in_ : array of shape (n_features,)
    If `X` had column names.
is_categorical_ : bool array of shape (n_features,), or None if no feature is categorical
n_nodes_ : int
    The nodes of all trees.
device_ : str
    Where the forest was fitted: "cpu" or "cuda:N".
oob_score_ : float
    With `oob_score`: the accuracy or R² on the rows that some tree left out.
oob_error_curve_ : array of shape (n_trees,)
    With `oob_score`: the error rate or mean squared error after each tree."""


def documented[Estimator: type](own_attributes: str, shared: str = ATTRIBUTES) -> Callable[[Estimator], Estimator]:
    """Append the sections on parameters and attributes to a class's docstring."""

    def append(estimator: Estimator) -> Estimator:
        lines = [inspect.cleandoc(estimator.__doc__ or ""), "", "Parameters", "----------"]
        for name, parameter in inspect.signature(estimator).parameters.items():
            kind, meaning = PARAMETERS[name]
            lines += [f"{name} : {kind}, default={parameter.default!r}", f"    {meaning}"]
        estimator.__doc__ = "\n".join([*lines, "", "Attributes", "----------", own_attributes, shared])
        return estimator

    return append
