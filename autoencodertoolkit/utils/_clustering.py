"""Centroids for an RHVAE's metric, and mini-batches of neighbouring samples. All of it runs on the host."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float, Int, Shaped

from .._core.inputs import checks
from .._core.inputs.arrays import Data, numbers
from .._core.noise import Key, generator

Metric = str | Callable[[np.ndarray, np.ndarray], float]
Centroids = Shaped[np.ndarray, "*features centroids"]
Indices = Int[np.ndarray, " samples"]
_Distances = Callable[[Indices, Indices | slice], Float[np.ndarray, "first second"]]

_BLOCK = 2048  # Samples on each side of a block of distances.
_SUBSET, _SHORTLIST = 512, 64  # A large cluster's members are ranked against a subset of it.
_MAX_ITERATIONS = 200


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
    from sklearn.cluster import KMeans

    dtype = np.float64 if getattr(x, "dtype", None) == np.float64 else np.float32
    x = _clusterable(x, n_centroids)
    seed = generator(key).integers(2**32)
    fit = KMeans(n_centroids, n_init=1, copy_x=False, random_state=seed).fit(_rows(x, dtype))
    centres, labels = fit.cluster_centers_, fit.labels_.astype(int)
    # With fewer distinct samples than clusters, the empty ones each take a copy from the largest.
    for empty in np.setdiff1d(np.arange(n_centroids), labels):
        largest = np.bincount(labels).argmax()
        centres[empty], labels[np.argmax(labels == largest)] = centres[largest], empty
    centroids = centres.T.reshape(*x.shape[:-1], n_centroids, order="F") if reshape_centroids else centres.T
    return (centroids, labels) if assign else centroids


def centroids_kmedoids(
    x: Data, n_centroids: int, dist: Metric = "euclidean", *, assign: bool = False, key: Key = None
) -> Centroids | tuple[Centroids, Indices]:
    """Picks the samples at the centres of a k-medoids clustering, in memory linear in their number.

    From a k-means++ start, it alternates between assigning each sample to its nearest medoid and moving
    each medoid to the member with the least total distance to its cluster. In a cluster of over 1,024
    samples, only the members that do best against a random subset are considered.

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
    rng, distances, n = generator(key), _distances(x, dist), x.shape[-1]
    medoids = _spread_out(distances, n, n_centroids, rng)
    labels = _nearest(distances, n, medoids)
    unsettled = np.arange(n_centroids)
    for _ in range(_MAX_ITERATIONS):
        for cluster in unsettled:
            medoids[cluster] = _medoid(distances, np.flatnonzero(labels == cluster), medoids[cluster], rng)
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
    rng = generator(key)
    primary = rng.choice(len(points), n_primary, replace=False)
    # Querying the tree's own rows works in whichever order its images were flattened.
    neighbours = dist_tree.query(points[primary], k=k_neighbors)[1].reshape(n_primary, k_neighbors)
    chosen = np.concatenate([primary, rng.permuted(neighbours, axis=1)[:, :n_secondary].ravel()])
    batch = _finite(data[..., chosen], "data")  # Checking all the data would cost more than the draw.
    return chosen if index else batch


def _spread_out(distances: _Distances, n: int, count: int, rng: np.random.Generator) -> Indices:
    """Greedy k-means++: of a few samples drawn far from those chosen, keeps the one that helps most."""
    chosen = [rng.integers(n)]
    gaps = distances(np.array(chosen), slice(None))[0]
    for _ in range(count - 1):
        weights = gaps.clip(0)
        weights[chosen] = 0
        if not weights.any():  # Only duplicates are left: any that is not yet chosen will do.
            weights = np.isin(np.arange(n), chosen, invert=True)
        candidates = rng.choice(n, 2 + int(np.log(count)), p=weights / weights.sum())
        outcomes = np.minimum(gaps, distances(candidates, slice(None)))
        best = outcomes.sum(1).argmin()
        chosen.append(candidates[best])
        gaps = outcomes[best]
    return np.array(chosen)


def _nearest(distances: _Distances, n: int, medoids: Indices) -> Indices:
    labels = np.concatenate([distances(medoids, slice(i, i + _BLOCK)).argmin(0) for i in range(0, n, _BLOCK)])
    labels[medoids] = np.arange(len(medoids))  # Equal medoids would otherwise leave a cluster empty.
    return labels


def _medoid(distances: _Distances, members: Indices, current: int, rng: np.random.Generator) -> int:
    """The member closest to all the others. The current medoid wins ties, so the cost never rises."""
    candidates = members
    if len(members) > 2 * _SUBSET:
        estimates = _totals(distances, members, rng.choice(members, _SUBSET, replace=False))
        candidates = members[estimates.argsort()[:_SHORTLIST]]
    candidates = np.append(current, candidates[candidates != current])
    return candidates[_totals(distances, candidates, members).argmin()]


def _totals(distances: _Distances, candidates: Indices, members: Indices) -> Float[np.ndarray, " candidates"]:
    """The sum of the distances from each candidate to the members, a block at a time."""
    rows, columns = (np.split(v, range(_BLOCK, len(v), _BLOCK)) for v in (candidates, members))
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
    norms = np.einsum("ij,ij->i", rows, rows)

    def distances(i: Indices, j: Indices | slice) -> np.ndarray:
        squares = (norms[i, None] + norms[j] - 2 * (rows[i] @ rows[j].T)).clip(0)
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
