"""Initial weights. Each function takes the sizes of an array; without sizes it returns an initialiser."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._core import noise
from ..._core.inputs import checks
from ..._core.inputs.arrays import parameter
from ..._core.noise import Key

Initialiser = Callable[..., Any]


def _initialiser(draw: Callable[..., np.ndarray]) -> Initialiser:
    """Turns `draw(rng, dims, **options)` into Flux's `init(dims...; options...)`."""

    @functools.wraps(draw, updated=())
    def init(*dims: int, key: Key = None, **options: float) -> Any:
        if not dims:
            return functools.partial(init, key=key, **options)
        return draw(noise.generator(key), dims, **options).astype(np.float32, copy=False)

    del init.__wrapped__
    return init


def nfan(*dims: int) -> tuple[int, int]:
    """The fan-in and fan-out of a bias, a dense weight or a convolution kernel."""
    if len(dims) < 3:
        return math.prod(dims[1:]), math.prod(dims[:1])
    window = math.prod(dims[:-2])
    return window * dims[-2], window * dims[-1]


@_initialiser
def glorot_uniform(rng: np.random.Generator, dims: tuple[int, ...], gain: float = 1.0) -> np.ndarray:
    """Uniform, with variance 2·gain² / (fan-in + fan-out)."""
    return (rng.random(dims, np.float32) - 0.5) * (gain * math.sqrt(24 / sum(nfan(*dims))))


@_initialiser
def glorot_normal(rng: np.random.Generator, dims: tuple[int, ...], gain: float = 1.0) -> np.ndarray:
    """Normal, with variance 2·gain² / (fan-in + fan-out)."""
    return rng.standard_normal(dims, np.float32) * (gain * math.sqrt(2 / sum(nfan(*dims))))


@_initialiser
def kaiming_uniform(rng: np.random.Generator, dims: tuple[int, ...], gain: float = math.sqrt(2)) -> np.ndarray:
    """Uniform, with variance gain² / fan-in."""
    return (rng.random(dims, np.float32) - 0.5) * (gain * math.sqrt(12 / nfan(*dims)[0]))


@_initialiser
def kaiming_normal(rng: np.random.Generator, dims: tuple[int, ...], gain: float = math.sqrt(2)) -> np.ndarray:
    """Normal, with variance gain² / fan-in."""
    return rng.standard_normal(dims, np.float32) * (gain / math.sqrt(nfan(*dims)[0]))


@_initialiser
def truncated_normal(
    rng: np.random.Generator, dims: tuple[int, ...], mean: float = 0, std: float = 1, lo: float = -2, hi: float = 2
) -> np.ndarray:
    """Normal, conditioned on lying between `lo` and `hi`."""
    from scipy.stats import truncnorm

    return truncnorm.rvs((lo - mean) / std, (hi - mean) / std, mean, std, size=dims, random_state=rng)


@_initialiser
def orthogonal(rng: np.random.Generator, dims: tuple[int, ...], gain: float = 1.0) -> np.ndarray:
    """A random (semi-)orthogonal matrix, between the last axis and all the others."""
    rows, columns = math.prod(dims[:-1]), dims[-1]
    q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    q = gain * q * np.sign(np.diag(r))
    return (q if rows >= columns else q.T).reshape(dims, order="F")


@_initialiser
def rand32(rng: np.random.Generator, dims: tuple[int, ...]) -> np.ndarray:
    """Uniform in [0, 1)."""
    return rng.random(dims, np.float32)


@_initialiser
def randn32(rng: np.random.Generator, dims: tuple[int, ...]) -> np.ndarray:
    """Standard normal."""
    return rng.standard_normal(dims, np.float32)


def zeros32(*dims: int) -> np.ndarray:
    """Zeros."""
    return np.zeros(dims, np.float32)


def ones32(*dims: int) -> np.ndarray:
    """Ones."""
    return np.ones(dims, np.float32)


def initial(init: Initialiser, *dims: int) -> Any:
    """The array that `init` makes, checked."""
    checks.function(init, "init")
    array = parameter(init(*dims), "the result of init")
    if array.shape != dims:
        raise ValueError(f"init{dims} must return an array of that shape, got {array.shape}")
    return array


def create_bias(bias: Any, weight: Any, *dims: int) -> Any:
    """Zeros for True, no bias for False, or else a copy of the given array, in the dtype of `weight`."""
    if bias is False:
        return False
    array = parameter(np.zeros(dims) if bias is True else bias, "bias", weight.dtype)
    if array.shape != dims:
        raise ValueError(f"bias must be True, False or an array of shape {dims}, got {array.shape}")
    return array
