"""Counting, taking, batching and splitting samples, which lie along the last axis."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ... import Random
from ..._core.inputs import checks
from ..._core.inputs.arrays import is_traced
from ..._cpu import xla
from ...typing import Key

_COPIED = 2**21, 2**29  # bytes: from what a cache holds to what may be doubled in memory


def _mapped(function: Callable[[Any], Any], data: Any) -> Any:
    """Applies `function` to an array, or to each of a tuple or dict of arrays. A tree map would sort the keys."""
    if isinstance(data, dict):
        return {name: _mapped(function, value) for name, value in data.items()}
    return jax.tree.map(function, data, is_leaf=lambda node: isinstance(node, list))


def as_arrays(data: Any) -> Any:
    """An array, or a tuple or dict of arrays, as something to index. Memory maps are not read.

    A list of arrays is a list of samples, as a vector of arrays is in Julia. They are stacked along a last axis.
    """
    return _mapped(_as_array, data)


def _as_array(data: Any) -> Any:
    checks.dense(data, "data")
    if isinstance(data, list) and data and all(getattr(sample, "ndim", 0) for sample in data):
        if len(shapes := {sample.shape for sample in data}) > 1:
            raise ValueError(f"data must be samples of one shape, got a list with the shapes {sorted(shapes)[:3]}")
        return (jnp if isinstance(data[0], jax.Array) else np).stack(data, -1)
    if isinstance(data, list) and data and isinstance(data[0], tuple | dict):
        raise TypeError(f"data must be a tuple or dict of arrays, got a list of {type(data[0]).__name__}s")
    return data if isinstance(data, jax.Array) else np.asanyarray(data)


def numobs(data: Any) -> int:
    """The number of samples in an array, or in each of a tuple or dict of arrays."""
    shapes = [array.shape for array in jax.tree.leaves(as_arrays(data))]
    if len({shape[-1:] for shape in shapes}) != 1 or not shapes[0]:
        raise ValueError(f"data must be arrays with the same number of samples on their last axis, got shapes {shapes}")
    return shapes[0][-1]


def getobs(data: Any, index: Any) -> Any:
    """The samples at the 0-based `index`, from an array or from each of a tuple or dict of arrays."""
    if isinstance(data, np.ndarray):
        return data[..., index]
    data = as_arrays(data)
    index = np.arange(numobs(data))[index]  # JAX would clamp one that is out of range
    return _mapped(functools.partial(_batch, index=index), data)


_gather = jax.jit(lambda array, index: array[..., index])


def _batch(array: Any, index: np.ndarray) -> Any:
    """Indexing a device array outside `jit` takes longer than a small training step."""
    if isinstance(array, np.ndarray):
        return array[..., index]
    return (
        _gather(array, index) if is_traced(array) or not xla.on_cpu() else jax.device_put(np.asarray(array)[..., index])
    )


def sample_major(array: Any) -> Any:
    """An array in memory, or a copy in which each sample is contiguous if that makes a shuffled pass faster.

    In NumPy's default order each feature of each sample is a cache miss. A blocked copy takes a fraction of that.
    """
    if (
        type(array) is not np.ndarray
        or not _COPIED[0] < array.nbytes < _COPIED[1]
        or array.strides[-1] > array.itemsize
    ):
        return array
    rows = np.empty((array.shape[-1], *array.shape[:-1]), array.dtype)
    for start in range(0, len(rows), 256):
        rows[start : start + 256] = np.moveaxis(np.ascontiguousarray(array[..., start : start + 256]), -1, 0)
    return np.moveaxis(rows, 0, -1)


class DataLoader:
    """Iterates over batches of an array, or of a tuple or dict of arrays.

    Args:
        data: Samples lie along the last axis.
        batchsize: The number of samples in a batch. A negative one gives single samples, without that axis.
        shuffle: Whether each pass has a new random order.
        partial: Whether a smaller last batch is kept.
        key: Fixes the orders, in place of the global stream.
    """

    def __init__(
        self, data: Any, *, batchsize: int = 1, shuffle: bool = False, partial: bool = True, key: Key = None
    ) -> None:
        self.data = as_arrays(data)
        self._count = numobs(self.data)
        if not self._count:
            raise ValueError("data must hold at least one sample, got none")
        if checks.integer(batchsize, "batchsize", least=-1) == 0:
            raise ValueError("batchsize must be at least 1, or -1 for single samples, got 0")
        self.batchsize, self.shuffle, self.partial = min(batchsize, self._count), shuffle, partial
        self.key = self._next_key = key

    def __len__(self) -> int:
        full, rest = divmod(self._count, abs(self.batchsize))
        return full + bool(rest and self.partial)

    def __iter__(self) -> Iterator[Any]:
        order = self._order() if self.shuffle else np.arange(self._count)
        size, data = self.batchsize, _mapped(sample_major, self.data) if self.shuffle else self.data
        for batch in range(len(self)):
            index: Any = order[batch] if size < 0 else order[batch * size : (batch + 1) * size]
            yield _mapped(functools.partial(_batch, index=index), data)

    def _order(self) -> np.ndarray:
        key = None
        if self._next_key is not None:
            self._next_key, key = jax.random.split(self._next_key)
        return np.asarray(Random.randperm(self._count, key=key))


def shuffleobs(data: Any, *, key: Key = None) -> Any:
    """The samples in a random order."""
    data = as_arrays(data)
    return getobs(data, np.asarray(Random.randperm(numobs(data), key=key)))


def splitobs(data: Any, *, at: float | Sequence[float], shuffle: bool = False, key: Key = None) -> tuple[Any, ...]:
    """Splits samples into parts: the fractions or whole numbers `at`, and the rest.

    An integer `n` in place of data stands for `range(n)`.
    """
    data = as_arrays(range(data) if isinstance(data, int | np.integer) else data)
    count, sizes = numobs(data), np.atleast_1d(at)
    whole = count if sizes.dtype.kind in "iu" else 1
    if sizes.dtype.kind not in "iuf" or not (np.all(sizes >= 0) and sizes.sum() <= whole + 1e-6):
        raise ValueError(f"at must be fractions that sum to at most 1, or counts that sum to at most {count}, got {at}")
    rest = np.asarray(Random.randperm(count, key=key)) if shuffle else np.arange(count)
    parts, fractions = [], sizes / max(whole, 1)
    while fractions.size:
        # As in MLUtils, each later fraction is rescaled to the samples that remain, and then rounded.
        before = len(rest)
        first, rest = np.split(rest, [round(fractions[0] * before)])
        parts.append(first)
        fractions = fractions[1:] * before / max(len(rest), 1)
    return tuple(getobs(data, index) for index in (*parts, rest))
