"""The forms of data that `fit` takes, as stacks of batches of one shape."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, NamedTuple

import jax
import numpy as np

from .. import Random
from .._core.inputs import checks
from .._core.inputs.arrays import aligned_empty, as_condition, as_float, numbers
from ..Flux.data.observations import DataLoader, numobs, sample_major
from ..typing import Condition
from .settings import Settings, digest

_MOST_STEPS = 256
_ELEMENTS = 2**22
"""Of the data in a stack, which bounds its memory."""
_PRODUCTS = 2**31
"""Of a weight and a sample, which bounds the wait after Ctrl-C. Each stack starts with a copy of the whole model."""
_FEWEST_SAMPLES = 128  # with fewer, a step's time goes to its passes over the weights


class Stack(NamedTuple):
    """For `x`, or for `x_in` and `x_out`, batches along the first axis, of which the first `steps` are real.

    With `keywords`, the last array is the condition.
    """

    arrays: list[np.ndarray]
    steps: int
    keywords: tuple[str, ...]


class Batches:
    """One pass over `data` for each iteration.

    Args:
        data: A batch, or a re-iterable of batches. A batch is an array, a pair of them, or a dict that may also
            hold a "condition".
        condition: That of an array or a pair.
        argument: Its name, for errors.
        dtype: The model's.
        weights: The number of the model's weights.
        batchsize, shuffle, partial: As for `Flux.DataLoader`. They apply to arrays only.
    """

    def __init__(
        self, data: Any, condition: Condition, argument: str, dtype: Any, weights: int, *, batchsize: int,
        shuffle: bool, partial: bool,
    ) -> None:  # fmt: skip
        self.argument, self.dtype, self.weights, self.shuffle = argument, dtype, weights, shuffle
        checks.dense(data, argument)
        self.source, self.arrays, self.steps = data, [], len(data) if isinstance(data, Sized) else None
        if not _is_array(data) and not isinstance(data, tuple) and not (isinstance(data, dict) and "condition" in data):
            if not isinstance(data, Iterable) or isinstance(data, Iterator | str | dict):
                expected = "an array, a pair of arrays, or batches that can be iterated once for each epoch"
                raise TypeError(f"{argument} must be {expected}, got {checks.describe(data)}")
            if condition is not None:
                raise TypeError(
                    f'where {argument} gives batches, each must hold its condition: {{"x": x, "condition": c}}'
                )
            return
        parts, self.conditions = self._parts(data, condition)
        self.arrays = [numbers(array, argument) for array in parts] + self.conditions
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

    def _parts(self, batch: Any, condition: Condition = None) -> tuple[tuple[Any, ...], list[np.ndarray]]:
        """The data of a batch, and its condition if it has one."""
        named = dict(batch._asdict() if hasattr(batch, "_asdict") else batch if isinstance(batch, dict) else {})
        if "condition" in named:
            condition, batch = named.pop("condition"), tuple(named.values())
        parts = tuple(batch) if isinstance(batch, tuple | list) and not _is_array(batch) else (batch,)
        for part in parts:
            checks.dense(part, self.argument)
        if not 1 <= len(parts) <= 2 or np.ndim(parts[0]) < 2 or np.ndim(parts[-1]) < 1:
            shapes = [np.shape(part) for part in parts[:3]]
            raise ValueError(f"{self.argument} must be x or (x_in, x_out), of shape (*features, samples), got {shapes}")
        for part in parts:
            checks.not_empty(part, self.argument)
        if condition is None:
            return parts, []
        return parts, [
            checks.per_sample(as_condition(numbers(condition, "condition"), self.dtype), np.shape(parts[0])[-1])
        ]

    def _length(self, shapes: Sequence[tuple[int, ...]]) -> int:
        """The number of batches in a stack."""
        products = max(self.weights, 1) * max(shapes[0][-1], _FEWEST_SAMPLES)
        return int(np.clip(min(_ELEMENTS // sum(map(math.prod, shapes)), _PRODUCTS // products), 1, _MOST_STEPS))

    def _gathered(self) -> Iterator[Stack]:
        order = Random.randperm(self.size) if self.shuffle else np.arange(self.size)
        arrays = list(map(sample_major, self.arrays)) if self.shuffle and not self.mapped else self.arrays
        full = self.size // self.batchsize
        length = min(self._length([(*array.shape[:-1], self.batchsize) for array in self.arrays]), full)
        rows = order[: full * self.batchsize].reshape(full, -1)
        for start in range(0, full, length):
            yield self._take(arrays, rows[start : start + length], length)
        if self.steps != full:
            yield self._take(arrays, order[None, rows.size :], 1)

    def _take(self, arrays: list[np.ndarray], index: np.ndarray, length: int) -> Stack:
        dtypes = [self.dtype] * (len(arrays) - len(self.conditions)) + [array.dtype for array in self.conditions]
        stacks = [
            np.zeros((length, *a.shape[:-1], index.shape[1]), dtype) for a, dtype in zip(arrays, dtypes, strict=True)
        ]
        for stack, array in zip(stacks, arrays, strict=True):
            stack[: len(index)] = np.moveaxis(array[..., index], -2, 0)
        return Stack(stacks, len(index), ("condition",) * len(self.conditions))

    def _collected(self) -> Iterator[Stack]:
        def copied(batch: Any) -> tuple[list[np.ndarray], tuple[str, ...]]:
            parts, conditions = self._parts(batch)
            arrays = [as_float(np.asanyarray(x), self.dtype, self.argument) for x in parts]
            return arrays + list(map(np.array, conditions)), ("condition",) * len(conditions)

        runs = itertools.groupby(map(copied, self.source), lambda copy: ([x.shape for x in copy[0]], copy[1]))
        for (shapes, keywords), run in runs:
            length = self._length(shapes)
            while batches := [arrays for arrays, _ in itertools.islice(run, length)]:
                stacks = [_stacked(arrays, length if len(arrays) > 1 else 1) for arrays in zip(*batches, strict=True)]
                yield Stack(stacks, len(batches), keywords)


def _stacked(batches: Sequence[np.ndarray], length: int) -> np.ndarray:
    """A stack that begins with `batches`. The rest is never written or read, and so costs nothing."""
    stack = aligned_empty((length, *batches[0].shape), np.result_type(*batches))
    np.stack(batches, out=stack[: len(batches)])
    return stack


def _is_array(data: Any) -> bool:
    """Nested lists of numbers are an array. A list of arrays is batches."""
    if isinstance(data, list):
        return not data or np.isscalar(next(iter(jax.tree.leaves(data[0])), 0))
    return hasattr(data, "__array__")
