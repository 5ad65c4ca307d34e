"""The start of a clustering (Arthur & Vassilvitskii 2007, "k-means++: the advantages of careful seeding")."""

from collections.abc import Callable

import numpy as np

from ..._core.stream.generator import Stream
from .samples import Indices


def spread_out(distances_to: Callable[[int], np.ndarray], n: int, count: int, stream: Stream) -> Indices:
    """k-means++: draws each sample with a weight of its distance to the nearest of those drawn before."""
    first = int(stream.integers((), n))
    return np.array([first, *drawn_apart(distances_to, distances_to(first), count - 1, stream, [first])])


def drawn_apart(
    distances_to: Callable[[int], np.ndarray], gaps: np.ndarray, count: int, stream: Stream, taken: list[int]
) -> list[int]:
    """`count` more samples beside those `taken`. `gaps` are the distances to the nearest centre so far."""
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
