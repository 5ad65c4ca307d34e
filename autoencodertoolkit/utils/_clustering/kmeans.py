"""k-means."""

import numpy as np
from jaxtyping import Float

from ..._core.noise import generator
from ..._core.stream.generator import Stream
from ...typing import Data, Key
from .samples import BLOCK, Centroids, Indices, as_rows, clusterable
from .seeding import drawn_apart, spread_out

_ITERATIONS, _TOLERANCE = 100, 1e-6  # where Clustering.jl stops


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
    x = clusterable(x, n_centroids)
    stream, rows = generator(key), as_rows(x, dtype)
    offset = rows.mean(0, np.float64).astype(dtype)
    rows -= offset  # which would otherwise cancel the digits of the distances
    centres, labels = _lloyd(rows, n_centroids, stream)
    centres += offset
    centroids = centres.T.reshape(*x.shape[:-1], n_centroids, order="F") if reshape_centroids else centres.T
    return (centroids, labels) if assign else centroids


def _lloyd(rows: Float[np.ndarray, "samples features"], count: int, stream: Stream) -> tuple[np.ndarray, Indices]:
    """The centres of a k-means clustering, and the cluster of each row."""
    from scipy.sparse import csr_array

    n, norms = len(rows), np.einsum("ij,ij->i", rows, rows)

    def distances_to(index: int) -> np.ndarray:
        return norms + norms[index] - 2 * (rows @ rows[index])

    def assigned(centres: np.ndarray) -> tuple[Indices, np.ndarray]:
        labels, costs, halves = np.empty(n, int), norms.copy(), np.einsum("ij,ij->i", centres, centres) / 2
        for block in (slice(start, start + BLOCK) for start in range(0, n, BLOCK)):
            nearness = rows[block] @ centres.T
            nearness -= halves
            labels[block] = nearness.argmax(1)
            costs[block] -= 2 * nearness[np.arange(len(nearness)), labels[block]]
        return labels, costs

    centres = rows[spread_out(distances_to, n, count, stream)]
    if count == n:
        return rows, np.arange(n)
    labels, costs = assigned(centres)
    for _ in range(_ITERATIONS):
        sizes, before = np.bincount(labels, minlength=count), costs.sum(dtype=float)
        members = csr_array((np.ones(n, rows.dtype), (labels, np.arange(n))), (count, n))
        centres = (members @ rows / sizes.clip(1)[:, None]).astype(rows.dtype)
        centres[sizes == 0] = rows[drawn_apart(distances_to, costs, int(np.sum(sizes == 0)), stream, [])]
        labels, costs = assigned(centres)
        if abs(costs.sum(dtype=float) - before) < _TOLERANCE:
            break
    # With fewer distinct samples than clusters, the empty ones each take a copy from the largest.
    for empty in np.setdiff1d(np.arange(count), labels):
        largest = np.bincount(labels).argmax()
        centres[empty], labels[np.argmax(labels == largest)] = centres[largest], empty
    return centres, labels
