"""Initial weights. Each function takes the sizes of an array; without sizes it returns an initialiser.

Scales are rounded where Flux rounds them, so that a seed gives Julia's weights to the last bit.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import float32

from ..._core import noise
from ..._core.inputs import checks
from ..._core.inputs.arrays import parameter
from ..._core.stream.generator import Shape
from ...typing import Key

Initialiser = Callable[..., Any]
"""Called with the sizes of an array, and returns one."""


def nfan(*dims: int) -> tuple[int, int]:
    """The fan-in and fan-out of a bias, a dense weight or a convolution kernel."""
    if len(dims) < 3:
        return math.prod(dims[1:]), math.prod(dims[:1])
    window = math.prod(dims[:-2])
    return window * dims[-2], window * dims[-1]


def glorot_uniform(*dims: int, gain: float = 1.0, key: Key = None) -> Any:
    """Uniform, with variance 2·gain² / (fan-in + fan-out)."""
    if not dims:
        return functools.partial(glorot_uniform, gain=gain, key=key)
    return (rand32(*dims, key=key) - 0.5) * _glorot_scale(24, gain, dims)


def glorot_normal(*dims: int, gain: float = 1.0, key: Key = None) -> Any:
    """Normal, with variance 2·gain² / (fan-in + fan-out)."""
    if not dims:
        return functools.partial(glorot_normal, gain=gain, key=key)
    return randn32(*dims, key=key) * _glorot_scale(2, gain, dims)


def kaiming_uniform(*dims: int, gain: float = math.sqrt(2), key: Key = None) -> Any:
    """Uniform, with variance gain² / fan-in."""
    if not dims:
        return functools.partial(kaiming_uniform, gain=gain, key=key)
    return (rand32(*dims, key=key) - 0.5) * (2 * float32(math.sqrt(3) * gain / math.sqrt(nfan(*dims)[0])))


def kaiming_normal(*dims: int, gain: float = float(float32(math.sqrt(2))), key: Key = None) -> Any:
    """Normal, with variance gain² / fan-in. The default gain is √2."""
    if not dims:
        return functools.partial(kaiming_normal, gain=gain, key=key)
    return randn32(*dims, key=key) * float32(gain / math.sqrt(nfan(*dims)[0]))


def truncated_normal(
    *dims: int, mean: float = 0, std: float = 1, lo: float = -2, hi: float = 2, key: Key = None
) -> Any:
    """Normal, conditioned on lying between `lo` and `hi`."""
    from scipy.stats import truncnorm

    if not (std > 0 and lo < hi):
        raise ValueError(f"std must be positive and lo less than hi, got std={std}, lo={lo} and hi={hi}")
    if not dims:
        return functools.partial(truncated_normal, mean=mean, std=std, lo=lo, hi=hi, key=key)
    return truncnorm.ppf(rand32(*dims, key=key), (lo - mean) / std, (hi - mean) / std, mean, std).astype(float32)


def orthogonal(*dims: int, gain: float = 1.0, key: Key = None) -> Any:
    """A random (semi-)orthogonal matrix, between the last axis and all the others."""
    if not dims:
        return functools.partial(orthogonal, gain=gain, key=key)
    rows, columns = math.prod(_shape(dims)[:-1]), dims[-1]
    q, r = np.linalg.qr(randn32(max(rows, columns), min(rows, columns), key=key))
    q = float32(gain) * q * np.sign(np.diag(r))
    return (q if rows >= columns else q.T).reshape(dims, order="F")


def sparse_init(*dims: int, sparsity: float, std: float = 0.01, key: Key = None) -> Any:
    """A normal matrix in each of whose columns a fraction `sparsity` of the elements, rounded up, is zero."""
    if not dims:
        return functools.partial(sparse_init, sparsity=sparsity, std=std, key=key)
    if len(dims) != 2 or not sparsity >= 0:
        raise ValueError(f"sparse_init needs two sizes and a sparsity of at least 0, got {dims} and {sparsity}")
    stream = noise.generator(key)
    matrix = stream.normal(_shape(dims), float32) * float32(std)
    matrix[: math.ceil(min(sparsity, 1) * len(matrix))] = 0
    for column in matrix.T:
        column[:] = column[stream.shuffle(column.shape)]
    return matrix


def rand32(*dims: int, key: Key = None) -> Any:
    """Uniform in [0, 1)."""
    return noise.generator(key).uniform(_shape(dims), float32) if dims else functools.partial(rand32, key=key)


def randn32(*dims: int, key: Key = None) -> Any:
    """Standard normal."""
    return noise.generator(key).normal(_shape(dims), float32) if dims else functools.partial(randn32, key=key)


def _shape(dims: tuple[int, ...]) -> Shape:
    return tuple(checks.integer(size, "each size", least=0) for size in dims)


def _glorot_scale(variance: int, gain: float, dims: Shape) -> np.floating:
    return float32(gain) * np.sqrt(float32(variance) / float32(sum(nfan(*dims))))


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
