"""What the forests on tables and on images share: one fitted forest, its attributes, and its files and pickles."""

import os
from functools import cached_property
from typing import Any, ClassVar, Self, cast

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, is_classifier
from sklearn.exceptions import NotFittedError

from .._evaluation.reports import oob_report
from .._execution import RunOptions
from .._model import ClassLabels, FittedForest, OobResults
from .._model.checks import check_forest
from .._model.state import from_state, to_state
from .._parameters import Rule, check_present
from .._storage.files import write_estimator
from .._storage.pickles import Stored, public_class
from .lazy import cheap_names


class StoredEstimator(Stored, BaseEstimator):
    def _from_plain(self, attributes: dict[str, Any]) -> dict[str, Any]:
        """An older pickle lacks the parameters that came later. A subclass has them too, whatever its signature."""
        return vars(public_class(self)()) | attributes


class BaseForest(StoredEstimator):
    """The fitted attributes are read-only views of `_fitted`."""

    _rules: ClassVar[dict[str, Rule]]
    _fitted_type: ClassVar[type[FittedForest]] = FittedForest

    device: str
    n_jobs: int | None
    verbose: int

    @cached_property
    def _fitted(self) -> FittedForest:
        """A fit sets this in one assignment, which neither Ctrl-C nor another thread can find half done.

        A method reads it once, since another thread may replace it.
        """
        raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first.")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the forest to one file, which `gpuforest.load` opens on any machine.

        Parameters
        ----------
        path : str or path-like

        Notes
        -----
        It writes a draft beside the target, flushes it to disk and renames it. A save that fails or is interrupted
        leaves the old file as it was. Only a process that is killed outright leaves a `.gpuforest-*` folder behind.
        Equal forests give equal bytes.

        A new file gets the permissions that the umask allows. A replaced file keeps its permissions, and also its owner
        and group if the process may set them. If the group cannot be kept, the new group may do only what everybody
        could.
        """
        fitted, kind = self._fitted, public_class(self)
        parameters = {name: value for name in kind._get_param_names() if not callable(value := getattr(self, name))}
        # Whatever was set since the fit, an old file must not give way to one that `load` would refuse.
        check_present(self._rules, parameters)
        write_estimator(path, kind.__name__, parameters, to_state(fitted))

    @property
    def n_nodes_(self) -> int:
        """The nodes of all trees."""
        return len(self._fitted.trees.nodes)

    @property
    def device_(self) -> str:
        """Where the forest was fitted."""
        return self._fitted.device

    @property
    def oob_score_(self) -> float:
        """With `oob_score`: the score on the rows that some tree left out."""
        return oob_of(self._fitted, "oob_score_").score

    @property
    def oob_report_(self) -> Any:
        """With `oob_score`: the report that `evaluate` gives, for the out-of-bag predictions.

        It covers the same rows as `oob_score_`, each counted once.
        """
        return oob_report(self._fitted)

    __dir__ = cheap_names

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def _options(self) -> RunOptions:
        return RunOptions(self.device, self.n_jobs, self.verbose)

    def _check_loaded(self, fitted: Any) -> None:
        """Raise a ValueError unless a fit of this estimator could have given the forest."""
        check_forest(fitted, is_classifier(self))

    @classmethod
    def _from_file(cls, parameters: dict[str, Any], state: dict[str, Any]) -> Self:
        check_present(cls._rules, parameters)
        forest = cls(**parameters)
        forest._fitted = from_state(cls._fitted_type, state)
        forest._check_loaded(forest._fitted)
        return forest

    def _to_plain(self, attributes: dict[str, Any]) -> dict[str, Any]:
        if "_fitted" in attributes:
            attributes["_fitted"] = to_state(attributes["_fitted"])
        return attributes

    def _from_plain(self, attributes: dict[str, Any]) -> dict[str, Any]:
        if "_fitted" in attributes:
            attributes["_fitted"] = from_state(self._fitted_type, attributes["_fitted"])
        return super()._from_plain(attributes)


class BaseClassifier(ClassifierMixin, BaseForest):
    voting: str

    @property
    def classes_(self) -> Any:
        """The sorted labels, or a list with those of each output."""
        return one_or_each(self._fitted.targets.classes)

    @property
    def n_classes_(self) -> Any:
        """The number of classes, or a list with that of each output."""
        return one_or_each(list(map(len, self._fitted.targets.classes)))

    @property
    def oob_decision_function_(self) -> np.ndarray:
        """With `oob_score`: class shares from the trees that left each row out, or NaN if none did.

        With several outputs its shape is (rows, classes, outputs), padded with zeros. If over seven eighths of it is
        zero, the forest and its file hold only the other shares, and the array is made when it is first read. With over
        64 classes and no calibration, `fit` needs no array of rows x classes either.
        """
        fitted = self._fitted
        oob = oob_of(fitted, "oob_decision_function_")
        return fitted.cached("oob shares", lambda: oob.probabilities(cast(ClassLabels, fitted.targets)))


def oob_of(fitted: FittedForest, attribute: str) -> OobResults:
    if fitted.oob is None:
        raise AttributeError(f"This forest has no {attribute}. Fit it with oob_score=True.")
    return fitted.oob


def one_or_each(by_output: list[Any]) -> Any:
    return by_output[0] if len(by_output) == 1 else list(by_output)
