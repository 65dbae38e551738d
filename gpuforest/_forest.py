"""The estimators."""

from typing import Any

import numpy as np
from gpuforest_kernels import cpu, plan, timing
from gpuforest_kernels.model import ModelBuilder
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin


class _Forest(BaseEstimator):
    def __init__(
        self,
        n_estimators=100,
        *,
        criterion="gini",
        max_depth=None,
        max_features="default",
        min_samples_leaf=1,
        bootstrap=True,
        random_state=0,
        n_jobs=2,
        device="cpu",
        random_cuts=False,
    ):
        vars(self).update({name: value for name, value in locals().items() if name != "self"})

    def _back_end(self):
        if self.device == "cpu":
            return cpu
        from gpuforest_kernels import cuda

        return cuda

    def fit(self, X: Any, y: Any) -> Any:
        back_end, (n_rows, n_features) = self._back_end(), X.shape
        exponent, classes = 0, np.zeros(1, int)
        if isinstance(self, ClassifierMixin):
            self.classes_, labels = np.unique(y, return_inverse=True)
            targets, classes[0], default = labels.astype(np.int32)[None], len(self.classes_), int(n_features**0.5)
        else:
            (targets, exponent), default = plan.scale_targets(np.asarray(y, np.float64)[None]), n_features
        sampling, _ = plan.plan_sampling(n_rows, n_rows if self.bootstrap else 0, None)
        growth = plan.plan_growth(
            sampling,
            seed=self.random_state,
            n_features=n_features,
            n_outputs=1,
            n_classes=int(classes.sum()),
            target_exponent=exponent,
            entropy=self.criterion == "entropy",
            random_cuts=self.random_cuts,
            max_features=self.max_features if isinstance(self.max_features, int) else default,
            max_depth=self.max_depth,
            min_samples_split=2,
            min_samples_leaf=self.min_samples_leaf,
            min_weight_fraction_leaf=0.0,
            min_impurity_decrease=0.0,
            regression_accuracy=0.0,
        )
        with timing.stage("encode"):
            coded = back_end.encode(X, X.dtype, np.zeros(n_features, bool), self.n_jobs)
        builder = ModelBuilder(np.zeros(n_features, int), classes)
        with timing.stage("grow"):
            for grown in back_end.grow(coded, targets, sampling, growth, range(self.n_estimators), self.n_jobs):
                builder.add(grown, coded, back_end.to_host)
        self._model, self._exponent = builder.build(), exponent
        self.n_nodes_ = len(self._model.trees.nodes)
        return self

    def _mean_votes(self, X):
        return self._back_end().votes(self._model, X, X.dtype, False, self.n_jobs) / self.n_estimators


class RandomForestClassifier(ClassifierMixin, _Forest):
    def predict_proba(self, X):
        return self._mean_votes(X)

    def predict(self, X):
        return self.classes_[self._mean_votes(X).argmax(1)]


class RandomForestRegressor(RegressorMixin, _Forest):
    def predict(self, X):
        return np.ldexp(self._mean_votes(X)[:, 0], self._exponent)
