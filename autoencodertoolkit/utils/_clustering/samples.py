"""Checking data whose samples lie along the last axis, and laying it out in rows."""

import numpy as np
from jaxtyping import Float, Int, Shaped

from ..._core.inputs import checks
from ..._core.inputs.arrays import numbers
from ...typing import Data

Centroids = Shaped[np.ndarray, "*features centroids"]
Indices = Int[np.ndarray, " samples"]

BLOCK = 2048
"""The most samples on a side of a block of distances."""


def as_rows(x: np.ndarray, dtype: type) -> Float[np.ndarray, "samples features"]:
    """A copy of `x` with each sample flattened, in column-major order, into a row."""
    return np.array(x.T, dtype, order="C").reshape(x.shape[-1], -1)


def clusterable(x: Data, n_centroids: int) -> np.ndarray:
    """`x` as an array of finite samples, of which there are enough."""
    x = finite(as_samples(x, "x"), "x")
    check_count(n_centroids, "n_centroids", x, "x")
    return x


def as_samples(value: Data, argument: str) -> np.ndarray:
    """`value` as an array with at least one sample."""
    array = numbers(value, argument)
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"{argument} must hold samples along its last axis, got shape {array.shape}")
    return array


def finite(array: np.ndarray, argument: str) -> np.ndarray:
    """Requires finite values, and returns them."""
    if bad := array.size - np.count_nonzero(np.isfinite(array)):
        raise ValueError(f"{argument} must be finite, got {bad} NaN or infinite values")
    return array


def check_count(count: int, argument: str, samples: np.ndarray, source: str) -> None:
    """Requires a count of at most the number of samples."""
    if checks.integer(count, argument) > samples.shape[-1]:
        raise ValueError(
            f"{argument} must be at most the number of samples, {samples.shape[-1]} in {source} of shape "
            f"{samples.shape}, got {count}.{checks.transpose_hint(samples.shape, samples.shape[-1], source)}"
        )
