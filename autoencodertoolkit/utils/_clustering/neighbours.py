"""Mini-batches of neighbouring samples."""

from typing import Any

import numpy as np
from jaxtyping import Float, Shaped

from ..._core.inputs import checks
from ..._core.noise import generator
from ...typing import Data, Key
from .samples import as_samples, check_count, finite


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
    data = as_samples(data, "data")
    points = _tree_points(dist_tree, data)
    check_count(n_primary, "n_primary", data, "data")
    check_count(k_neighbors, "k_neighbors", data, "data")
    if checks.integer(n_secondary, "n_secondary", least=0) > k_neighbors:
        raise ValueError(f"n_secondary must be at most k_neighbors, {k_neighbors}, got {n_secondary}")
    stream = generator(key)
    primary = stream.subset((n_primary,), len(points))
    # Querying the tree's own rows works in whichever order its images were flattened.
    neighbours = dist_tree.query(points[primary], k=k_neighbors)[1].reshape(n_primary, k_neighbors)
    chosen = np.concatenate([primary, *(row[stream.subset((n_secondary,), k_neighbors)] for row in neighbours)])
    batch = finite(data[..., chosen], "data")  # Checking all the data would cost more than the draw.
    return chosen if index else batch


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
