"""The forms of data that `fit` takes, as stacks of batches of one shape."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sized
from typing import Any, NamedTuple

import jax
import numpy as np

from .. import Random
from .._core.inputs import checks
from .._core.inputs.arrays import as_float, numbers
from ..Flux.data.observations import DataLoader, numobs, sample_major
from .settings import Settings, digest

_MOST_STEPS = 256
_ELEMENTS = 2**22
"""A stack's steps handle about so many weights and data, which bounds its memory and the wait after Ctrl-C."""


class Stack(NamedTuple):
    """For `x`, or for `x_in` and `x_out`, batches along the first axis, of which the first `steps` are real."""

    arrays: list[np.ndarray]
    steps: int


class Batches:
    """One pass over `data` for each iteration.

    Args:
        data: An array, a pair of arrays, or a re-iterable of either.
        argument: Its name, for errors.
        dtype: The model's.
        weights: The number of the model's weights.
        batchsize, shuffle, partial: As for `Flux.DataLoader`. They apply to arrays only.
    """

    def __init__(
        self, data: Any, argument: str, dtype: Any, weights: int, *, batchsize: int, shuffle: bool, partial: bool
    ) -> None:
        self.argument, self.dtype, self.weights, self.shuffle = argument, dtype, weights, shuffle
        checks.dense(data, argument)
        self.source, self.arrays, self.steps = data, [], len(data) if isinstance(data, Sized) else None
        if not _is_array(data) and not isinstance(data, tuple):
            if not isinstance(data, Iterable) or isinstance(data, Iterator | str | dict):
                expected = "an array, a pair of arrays, or batches that can be iterated once for each epoch"
                raise TypeError(f"{argument} must be {expected}, got {checks.describe(data)}")
            return
        parts = self._parts(data)
        self.arrays = [numbers(array, argument) for array in parts]
        self.mapped = any(isinstance(array, np.memmap) for array in parts)
        self.size = numobs(tuple(self.arrays))
        self.batchsize = min(batchsize, self.size)
        self.steps = -(-self.size // self.batchsize) if partial else self.size // self.batchsize

    def __iter__(self) -> Iterator[Stack]:
        return self._gathered() if self.arrays else self._collected()

    def settings(self) -> Settings:
        """What a resumed run must have too. Of batches that a user's object makes, only their number is known."""
        loader = self.source if isinstance(self.source, DataLoader) else None
        found: dict[str, Any] = {"number of batches": self.steps}
        if self.arrays or loader:
            found = {name: getattr(loader or self, name) for name in ("batchsize", "shuffle")} | found
        if loader:
            found["key"] = None if loader.key is None else jax.random.key_data(loader.key).tolist()
        if arrays := self.arrays or jax.tree.leaves(loader.data if loader else self._listed()):
            found = {
                "shape": [np.shape(array) for array in arrays[:2]],
                "checksum": digest(self._pieces(arrays)),
            } | found
        return {f"the {name} of {self.argument}": str(value) for name, value in found.items()}

    def position(self) -> np.ndarray | None:
        """The key of the next pass of a `DataLoader` that has one, for `resume`."""
        keyed = isinstance(self.source, DataLoader) and self.source.key is not None
        return np.asarray(jax.random.key_data(self.source._next_key)) if keyed else None

    def resume(self, position: Any) -> None:
        """Returns to a `position`."""
        if position is not None and self.position() is not None:
            self.source._next_key = jax.random.wrap_key_data(position, impl=jax.random.key_impl(self.source.key))

    def _listed(self) -> list[Any]:
        return [self._parts(batch) for batch in self.source] if isinstance(self.source, list) else []

    def _pieces(self, arrays: list[Any]) -> Iterator[np.ndarray]:
        """The arrays as the model sees them, a few samples at a time."""
        for array in map(np.asanyarray, arrays):
            step = max(2**18 * array.shape[-1] // array.size, 1)
            for start in range(0, array.shape[-1], step):
                yield as_float(array[..., start : start + step], self.dtype, self.argument, copy=False)

    def hint(self) -> str:
        """What to add to an error about shapes, which only saw one batch."""
        if not self.arrays:
            return ""
        shape, name = self.arrays[0].shape, self.argument
        return f" {name} has shape {shape}, with samples on the last axis." + f" For rows, pass {name}.T." * (
            len(shape) == 2
        )

    def _parts(self, batch: Any) -> tuple[Any, ...]:
        parts = tuple(batch) if isinstance(batch, tuple | list) and not _is_array(batch) else (batch,)
        for part in parts:
            checks.dense(part, self.argument)
        if not 1 <= len(parts) <= 2 or any(np.ndim(part) < 2 for part in parts):
            shapes = [np.shape(part) for part in parts[:3]]
            raise ValueError(f"{self.argument} must be x or (x_in, x_out), of shape (*features, samples), got {shapes}")
        for part in parts:
            checks.not_empty(part, self.argument)
        return parts

    def _length(self, shapes: Iterable[tuple[int, ...]]) -> int:
        """The number of batches in a stack."""
        return int(np.clip(_ELEMENTS // (self.weights + sum(map(math.prod, shapes))), 1, _MOST_STEPS))

    def _gathered(self) -> Iterator[Stack]:
        order = Random.randperm(self.size) if self.shuffle else np.arange(self.size)
        arrays = list(map(sample_major, self.arrays)) if self.shuffle and not self.mapped else self.arrays
        full = self.size // self.batchsize
        length = min(self._length((*array.shape[:-1], self.batchsize) for array in self.arrays), full)
        rows = order[: full * self.batchsize].reshape(full, -1)
        for start in range(0, full, length):
            yield self._take(arrays, rows[start : start + length], length)
        if self.steps != full:
            yield self._take(arrays, order[None, rows.size :], 1)

    def _take(self, arrays: list[np.ndarray], index: np.ndarray, length: int) -> Stack:
        stacks = [np.zeros((length, *array.shape[:-1], index.shape[1]), self.dtype) for array in arrays]
        for stack, array in zip(stacks, arrays, strict=True):
            stack[: len(index)] = np.moveaxis(array[..., index], -2, 0)
        return Stack(stacks, len(index))

    def _collected(self) -> Iterator[Stack]:
        copies = ([as_float(np.asanyarray(x), self.dtype, self.argument) for x in self._parts(b)] for b in self.source)
        for shapes, run in itertools.groupby(copies, lambda batch: [x.shape for x in batch]):
            length = self._length(shapes)
            while batches := list(itertools.islice(run, length)):
                padded = batches if len(batches) == 1 else batches + batches[:1] * (length - len(batches))
                yield Stack([np.stack(arrays) for arrays in zip(*padded, strict=True)], len(batches))


def _is_array(data: Any) -> bool:
    """Nested lists of numbers are an array. A list of arrays is batches."""
    if isinstance(data, list):
        return not data or np.isscalar(next(iter(jax.tree.leaves(data[0])), 0))
    return hasattr(data, "__array__")
