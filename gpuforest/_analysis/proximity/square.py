"""The proximities of a table's rows to each other."""

from typing import Any

import numpy as np

from gpuforest_kernels.arrays import Array
from gpuforest_kernels.model.slicing import leaf_starts

from ..._execution import RunOptions
from ..._fit.resampling import with_resampled_copy
from ..._fit.training_rows import TrainingRows, read_training_rows
from ..._inputs import Matrix, to_host
from ..._inputs.targets import read_targets
from ..._model import FittedForest
from .context import Context
from .leaf_index import index_rows, index_training_rows
from .matrix import ProximityMatrix, check_count, on_its_device
from .outliers import scaled_by_class
from .pairs import Pairing
from .prototypes import Prototypes, find_prototypes
from .scaling import classical_scaling, cluster, directions

KINDS = ("plain", "oob", "gap")


class SquareProximity(ProximityMatrix):
    """All of `gpuforest.Proximity` but its constructor."""

    def __init__(
        self, fitted: FittedForest, X: Any, kind: str, options: RunOptions, is_unsupervised: bool = False
    ) -> None:
        if not isinstance(kind, str) or kind not in KINDS:
            raise ValueError(f"kind must be 'plain', 'oob' or 'gap'. Got {kind!r}.")
        self._model, self._schema, self._classifies = fitted.model, fitted.schema, fitted.is_classifier
        self._matrix = self._schema.read(X)
        context, totals = Context.plan(fitted, options, self._matrix), np.empty(0, np.int32)
        with context.execution.entered():
            if kind == "plain":
                queries = columns = index_rows(context, self._model, self._matrix)
            else:
                purpose = f"Proximity of the kind {kind!r}"
                if is_unsupervised:
                    training = _real_and_resampled(fitted, self._matrix, purpose)
                else:
                    training = read_training_rows(fitted, X, purpose)
                queries, columns = index_training_rows(context, self._model, training, self._matrix, kind, purpose)
            if kind == "gap":
                totals = np.insert(self._model.leaf_weights.unpack(), leaf_starts(self._model.trees)[:-1], 1)
            super().__init__(Pairing(context, kind, queries, columns, context.xp.asarray(totals)), context.held_on)

    @on_its_device
    def against(self, X: Any) -> ProximityMatrix:
        """The proximities of new rows to this matrix's rows, of the same kind. New rows are out of bag in every tree.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_new, n_features)

        Returns
        -------
        ProximityMatrix of shape (n_new, n)
            With indexing, `toarray`, `tocsr`, `@`, `neighbors` and `votes`.
        """
        context, own, matrix = self._context, self._pairing, self._schema.read(X)
        return ProximityMatrix(
            Pairing(context, self.kind, index_rows(context, self._model, matrix), own.columns, own.totals), matrix.gpu
        )

    @on_its_device
    def neighbors(self, k: int, X: Any = None) -> tuple[Array, Array]:
        """Each row's `k` closest other rows, closest first. Of equally close ones, the lower comes first.

        Parameters
        ----------
        k : int
        X : array, sparse matrix or data frame of shape (n_new, n_features), optional
            Find the neighbours of these rows instead, as `against(X).neighbors(k)`.

        Returns
        -------
        indices : int64 array of shape (n, k) or (n_new, k)
            -1 where a row has no more neighbours with a proximity above zero.
        proximities : float64 array of the same shape
            0 in those places.
        """
        if X is not None:
            return self.against(X).neighbors(k)
        context, xp = self._context, self._context.xp
        found = self._nearest(check_count("k", k) + 1)
        past_itself = xp.cumsum(found[0][:, :-1] == xp.arange(len(self))[:, None], axis=1, dtype=np.int32) > 0
        indices, proximities = (context.deliver(xp.where(past_itself, each[:, 1:], each[:, :-1])) for each in found)
        return indices, proximities

    @on_its_device
    def outlier_scores(self, y: Any = None) -> Array:
        """How far each row lies from the others of its class.

        The raw score is n over the sum of the row's squared proximities to its class, itself included. The class's
        median is taken from that, and the rest divided by the class's median absolute deviation.

        Parameters
        ----------
        y : array-like of shape (n,), optional
            Class labels. Without them, or with the numbers of a regression, all rows are one class.

        Returns
        -------
        float64 array of shape (n,)
            Higher is further out. For the kinds "oob" and "gap", a row that every tree drew has NaN.

        Notes
        -----
        The median absolute deviation has no factor of 1.4826. If it is 0, as with many duplicates, the mean absolute
        deviation takes its place. If that is 0 too, the class's scores are 0.

        With "gap", a row that meets none of its class gets twice the highest other raw score, and two wrong rows that
        lie together can hide each other.
        """
        labels = np.zeros(len(self), np.int32)
        if y is not None:
            y = self._one_for_each_row(y)
            if self._classifies or y.dtype.kind not in "iuf":
                labels = self._read_classes(y)[0]
        context, queries = self._context, self._pairing.queries
        sums = context.to_host(self._pairing.sums_of_squares(context.xp.asarray(labels)))
        return context.deliver(scaled_by_class(sums, labels, context.to_host((queries.n_trees > 0)[queries.group_of])))

    @on_its_device
    def embedding(self, n_components: int = 2) -> Array:
        """Coordinates whose squared distances come close to 1 - proximity: classical scaling.

        For the kinds "oob" and "gap", the matrix is averaged with its transpose and given ones on its diagonal.

        Parameters
        ----------
        n_components : int, default=2

        Returns
        -------
        float64 array of shape (n, n_components)
            Centred, with the widest column first. A column is zero if the distances have no such dimension.

        Notes
        -----
        Each column has its furthest row on the positive side. SciPy's `eigsh` finds the axes from a few dozen products,
        to a tolerance of 1e-7.
        """
        return self._context.deliver(
            classical_scaling(self._pairing, check_count("n_components", n_components, len(self)))
        )

    @on_its_device
    def clusters(self, n_clusters: int, n_components: int | None = None) -> Array:
        """Clusters found by k-means on the rows' directions in the embedding.

        Directions are taken from where a row would lie that met no other, so that a cluster keeps its thin fringe.

        Parameters
        ----------
        n_clusters : int
        n_components : int, optional
            The embedding's dimensions. By default `n_clusters - 1`, which is what so many clusters can span.

        Returns
        -------
        int64 array of shape (n,)
            Clusters are numbered from 0 in the order of their first rows.

        Notes
        -----
        Scaling puts the fringes of all clusters near one point, so k-means on the coordinates themselves would join
        them. The same input always gives the same clusters.
        """
        n_clusters = check_count("n_clusters", n_clusters, len(self))
        n_components = max(n_clusters - 1, 1) if n_components is None else n_components
        points = classical_scaling(self._pairing, check_count("n_components", n_components, len(self)))
        return self._context.deliver(cluster(directions(self._pairing, points), n_clusters))

    @on_its_device
    def prototypes(self, y: Any, k: int = 20) -> Prototypes:
        """A typical row for each class: the medians and modes of its densest row and that row's closest classmates.

        The densest row has the highest sum of squared proximities to its class. `X` is read again for the values.

        Parameters
        ----------
        y : array-like of shape (n,)
            Class labels, or clusters.
        k : int, default=20
            The most classmates to take.

        Returns
        -------
        Prototypes
            With `classes`, `names`, `values`, `centers` and `members`. It prints as a table.
        """
        context, k, (labels, classes) = (
            self._context,
            check_count("k", k),
            self._read_classes(self._one_for_each_row(y)),
        )
        densities = context.to_host(self._pairing.sums_of_squares(context.xp.asarray(labels)))

        def row_of(row: int) -> np.ndarray:
            return context.to_host(self._dense(np.array([row]), None))[0]

        return find_prototypes(self._schema, self._matrix, classes, labels, densities, row_of, k)

    def _one_for_each_row(self, y: Any) -> np.ndarray:
        y = to_host(y)
        if y.shape[:1] != (len(self),):
            raise ValueError(f"y must have a label for each of the {len(self):,} rows. Its shape is {y.shape}.")
        return y

    def _read_classes(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's class number, and the classes."""
        if y.size != len(y):
            raise ValueError(f"y must have one label a row, and its shape is {y.shape}. Pass one output at a time.")
        if y.dtype.kind == "f" and (np.isfinite(y) & (y != np.rint(y))).any():
            raise ValueError("y must hold class labels, not continuous values. Cut those into ranges first.")
        targets = read_targets(y.ravel(), classify=True)
        return targets.values[0], targets.classes[0]


def _real_and_resampled(fitted: FittedForest, matrix: Matrix, purpose: str) -> TrainingRows:
    """What an unsupervised forest was fitted on, if `matrix` holds its real rows: the copy is drawn again."""
    bootstrap = fitted.bootstraps[0]
    sampling = bootstrap.sampling()
    if 2 * (n_rows := matrix.values.shape[0]) != sampling.n_rows:
        raise ValueError(f"{purpose} needs the {sampling.n_rows // 2:,} training rows, in order. X has {n_rows:,}.")
    return TrainingRows(matrix._replace(values=with_resampled_copy(matrix, bootstrap.seed)[0]), bootstrap, sampling)
