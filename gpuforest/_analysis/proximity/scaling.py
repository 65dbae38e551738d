"""Classical scaling of proximities, and clusters from it.

The solvers run on one thread of the host, because their sums would otherwise depend on the number of threads. The
products that they ask for run on the execution's device.
"""

import numpy as np

from .pairs import Pairing

# Up to this many groups the whole matrix is decomposed, which is faster and is sure to find repeated eigenvalues.
DENSE_GROUPS = 256
# The iterative solver stops once each residual is this small beside its eigenvalue.
TOLERANCE = 1e-7
# An eigenvalue below this, times the number of rows, is rounding.
ROUNDING = 1e-13
K_MEANS_STARTS = 10


def classical_scaling(pairing: Pairing, n_components: int) -> np.ndarray:
    """float64 (rows, n_components).

    With S the symmetric proximities and J the centring matrix, the inner products are -J (1 - S) J / 2 = J S J / 2.
    A group of m rows stands for them all, scaled by the root of m, which keeps the problem symmetric.
    """
    from scipy.linalg import eigh
    from scipy.sparse.linalg import LinearOperator, eigsh
    from threadpoolctl import threadpool_limits

    context, index = pairing.context, pairing.queries
    n_groups, n_found = index.n_groups, min(n_components, index.n_groups)
    is_dense = n_groups <= max(DENSE_GROUPS, 3 * n_found)
    # A few copies of the matrix, or the solver's basis and its vectors.
    n_numbers = 6 * n_groups**2 if is_dense else (5 * n_found + 40) * n_groups
    what = f"An embedding in {n_components:,} dimensions"
    context.require_memory(8 * (n_numbers + index.n_rows * n_components), what, "Ask for fewer.", on_host=True)
    roots = np.sqrt(np.diff(context.to_host(index.rows.start)))[:, None]

    def centred(vectors: np.ndarray) -> np.ndarray:
        return vectors - roots * (roots.T @ vectors / index.n_rows)

    def multiply(vectors: np.ndarray) -> np.ndarray:
        sums = context.xp.asarray(roots * centred(vectors.reshape(n_groups, -1)))
        result = centred(roots * context.to_host(pairing.symmetric_product(sums))) / 2
        bar.update()
        return result

    with threadpool_limits(1), context.progress("Scaling", None, " products") as bar:
        if is_dense:
            values, vectors = eigh(multiply(np.eye(n_groups)))
        else:
            start = centred(np.random.default_rng(0).standard_normal((n_groups, 1)))
            operator = LinearOperator((n_groups, n_groups), multiply, dtype=np.float64)
            values, vectors = eigsh(operator, n_found, which="LA", v0=start[:, 0], tol=TOLERANCE)
    widest = np.argsort(-values, kind="stable")[:n_found]
    lengths = np.sqrt(np.where(values[widest] > ROUNDING * index.n_rows, values[widest], 0))
    points = np.zeros((index.n_rows, n_components))
    points[:, :n_found] = (vectors[:, widest] / roots * lengths)[context.to_host(index.group_of)]
    # An eigenvector has no sign of its own, so each column's furthest row is put on the positive side.
    points *= np.where(points[np.abs(points).argmax(axis=0), np.arange(n_components)] < 0, -1, 1)
    return points


def directions(pairing: Pairing, points: np.ndarray) -> np.ndarray:
    """float64 (rows, components + 1): unit vectors to the `points` from where a row would lie that met no other.

    Rows at the fringe of any cluster meet few others, so scaling puts them all near that origin, and k-means would
    make them one cluster. Proximities are inner products about the origin, and a row's mean proximity is its inner
    product with the centroid. That places the centroid, partly in the embedding and partly on one more axis.
    """
    from threadpoolctl import threadpool_limits

    context, index, points = pairing.context, pairing.queries, points * 2**0.5
    sizes = context.xp.diff(index.rows.start).astype(np.float64)[:, None]
    means = context.to_host(pairing.symmetric_product(sizes))[context.to_host(index.group_of), 0] / index.n_rows
    spreads = np.square(points).sum(axis=0)
    with threadpool_limits(1):
        centroid = means @ points / np.where(spreads > 0, spreads, 1)
        points += centroid
        rest = means.mean() - centroid @ centroid
        heights = (means - points @ centroid) / rest**0.5 if rest > TOLERANCE * means.mean() else 0 * means
    points = np.column_stack([points, heights])
    lengths = np.linalg.norm(points, axis=1, keepdims=True)
    return points / np.where(lengths > 0, lengths, 1)


def cluster(points: np.ndarray, n_clusters: int) -> np.ndarray:
    """int64 (rows,), numbered in the order of first appearance."""
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        labels = KMeans(n_clusters, n_init=K_MEANS_STARTS, random_state=0).fit_predict(points)
    _, firsts, labels = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[labels]
