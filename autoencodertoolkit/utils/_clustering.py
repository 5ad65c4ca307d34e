"""Centroids for an RHVAE's metric, and mini-batches of neighbouring samples. All of it runs on the host.

The algorithms and their use of the random stream are those of Clustering.jl, so a seed gives Julia's centroids.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float, Int, Shaped

from .._core.inputs import checks
from .._core.inputs.arrays import numbers
from .._core.noise import generator
from .._core.stream.generator import Stream
from ..typing import Data, Key

Metric = str | Callable[[np.ndarray, np.ndarray], float]
Centroids = Shaped[np.ndarray, "*features centroids"]
Indices = Int[np.ndarray, " samples"]
_Distances = Callable[[Indices, Indices | slice], Float[np.ndarray, "first second"]]

_BLOCK = 2048  # Samples on each side of a block of distances.
_JURY = 512  # The members against which those of a large cluster are first ranked.
# Where Clustering.jl stops.
_KMEANS_ITERATIONS, _KMEANS_TOLERANCE, _KMEDOIDS_ITERATIONS = 100, 1e-6, 200


def centroids_kmeans(
    x: Data, n_centroids: int, *, reshape_centroids: bool = True, assign: bool = False, key: Key = None
) -> Centroids | tuple[Centroids, Indices]:
    """Finds the centres of a k-means clustering, by Lloyd's algorithm from a k-means++ start.

    Args:
        x: Vectors or images, with samples along the last axis.
        n_centroids: The number of clusters.
        reshape_centroids: Whether centroids are shaped like samples, or flattened in column-major order.
        assign: Whether to return the 0-based cluster of each sample as well.
        key: Seeds the start, in place of the global stream.

    Returns:
        The centroids along the last axis, in float64 if `x` is and otherwise in float32. With `assign`,
        `(centroids, assignments)`.
    """
    dtype = np.float64 if getattr(x, "dtype", None) == np.float64 else np.float32
    x = _clusterable(x, n_centroids)
    stream, rows = generator(key), _rows(x, dtype)
    offset = rows.mean(0, np.float64).astype(dtype)
    rows -= offset  # which would otherwise cancel the digits of the distances
    centres, labels = _lloyd(rows, n_centroids, stream)
    centres += offset
    centroids = centres.T.reshape(*x.shape[:-1], n_centroids, order="F") if reshape_centroids else centres.T
    return (centroids, labels) if assign else centroids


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
    x = _clusterable(x, n_centroids)
    distances, n = _distances(x, dist), x.shape[-1]
    # Julia weighs its draws by distances in the type of the data.
    dtype = np.float32 if x.dtype == np.float32 else np.float64
    medoids = _spread_out(
        lambda i: distances(np.array([i]), slice(None))[0].astype(dtype), n, n_centroids, generator(key)
    )
    labels = _nearest(distances, n, medoids)
    unsettled = np.arange(n_centroids)
    for _ in range(_KMEDOIDS_ITERATIONS):
        for cluster in unsettled:
            medoids[cluster] = _medoid(distances, np.flatnonzero(labels == cluster))
        before, labels = labels, _nearest(distances, n, medoids)
        moved = before != labels
        unsettled = np.union1d(before[moved], labels[moved])
        if not unsettled.size:
            break
    return (x[..., medoids], labels) if assign else x[..., medoids]


def locality_sampler(
    data: Data,
    dist_tree: Any,
    n_primary: int,
    n_secondary: int,
    k_neighbors: int,
    *,
    index: bool = False,
    key: Key = None,
) -> Shaped[np.ndarray, "*features batch"]:
    """Draws a mini-batch of random samples and some of their neighbours.

    Args:
        data: Vectors or images, with samples along the last axis.
        dist_tree: A SciPy `KDTree`, or a scikit-learn `KDTree` or `BallTree`, with the samples of `data`
            as its rows: `KDTree(data.T)` for vectors.
        n_primary: How many samples to draw from all of `data`, without replacement.
        n_secondary: How many neighbours to draw for each of those, without replacement.
        k_neighbors: How many nearest samples count as neighbours. A sample is its own nearest.
        index: Whether to return 0-based indices in place of the samples.
        key: Seeds the draws, in place of the global stream.

    Returns:
        The primary samples, followed by the secondary samples of each in turn.

    References:
        Skafte, Jørgensen and Hauberg (2019). Reliable training and estimation of variance networks.
    """
    data = _samples(data, "data")
    points = _tree_points(dist_tree, data)
    _check_count(n_primary, "n_primary", data, "data")
    _check_count(k_neighbors, "k_neighbors", data, "data")
    if checks.integer(n_secondary, "n_secondary", least=0) > k_neighbors:
        raise ValueError(f"n_secondary must be at most k_neighbors, {k_neighbors}, got {n_secondary}")
    stream = generator(key)
    primary = stream.subset((n_primary,), len(points))
    # Querying the tree's own rows works in whichever order its images were flattened.
    neighbours = dist_tree.query(points[primary], k=k_neighbors)[1].reshape(n_primary, k_neighbors)
    chosen = np.concatenate([primary, *(row[stream.subset((n_secondary,), k_neighbors)] for row in neighbours)])
    batch = _finite(data[..., chosen], "data")  # Checking all the data would cost more than the draw.
    return chosen if index else batch


def _spread_out(distances_to: Callable[[int], np.ndarray], n: int, count: int, stream: Stream) -> Indices:
    """k-means++: draws each sample with a weight of its distance to the nearest of those drawn before."""
    first = int(stream.integers((), n))
    return np.array([first, *_drawn_apart(distances_to, distances_to(first), count - 1, stream, [first])])


def _drawn_apart(
    distances_to: Callable[[int], np.ndarray], gaps: np.ndarray, count: int, stream: Stream, taken: list[int]
) -> list[int]:
    chosen = taken.copy()
    for _ in range(count):
        gaps[chosen] = 0
        # Where only duplicates are left, any that is not yet chosen will do.
        weights = gaps.clip(0) if gaps.max() > 0 else np.isin(np.arange(len(gaps)), chosen, invert=True)
        # The running sum has the type of the weights, as in Julia, and may fall short of their total.
        index = weights.cumsum().searchsorted(stream.uniform((), np.float64) * weights.sum())
        chosen.append(int(min(index, np.flatnonzero(weights)[-1])))
        gaps = np.minimum(gaps, distances_to(chosen[-1]))
    return chosen[len(taken) :]


def _lloyd(rows: Float[np.ndarray, "samples features"], count: int, stream: Stream) -> tuple[np.ndarray, Indices]:
    """The centres of a k-means clustering, and the cluster of each row."""
    from scipy.sparse import csr_array

    n, norms = len(rows), np.einsum("ij,ij->i", rows, rows)

    def distances_to(index: int) -> np.ndarray:
        return norms + norms[index] - 2 * (rows @ rows[index])

    def assigned(centres: np.ndarray) -> tuple[Indices, np.ndarray]:
        labels, costs, halves = np.empty(n, int), norms.copy(), np.einsum("ij,ij->i", centres, centres) / 2
        for block in (slice(start, start + _BLOCK) for start in range(0, n, _BLOCK)):
            nearness = rows[block] @ centres.T
            nearness -= halves
            labels[block] = nearness.argmax(1)
            costs[block] -= 2 * nearness[np.arange(len(nearness)), labels[block]]
        return labels, costs

    centres = rows[_spread_out(distances_to, n, count, stream)]
    if count == n:
        return rows, np.arange(n)
    labels, costs = assigned(centres)
    for _ in range(_KMEANS_ITERATIONS):
        sizes, before = np.bincount(labels, minlength=count), costs.sum(dtype=float)
        members = csr_array((np.ones(n, rows.dtype), (labels, np.arange(n))), (count, n))
        centres = (members @ rows / sizes.clip(1)[:, None]).astype(rows.dtype)
        centres[sizes == 0] = rows[_drawn_apart(distances_to, costs, int(np.sum(sizes == 0)), stream, [])]
        labels, costs = assigned(centres)
        if abs(costs.sum(dtype=float) - before) < _KMEANS_TOLERANCE:
            break
    # With fewer distinct samples than clusters, the empty ones each take a copy from the largest.
    for empty in np.setdiff1d(np.arange(count), labels):
        largest = np.bincount(labels).argmax()
        centres[empty], labels[np.argmax(labels == largest)] = centres[largest], empty
    return centres, labels


def _nearest(distances: _Distances, n: int, medoids: Indices) -> Indices:
    labels = np.concatenate([distances(medoids, slice(i, i + _BLOCK)).argmin(0) for i in range(0, n, _BLOCK)])
    labels[medoids] = np.arange(len(medoids))  # Equal medoids would otherwise leave a cluster empty.
    return labels


def _medoid(distances: _Distances, members: Indices) -> int:
    """The first of the members that are closest to all the others.

    A large cluster halves its candidates while it doubles the members that they are measured against
    (Baharav & Tse 2019, "Ultra fast medoid identification via correlated sequential halving").
    """
    candidates, size = members, _JURY
    if len(members) > _BLOCK:
        jury = members[Stream(0).permutation(members.shape)]  # Julia draws nothing here
        while size < len(members):
            ranked = _totals(distances, candidates, jury[:size]).argsort()
            candidates, size = np.sort(candidates[ranked[: len(ranked) // 2]]), 2 * size
    totals = _totals(distances, candidates, members)
    return candidates[np.argmax(totals <= totals.min() + 1e-10 * abs(totals.min()))]  # a tie but for rounding


def _totals(distances: _Distances, candidates: Indices, members: Indices) -> Float[np.ndarray, " candidates"]:
    """The sum of the distances from each candidate to the members, a block at a time."""
    rows, columns = (np.split(v, range(_BLOCK // 2, len(v), _BLOCK // 2)) for v in (candidates, members))
    return np.concatenate([sum(distances(row, column).sum(1) for column in columns) for row in rows])


def _distances(x: np.ndarray, dist: Metric) -> _Distances:
    """Makes a function from two sets of indices to the distances between those samples of `x`."""
    from scipy.spatial.distance import cdist
    from sklearn.metrics.pairwise import distance_metrics

    if not callable(dist):
        checks.instance(dist, str, "dist", "the name of a metric or a function of two samples")
    rows, name = _rows(x, np.float64), dist.lower() if isinstance(dist, str) else None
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

    return lambda i, j: _finite(measure(rows[i], rows[j]), "the distances that dist gives")


def _euclidean(rows: Float[np.ndarray, "samples features"], *, squared: bool) -> _Distances:
    """Distances by one matrix product. Centres `rows` in place, as an offset would cancel their digits."""
    rows -= rows.mean(0)
    norms, indices = np.einsum("ij,ij->i", rows, rows), np.arange(len(rows))

    def distances(i: Indices, j: Indices | slice) -> np.ndarray:
        squares = (norms[i, None] + norms[j] - 2 * (rows[i] @ rows[j].T)).clip(0)
        squares[i[:, None] == indices[j]] = 0  # the root would magnify their rounding
        return squares if squared else np.sqrt(squares)

    return distances


def _tree_points(tree: Any, data: np.ndarray) -> Float[np.ndarray, "samples features"]:
    """The rows that `tree` was built on, checked against `data`."""
    if not (hasattr(tree, "query") and hasattr(tree, "data")):
        raise TypeError(f"dist_tree must be a KDTree or a BallTree, got {checks.describe(tree)}")
    points, n = np.asarray(tree.data), data.shape[-1]
    expected = n, data.size // n
    # Only the values can tell that a square matrix was not transposed.
    untransposed = np.array_equal(points, data) and not np.array_equal(points, data.T)
    if points.shape != expected or untransposed:
        raise ValueError(
            f"dist_tree must have the samples of data as its rows, shape {expected}, got "
            f"{'them as its columns, ' * untransposed}shape {points.shape}. "
            f"Build it on data.reshape(-1, {n}, order='F').T, which for vectors is data.T."
        )
    return points


def _rows(x: np.ndarray, dtype: type) -> Float[np.ndarray, "samples features"]:
    """A copy of `x` with each sample flattened, in column-major order, into a row."""
    return np.array(x.T, dtype, order="C").reshape(x.shape[-1], -1)


def _clusterable(x: Data, n_centroids: int) -> np.ndarray:
    x = _finite(_samples(x, "x"), "x")
    _check_count(n_centroids, "n_centroids", x, "x")
    return x


def _samples(value: Data, argument: str) -> np.ndarray:
    array = numbers(value, argument)
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"{argument} must hold samples along its last axis, got shape {array.shape}")
    return array


def _finite(array: np.ndarray, argument: str) -> np.ndarray:
    if bad := array.size - np.count_nonzero(np.isfinite(array)):
        raise ValueError(f"{argument} must be finite, got {bad} NaN or infinite values")
    return array


def _check_count(count: int, argument: str, samples: np.ndarray, source: str) -> None:
    if checks.integer(count, argument) > samples.shape[-1]:
        raise ValueError(
            f"{argument} must be at most the number of samples, {samples.shape[-1]} in {source} of shape "
            f"{samples.shape}, got {count}.{checks.transpose_hint(samples.shape, samples.shape[-1], source)}"
        )
