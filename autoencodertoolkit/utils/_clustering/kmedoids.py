"""k-medoids, without the matrix of all distances."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from ..._core.inputs import checks
from ..._core.noise import generator
from ..._core.stream.generator import Stream
from ...typing import Data, Key
from .samples import BLOCK, Centroids, Indices, as_rows, clusterable, finite
from .seeding import spread_out

Metric = str | Callable[[np.ndarray, np.ndarray], float]
_Distances = Callable[[Indices, Indices | slice], Float[np.ndarray, "first second"]]

_JURY = 512  # the members against which those of a large cluster are first ranked
_ITERATIONS = 200  # where Clustering.jl stops


def centroids_kmedoids(
    x: Data, n_centroids: int, dist: Metric = "euclidean", *, assign: bool = False, key: Key = None
) -> Centroids | tuple[Centroids, Indices]:
    """Picks the samples at the centres of a k-medoids clustering, in memory linear in their number.

    From a k-means++ start, it alternates between assigning each sample to its nearest medoid and moving
    each medoid to the member with the least total distance to its cluster. In a cluster of over 2,048
    samples, members that do badly against a part of it are ruled out first.

    Args:
        x: Vectors or images, with samples along the last axis.
        n_centroids: The number of clusters. None is left empty.
        dist: The name of a metric in SciPy or scikit-learn, or a function of two samples.
        assign: Whether to return the 0-based cluster of each sample as well.
        key: Seeds the search, in place of the global stream.

    Returns:
        The chosen samples of `x` along the last axis. With `assign`, `(medoids, assignments)`.
    """
    x = clusterable(x, n_centroids)
    distances, n = _distances(x, dist), x.shape[-1]
    # Julia weighs its draws by distances in the type of the data.
    dtype = np.float32 if x.dtype == np.float32 else np.float64
    medoids = spread_out(
        lambda i: distances(np.array([i]), slice(None))[0].astype(dtype), n, n_centroids, generator(key)
    )
    labels = _nearest(distances, n, medoids)
    unsettled = np.arange(n_centroids)
    for _ in range(_ITERATIONS):
        for cluster in unsettled:
            medoids[cluster] = _medoid(distances, np.flatnonzero(labels == cluster))
        before, labels = labels, _nearest(distances, n, medoids)
        moved = before != labels
        unsettled = np.union1d(before[moved], labels[moved])
        if not unsettled.size:
            break
    return (x[..., medoids], labels) if assign else x[..., medoids]


def _nearest(distances: _Distances, n: int, medoids: Indices) -> Indices:
    labels = np.concatenate([distances(medoids, slice(i, i + BLOCK)).argmin(0) for i in range(0, n, BLOCK)])
    labels[medoids] = np.arange(len(medoids))  # Equal medoids would otherwise leave a cluster empty.
    return labels


def _medoid(distances: _Distances, members: Indices) -> int:
    """The first of the members that are closest to all the others.

    A large cluster halves its candidates while it doubles the members that they are measured against
    (Baharav & Tse 2019, "Ultra fast medoid identification via correlated sequential halving").
    """
    candidates, size = members, _JURY
    if len(members) > BLOCK:
        jury = members[Stream(0).permutation(members.shape)]  # Julia draws nothing here
        while size < len(members):
            ranked = _totals(distances, candidates, jury[:size]).argsort()
            candidates, size = np.sort(candidates[ranked[: len(ranked) // 2]]), 2 * size
    totals = _totals(distances, candidates, members)
    return candidates[np.argmax(totals <= totals.min() + 1e-10 * abs(totals.min()))]  # a tie but for rounding


def _totals(distances: _Distances, candidates: Indices, members: Indices) -> Float[np.ndarray, " candidates"]:
    """The sum of the distances from each candidate to the members, a block at a time."""
    rows, columns = (np.split(v, range(BLOCK // 2, len(v), BLOCK // 2)) for v in (candidates, members))
    return np.concatenate([sum(distances(row, column).sum(1) for column in columns) for row in rows])


def _distances(x: np.ndarray, dist: Metric) -> _Distances:
    """Makes a function from two sets of indices to the distances between those samples of `x`."""
    from scipy.spatial.distance import cdist
    from sklearn.metrics.pairwise import distance_metrics

    if not callable(dist):
        checks.instance(dist, str, "dist", "the name of a metric or a function of two samples")
    rows, name = as_rows(x, np.float64), dist.lower() if isinstance(dist, str) else None
    if name in ("euclidean", "l2", "sqeuclidean"):
        return _euclidean(rows, squared=name == "sqeuclidean")

    # SciPy would estimate these scales anew from each block.
    scales: dict[str, np.ndarray] = {}
    if name == "seuclidean":
        scales["V"] = rows.var(0, ddof=1)
    elif name == "mahalanobis":
        scales["VI"] = np.linalg.pinv(np.atleast_2d(np.cov(rows.T)), hermitian=True)

    def measure(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if callable(dist):
            first, second = ([row.reshape(x.shape[:-1], order="F") for row in v] for v in (a, b))
            return np.array([[float(dist(u, v)) for v in second] for u in first])
        try:
            faster = distance_metrics().get(name)
            return faster(a, b) if faster else cdist(a, b, name, **scales)
        except ValueError as error:
            raise ValueError(f"dist must name a metric that suits x, got {dist!r}: {error}") from None

    return lambda i, j: finite(measure(rows[i], rows[j]), "the distances that dist gives")


def _euclidean(rows: Float[np.ndarray, "samples features"], *, squared: bool) -> _Distances:
    """Distances by one matrix product. Centres `rows` in place, as an offset would cancel their digits."""
    rows -= rows.mean(0)
    norms, indices = np.einsum("ij,ij->i", rows, rows), np.arange(len(rows))

    def distances(i: Indices, j: Indices | slice) -> np.ndarray:
        squares = (norms[i, None] + norms[j] - 2 * (rows[i] @ rows[j].T)).clip(0)
        squares[i[:, None] == indices[j]] = 0  # the root would magnify their rounding
        return squares if squared else np.sqrt(squares)

    return distances
