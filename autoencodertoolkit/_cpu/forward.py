"""A small forward call, for which JAX takes longer to receive a NumPy array than XLA takes to run."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from .._core.inputs.arrays import aligned_empty


def through_buffer(
    run: Callable[..., Any], holders: Sequence[Any], keys: Sequence[Any], dtype: Any, build: Callable[[Any], Any]
) -> Callable[[np.ndarray], Any]:
    """`build(run(*weights, x))` in NumPy arrays, for `x` of one shape. It is copied to memory that JAX has."""
    idle: list[tuple[np.ndarray, Any]] = []  # a call takes one, so that no two threads share it

    def call(x: np.ndarray) -> Any:
        try:
            memory, array = buffer = idle.pop()
        except IndexError:
            memory, array = buffer = _buffer(x.shape, dtype)
        memory[...] = x
        results = [*map(np.array, run(*map(operator.getitem, holders, keys), array))]
        idle.append(buffer)
        return build(results)

    return call


def _buffer(shape: tuple[int, ...], dtype: Any) -> tuple[np.ndarray, Any]:
    """Memory, and the JAX array on it, or the memory again if JAX made a copy."""
    array = jax.device_put(memory := aligned_empty(shape, dtype))
    return memory, array if array.unsafe_buffer_pointer() == memory.ctypes.data else memory
